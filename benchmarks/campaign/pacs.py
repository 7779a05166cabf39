"""A PACS that misbehaves on demand, and remembers all that it sent and was sent."""

import hashlib
import threading
import time
from collections import Counter, defaultdict, deque
from collections.abc import Callable
from dataclasses import dataclass
from enum import StrEnum
from pathlib import Path

from pydicom import Dataset, dcmread, uid
from pynetdicom import AE, AllStoragePresentationContexts, evt
from pynetdicom.dsutils import encode
from pynetdicom.transport import ThreadedAssociationServer

from dicom_node.demo.pacs import HOST, free_port
from dicom_node.network.scu.association import keep_responses, send_without_delay
from dicom_node.series.convert import derived_uid

SUCCESS, OUT_OF_RESOURCES = 0x0000, 0xA700
SLOW_SECONDS = 2.0


class PacsMode(StrEnum):
    HEALTHY = "healthy"
    DOWN = "down"
    SLOW = "slow"
    ABORTING = "aborting"
    REFUSING = "refusing a class"
    HUNG = "hung"


@dataclass(frozen=True)
class Stored:
    study_uid: str
    digest: str
    cites: frozenset[str] | None  # for a report; None for other objects


class Pacs:
    def __init__(self, ae_title: str, node_port: int, template: list[Path]) -> None:
        self.ae_title, self.port = ae_title, free_port()
        self.on_acknowledged: Callable[[], None] = lambda: None
        self.on_result: Callable[[], None] = lambda: None
        self.acknowledged: dict[str, dict[str, bytes]] = {}  # by study and image
        self.stored: defaultdict[str, set[Stored]] = defaultdict(set)  # all that came under a UID
        self.met: Counter[PacsMode] = Counter()  # how often the node ran into each mode
        self.refused_for_room = self.repeats = 0
        self.is_sending = False
        self._node_port, self._template = node_port, template
        self._mode = PacsMode.DOWN
        self._server: ThreadedAssociationServer | None = None
        self._unsent: deque[tuple[str, int]] = deque()
        self._closed = threading.Event()
        self._sender = threading.Thread(target=self._keep_sending, daemon=True)
        self._sender.start()

    def set_mode(self, mode: PacsMode) -> None:
        self._mode = mode
        if mode == PacsMode.DOWN and self._server:
            self._server.ae.shutdown()
            self._server = None
        elif mode != PacsMode.DOWN and not self._server:
            ae = AE(self.ae_title)
            ae.maximum_associations = 100
            ae.supported_contexts = AllStoragePresentationContexts
            handlers: list[evt.EventHandlerType] = [
                (evt.EVT_CONN_OPEN, send_without_delay),
                (evt.EVT_REQUESTED, self._on_request),
                (evt.EVT_C_STORE, self._on_store),
            ]
            self._server = ae.start_server((HOST, self.port), block=False, evt_handlers=handlers)

    def close(self) -> None:
        self._closed.set()
        self.set_mode(PacsMode.DOWN)
        self._sender.join()

    @property
    def is_being_sent_to(self) -> bool:
        server = self._server
        return server is not None and any(a.is_established for a in server.active_associations)

    def _on_request(self, event: evt.Event) -> None:
        if self._mode == PacsMode.REFUSING:
            acceptor = event.assoc.acceptor
            acceptor.supported_contexts = [
                context
                for context in acceptor.supported_contexts
                if context.abstract_syntax != uid.SegmentationStorage
            ]

    def _on_store(self, event: evt.Event) -> int:
        mode, dataset = self._mode, event.dataset
        self.met[mode] += 1
        digest = hashlib.sha256(event.encoded_dataset(include_meta=False)).hexdigest()
        cited = None
        if "ContentTemplateSequence" in dataset:  # the measurement SR; each version has one
            references = (e for e in dataset.iterall() if e.keyword == "ReferencedSOPInstanceUID")
            cited = frozenset(e.value for e in references)
        self.repeats += dataset.SOPInstanceUID in self.stored
        self.stored[dataset.SOPInstanceUID].add(Stored(dataset.StudyInstanceUID, digest, cited))
        self.on_result()
        if mode == PacsMode.ABORTING:
            event.assoc.abort()
        time.sleep(SLOW_SECONDS if mode == PacsMode.SLOW else 0.02)
        while self._mode == PacsMode.HUNG:
            time.sleep(0.1)
        return SUCCESS

    def add_study(self, name: str) -> str:
        """Queue a copy of the template for the node, and return its UID."""
        study_uid = derived_uid(name, "study")
        self.acknowledged[study_uid] = {}
        self._unsent.extend((name, index) for index in range(len(self._template)))
        return study_uid

    @property
    def has_unsent(self) -> bool:
        return bool(self._unsent)

    def _keep_sending(self) -> None:
        """Like a real PACS, it never sends again what has been acknowledged."""
        ae = AE(self.ae_title)
        ae.add_requested_context(uid.CTImageStorage, uid.ExplicitVRLittleEndian)
        handlers: list[evt.EventHandlerType] = [
            (evt.EVT_CONN_OPEN, send_without_delay),
            (evt.EVT_CONN_OPEN, keep_responses),
        ]
        ae.acse_timeout = ae.dimse_timeout = 10
        while not self._closed.wait(0.1):
            if not self._unsent:
                continue
            association = ae.associate(HOST, self._node_port, evt_handlers=handlers)
            self.is_sending = association.is_established
            while self._unsent and association.is_established:
                image = self._image(*self._unsent[0])
                try:
                    status = association.send_c_store(image).get("Status")
                except RuntimeError:  # the association ended just now
                    break
                if status != SUCCESS:
                    self.refused_for_room += status == OUT_OF_RESOURCES
                    break
                sent = encode(image, is_implicit_vr=False, is_little_endian=True)
                assert sent is not None
                self.acknowledged[image.StudyInstanceUID][image.SOPInstanceUID] = sent
                self._unsent.popleft()
                self.on_acknowledged()
            self.is_sending = False
            association.release()

    def _image(self, name: str, index: int) -> Dataset:
        image = dcmread(self._template[index])
        image.StudyInstanceUID = derived_uid(name, "study")
        image.SeriesInstanceUID = derived_uid(name, "series")
        image.SOPInstanceUID = derived_uid(name, str(index))
        image.PatientID = name
        return image
