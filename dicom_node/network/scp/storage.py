"""The Storage SCP, also for C-GET. Success means that the image is on disk, with no database."""

import filecmp
import os
import threading
from contextlib import suppress
from functools import partial
from pathlib import Path
from typing import Protocol

from pydicom.uid import UID, KeyObjectSelectionDocumentStorage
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
from dicom_node.network.status import Status
from dicom_node.runtime.child_process import ChildProcess, Crashed
from dicom_node.series import limits
from dicom_node.series.files import (
    IMAGE_CLASSES,
    LOSSLESS_SYNTAXES,
    LOSSY_SYNTAXES,
    SEG_CLASSES,
    BadImage,
)
from dicom_node.series.key_objects import read_rejection_notes
from dicom_node.series.resend import is_correction
from dicom_node.series.returned_segs import is_echo, is_new_reference
from dicom_node.series.validation import (
    DamagedImage,
    Description,
    read_study_and_instance,
    validate_file,
    validate_stream,
)
from storage.error_kinds import ErrorKind
from storage.rejection_notes import RejectionReason
from storage.spool import HeldFolder, Spool, is_uid

MAX_COUNTED_STUDIES = 1000
_SYNTAXES = frozenset((*LOSSLESS_SYNTAXES, *LOSSY_SYNTAXES))


class StorageObserver(Protocol):
    """Is told of each image and each error. No call may block."""

    def heard_from(self, study_uid: str, changed: bool) -> None: ...
    def note_arrived(self, study_uid: str) -> None: ...
    def arrived(
        self, instance_uid: str, description: Description, file: os.stat_result
    ) -> None: ...
    def report(
        self,
        message: str,
        study_uid: str | None = None,
        error: ErrorKind | None = None,
        cause: str = "",
    ) -> None: ...


class StorageScp:
    def __init__(self, settings: Settings, spool: Spool, observer: StorageObserver) -> None:
        self._min_free_gb, self._spool, self._observer = settings.node.min_free_gb, spool, observer
        self._settings, self._comparer = settings, ChildProcess("decoding")
        self._aborts = LogThrottle(partial(observer.report, error=ErrorKind.CONNECTION_REFUSED))
        self._no_room = LogThrottle(partial(observer.report, error=ErrorKind.NO_ROOM))
        self._counts: dict[str, int] = {}
        self._counting = threading.Lock()

    def close(self) -> None:
        self._comparer.close()

    def open(self, metadata: InstanceMetadata) -> IncomingInstance:
        return IncomingInstance(metadata, self._spool, self._check_disk)

    def handlers(self) -> list[evt.EventHandlerType]:
        """For an association that the node requests, and on which images come back."""

        def replace_provider(event: evt.Event) -> None:
            event.assoc.dimse = DimseProvider(
                event.assoc, self.open, self.store, self._aborts.report
            )

        return [(evt.EVT_CONN_OPEN, replace_provider)]

    def _check_disk(self) -> None:
        if self._spool.room(self._min_free_gb).is_low:
            raise DiskLow(f"the disk has less free than node.min_free_gb ({self._min_free_gb:g})")

    def store(self, instance: IncomingInstance) -> StoreResponse:
        """Store an instance whose last fragment has arrived."""
        metadata = instance.metadata
        try:
            if metadata.class_uid in IMAGE_CLASSES:  # never our own results, so they cannot loop
                self._validate_and_store(instance)
            elif metadata.class_uid in SEG_CLASSES:
                self._keep_if_reference(instance)
            elif metadata.class_uid == KeyObjectSelectionDocumentStorage:
                return self._keep_if_rejection_note(instance)
            return StoreResponse(Status.SUCCESS)
        except (BadImage, Crashed) as error:
            name = metadata.instance_uid if is_uid(metadata.instance_uid) else "(no valid UID)"
            self._observer.report(
                f"refused image {name} from {metadata.sender}",
                error.study_uid if isinstance(error, DamagedImage) else None,
                ErrorKind.IMAGE_REFUSED,
                cause=str(error),
            )
            return StoreResponse(Status.CANNOT_UNDERSTAND, str(error))
        except (DiskLow, OSError) as error:
            cause = str(error)
            if isinstance(error, OSError):
                cause = f"it cannot be written to disk: {error.strerror}"
            self._no_room.report(f"refused an image from {metadata.sender}, for now: {cause}")
            return StoreResponse(Status.OUT_OF_RESOURCES, cause)
        finally:
            instance.discard()

    def _keep_if_rejection_note(self, instance: IncomingInstance) -> StoreResponse:
        sender = instance.metadata.sender.strip()
        refused = f"refused a key object document from {sender}"
        try:
            with instance.read() as file:
                notes = read_rejection_notes(file, sender)
        except BadImage as error:
            self._observer.report(refused, None, ErrorKind.NOTE_REFUSED, cause=str(error))
            return StoreResponse(Status.CANNOT_UNDERSTAND, str(error))
        is_barred = any(p.ae_title == sender and not p.may_reject for p in self._settings.peers)
        if notes and is_barred:
            why = "this peer has may_reject: false"
            for study_uid in notes:
                self._observer.report(f"{refused}: {why}", study_uid, ErrorKind.NOTE_REFUSED)
            return StoreResponse(Status.NOT_AUTHORISED, why)
        for study_uid, note in notes.items():
            if note.reason == RejectionReason.RETENTION_EXPIRED:  # no judgement on the images
                expired = f"{sender} no longer keeps {len(note.instances)} instance(s)"
                self._observer.report(f"study {study_uid}: {expired}; nothing changes", study_uid)
            else:
                self._spool.keep_note(study_uid, note)
                self._observer.note_arrived(study_uid)
        instance.is_stored = bool(notes)
        return StoreResponse(Status.SUCCESS)

    def _validate_and_store(self, instance: IncomingInstance) -> None:
        metadata = instance.metadata
        if metadata.syntax not in _SYNTAXES:
            raise BadImage("it came in a transfer syntax that was agreed for another class")
        with instance.read() as file:
            validated = validate_stream(file, metadata.syntax)
        labels = validated.description.labels
        study_uid = labels["StudyInstanceUID"]
        self._observer.heard_from(study_uid, changed=False)
        try:
            if labels["SOPClassUID"] != metadata.class_uid:
                name = UID(metadata.class_uid).name
                raise BadImage(f"it was sent as {name}, but its SOPClassUID says otherwise")
            if labels["SendingApplicationEntityTitle"] != metadata.sender.strip():
                raise BadImage("its data set names another sender")
            staged, image = (
                instance.staged(),
                self._spool.image_path(study_uid, validated.instance_uid),
            )
            with self._spool.holding(study_uid) as folder:
                if not image.exists():
                    self._check_study_limit(study_uid)
                elif not self._corrects(folder, image, staged, metadata.sender.strip()):
                    folder.note_resend()
                    return
                try:
                    written = folder.put(staged, image)
                except OSError:  # the file may be in place even so
                    self._observer.heard_from(study_uid, changed=True)
                    raise
                instance.mark_stored()
                self._observer.arrived(validated.instance_uid, validated.description, written)
        except BadImage as error:
            raise DamagedImage(str(error), study_uid) from error

    def _keep_if_reference(self, instance: IncomingInstance) -> None:
        """The study's images do not change, so no analysis follows."""
        sender, study_uid = instance.metadata.sender, None
        try:
            instance.read().close()
            staged = instance.staged()
            study_uid, instance_uid = read_study_and_instance(staged)
            if is_echo(self._spool, study_uid, instance_uid) or not self._comparer.call(
                300, is_new_reference, self._spool, staged, study_uid, instance_uid
            ):
                return
        except (BadImage, Crashed) as error:  # it must not stop a forwarded study
            self._observer.report(
                f"dropped a SEG from {sender}", study_uid, ErrorKind.SEG_DROPPED, str(error)
            )
            return
        self._spool.keep_reference(staged, study_uid, instance_uid)
        instance.mark_stored()
        message = f"study {study_uid}: kept a reference outline from {sender}"
        self._observer.report(message, study_uid)

    def _corrects(self, folder: HeldFolder, image: Path, staged: Path, sender: str) -> bool:
        if filecmp.cmp(image, staged, shallow=False):
            return False
        is_a_correction = self._comparer.call(300, is_correction, image, staged)
        # Whichever file stays names one sender, and both must get the results.
        with suppress(BadImage):
            first = validate_file(image).description.labels["SendingApplicationEntityTitle"]
            if first != sender:
                folder.note_sender(first if is_a_correction else sender)
        return is_a_correction

    def _check_study_limit(self, study_uid: str) -> None:
        """The cached count may be too high, as images get removed, so it is redone at the limit."""
        with self._counting:
            count = self._counts.pop(study_uid, None)
            if count is None or count >= limits.MAX_STUDY_IMAGES:
                count = len(os.listdir(self._spool.study_folder(study_uid)))
            if count >= limits.MAX_STUDY_IMAGES:
                raise BadImage(f"its study is at the limit of {limits.MAX_STUDY_IMAGES} images")
            self._counts[study_uid] = count + 1
            if len(self._counts) > MAX_COUNTED_STUDIES:
                del self._counts[next(iter(self._counts))]
