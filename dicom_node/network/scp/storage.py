"""Storing one image, whoever brings it. Success means that it is on disk; no database is needed."""

import filecmp
import os
import threading
from contextlib import suppress
from pathlib import Path
from typing import Protocol

from pydicom.uid import UID
from pynetdicom import evt

from dicom_node.config.settings import Settings
from dicom_node.network.scp.dimse import DimseProvider
from dicom_node.network.scp.incoming import (
    DiskLow,
    IncomingInstance,
    InstanceMetadata,
    StoreResponse,
)
from dicom_node.network.scp.log_throttle import LogThrottle
from dicom_node.runtime.child_process import ChildProcess, Crashed
from dicom_node.series import limits
from dicom_node.series.files import IMAGE_CLASSES, LOSSLESS_SYNTAXES, LOSSY_SYNTAXES, BadImage
from dicom_node.series.resend import is_correction
from dicom_node.series.validation import DamagedImage, Description, validate_file, validate_stream
from storage.spool import HeldFolder, Spool, is_uid

SUCCESS, OUT_OF_RESOURCES, CANNOT_UNDERSTAND = 0x0000, 0xA700, 0xC000
MAX_COUNTED_STUDIES = 1000
_SYNTAXES = frozenset((*LOSSLESS_SYNTAXES, *LOSSY_SYNTAXES))


class StorageObserver(Protocol):
    """Told what happens. No call may block."""

    def heard_from(self, study_uid: str, changed: bool) -> None: ...
    def arrived(
        self, instance_uid: str, description: Description, file: os.stat_result
    ) -> None: ...
    def report(
        self, message: str, study_uid: str | None = None, is_error: bool = True, cause: str = ""
    ) -> None: ...


class StorageScp:
    def __init__(self, settings: Settings, spool: Spool, listener: StorageObserver) -> None:
        self._min_free_gb, self._spool, self._listener = settings.node.min_free_gb, spool, listener
        self._comparer = ChildProcess("decoding")
        self._repeats = LogThrottle(listener.report)
        self._counts: dict[str, int] = {}
        self._counting = threading.Lock()

    def close(self) -> None:
        self._comparer.close()

    def open(self, envelope: InstanceMetadata) -> IncomingInstance:
        return IncomingInstance(envelope, self._spool, self._check_room)

    def handlers(self) -> list[evt.EventHandlerType]:
        """For an association that the node requests, and on which images come back."""

        def take_over(event: evt.Event) -> None:
            event.assoc.dimse = DimseProvider(
                event.assoc, self.open, self.answer, self._repeats.report
            )

        return [(evt.EVT_CONN_OPEN, take_over)]

    def _check_room(self) -> None:
        if self._spool.room(self._min_free_gb).is_low:
            raise DiskLow(f"the disk has less free than node.min_free_gb ({self._min_free_gb:g})")

    def answer(self, parcel: IncomingInstance) -> StoreResponse:
        """Store an image that has come to its end."""
        envelope = parcel.envelope
        try:
            if envelope.class_uid in IMAGE_CLASSES:  # never our own results, so they cannot loop
                self._check_and_keep(parcel)
            return StoreResponse(SUCCESS)
        except (BadImage, Crashed) as error:
            name = envelope.instance_uid if is_uid(envelope.instance_uid) else "(no valid UID)"
            self._listener.report(
                f"refused image {name} from {envelope.sender}",
                error.study_uid if isinstance(error, DamagedImage) else None,
                cause=str(error),
            )
            return StoreResponse(CANNOT_UNDERSTAND, str(error))
        except (DiskLow, OSError) as error:
            cause = str(error)
            if isinstance(error, OSError):
                cause = f"it cannot be written to disk: {error.strerror}"
            self._repeats.report(f"refused an image from {envelope.sender}, for now: {cause}")
            return StoreResponse(OUT_OF_RESOURCES, cause)
        finally:
            parcel.discard()

    def _check_and_keep(self, parcel: IncomingInstance) -> None:
        envelope = parcel.envelope
        if envelope.syntax not in _SYNTAXES:
            raise BadImage("it came in a transfer syntax that was agreed for another class")
        with parcel.read() as file:
            whole = validate_stream(file, envelope.syntax)
        labels = whole.description.labels
        study_uid = labels["StudyInstanceUID"]
        self._listener.heard_from(study_uid, changed=False)
        try:
            if labels["SOPClassUID"] != envelope.class_uid:
                name = UID(envelope.class_uid).name
                raise BadImage(f"it was sent as {name}, but its SOPClassUID says otherwise")
            if labels["SendingApplicationEntityTitle"] != envelope.sender.strip():
                raise BadImage("its data set names another sender")
            staged, image = parcel.staged(), self._spool.image_path(study_uid, whole.instance_uid)
            with self._spool.holding(study_uid) as folder:
                if not image.exists():
                    self._count_in(study_uid)
                elif not self._corrects(folder, image, staged, envelope.sender.strip()):
                    folder.note_resend()
                    return
                try:
                    written = folder.put(staged, image)
                except OSError:  # it may have its name all the same
                    self._listener.heard_from(study_uid, changed=True)
                    raise
                parcel.let_go()
                self._listener.arrived(whole.instance_uid, whole.description, written)
        except BadImage as error:
            raise DamagedImage(str(error), study_uid) from error

    def _corrects(self, folder: HeldFolder, image: Path, staged: Path, sender: str) -> bool:
        if filecmp.cmp(image, staged, shallow=False):
            return False
        is_a_correction = self._comparer.call(300, is_correction, image, staged)
        # Whichever file stays names one sender, and both are owed the results.
        with suppress(BadImage):
            first = validate_file(image).description.labels["SendingApplicationEntityTitle"]
            if first != sender:
                folder.note_sender(first if is_a_correction else sender)
        return is_a_correction

    def _count_in(self, study_uid: str) -> None:
        """The count may run high, since images also leave; so only a fresh one refuses."""
        with self._counting:
            count = self._counts.pop(study_uid, None)
            if count is None or count >= limits.MAX_STUDY_IMAGES:
                count = len(os.listdir(self._spool.study_folder(study_uid)))
            if count >= limits.MAX_STUDY_IMAGES:
                raise BadImage(f"its study is at the limit of {limits.MAX_STUDY_IMAGES} images")
            self._counts[study_uid] = count + 1
            if len(self._counts) > MAX_COUNTED_STUDIES:
                del self._counts[next(iter(self._counts))]
