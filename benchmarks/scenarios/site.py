"""The node's own storage SCP, intake and result sender, in one thread and with no socket."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import lru_cache, partial
from pathlib import Path
from types import SimpleNamespace
from typing import Any

import numpy as np
from pydicom import Dataset, FileMetaDataset, uid
from pynetdicom.dsutils import encode
from sqlalchemy import event

from dicom_node.cases import rejection, release
from dicom_node.cases.release import review
from dicom_node.config.peers import Peer
from dicom_node.config.settings import Settings
from dicom_node.delivery.sender import ResultSender
from dicom_node.network.errors import Unreachable
from dicom_node.network.scp.incoming import InstanceMetadata
from dicom_node.network.scp.storage import StorageScp
from dicom_node.network.status import Status
from dicom_node.service.intake import Intake
from storage.database import Database
from storage.spool import Spool

PEERS = ("pacs", "vna")  # the last takes the node's rejection notes


@dataclass(frozen=True)
class Image:
    uid: str
    series_uid: str
    study_uid: str
    patient_id: str
    study_date: str
    age: str
    value: int = 0


@lru_cache(maxsize=4096)
def _encoded(image: Image) -> bytes:
    dataset = Dataset()
    dataset.file_meta = FileMetaDataset()
    dataset.set_pixel_data(np.full((2, 2), image.value, np.int16), "MONOCHROME2", 16)
    dataset.SOPClassUID, dataset.SOPInstanceUID = uid.CTImageStorage, image.uid
    dataset.StudyInstanceUID, dataset.SeriesInstanceUID = image.study_uid, image.series_uid
    dataset.PatientID, dataset.PatientName = image.patient_id, f"Test^{image.patient_id}"
    dataset.StudyDate, dataset.PatientAge = image.study_date, image.age
    dataset.ImagePositionPatient = [0, 0, int(image.uid.rpartition(".")[2])]
    dataset.ImageOrientationPatient, dataset.PixelSpacing = [1, 0, 0, 0, 1, 0], [1, 1]
    return encode(dataset, False, True) or b""


def _encoded_note(images: list[Image], code: str) -> bytes:
    """Only what the node reads of one."""

    def item(**attributes: object) -> Dataset:
        dataset = Dataset()
        for keyword, value in attributes.items():
            setattr(dataset, keyword, value)
        return dataset

    series = [
        item(
            SeriesInstanceUID=i.series_uid,
            ReferencedSOPSequence=[item(ReferencedSOPInstanceUID=i.uid)],
        )
        for i in images
    ]
    study = item(StudyInstanceUID=images[0].study_uid, ReferencedSeriesSequence=series)
    note = item(
        ConceptNameCodeSequence=[item(CodeValue=code, CodingSchemeDesignator="DCM")],
        CurrentRequestedProcedureEvidenceSequence=[study],
        ContentSequence=[item(ReferencedSOPSequence=s.ReferencedSOPSequence) for s in series],
    )
    return encode(note, False, True) or b""


class _ResultSender(ResultSender):
    deliver: Callable[[str, Path], None]
    down: set[str]

    @contextmanager
    def _connection(self, peer: Peer, classes: Iterable[str]) -> Iterator[Callable[[Path], None]]:
        if peer.name in self.down:
            raise Unreachable(f"{peer.name} is down")
        yield partial(self.deliver, peer.name)


class Site:
    def __init__(self, folder: Path, vna_waits: bool, deliver: Callable[[str, Path], None]) -> None:
        peers = [
            Peer(name=name, ae_title=name.upper(), host="127.0.0.1", port=1, wait_for_reading=waits)
            for name, waits in zip(PEERS, (False, vna_waits), strict=True)
        ]
        peers[-1] = peers[-1].model_copy(update={"send_rejections": True})
        self.settings, self.spool = Settings(data_dir=folder, peers=peers), Spool(folder)
        self.spool.prepare()
        self.database = Database(self.settings.connection_url)
        event.listen(self.database.engine, "connect", _without_syncing)
        self.sender = _ResultSender(self.settings, self.spool, self.database, review)
        self.sender.deliver, self.sender.down = deliver, set()
        self.restart()

    def restart(self) -> None:
        """Whatever the node had only in memory is lost."""
        address_to_new_peers = partial(release.address_to_new_peers, self.settings)
        follow_notes = partial(rejection.follow_notes, self.settings)
        self._intake = Intake(
            self.spool, self.database, 0, None, address_to_new_peers, follow_notes
        )
        self._store = StorageScp(self.settings, self.spool, self._intake)
        self._store._comparer = in_this_process(lambda work, *given: work(*given))
        with self.database.write() as session:
            release.follow_settings(self.settings, session)
        self._intake.reconcile()

    def store(self, peer: str, image: Image) -> None:
        self._receive(peer, uid.CTImageStorage, image.uid, _encoded(image))

    def store_note(self, peer: str, images: list[Image], code: str) -> None:
        self._receive(peer, uid.KeyObjectSelectionDocumentStorage, "3", _encoded_note(images, code))

    def _receive(self, peer: str, kind: str, instance_uid: str, encoded: bytes) -> None:
        syntax = uid.ExplicitVRLittleEndian
        instance = self._store.open(
            InstanceMetadata(peer.upper(), "PANCREAS", kind, instance_uid, syntax)
        )
        instance.write(encoded)
        status = self._store.store(instance)
        assert status.code == Status.SUCCESS, status

    def catch_up(self) -> None:
        """Twice, since a study that images have left goes quiet after the one that they joined."""
        for _ in range(2):
            self._intake.catch_up()


def in_this_process(call: Callable[..., object]) -> Any:
    """In place of a child process."""
    return SimpleNamespace(call=lambda _timeout, *given: call(*given), close=lambda: None)


def _without_syncing(connection: Any, _record: object) -> None:
    connection.execute("PRAGMA synchronous=OFF")
