"""The query/retrieve SCU: C-FIND, then C-MOVE or C-GET, in the Study Root model."""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from pydicom import Dataset, uid
from pynetdicom import _config, evt
from pynetdicom.association import Association

from dicom_node.config.peers import Peer
from dicom_node.config.settings import Settings
from dicom_node.network.errors import AssociationAborted, SendError, SopClassRejected
from dicom_node.network.negotiation import UNCOMPRESSED
from dicom_node.network.scu.association import accepts, associated
from dicom_node.network.scu.query_keys import invalid_key_reason
from dicom_node.network.status import check_response, is_pending
from dicom_node.series.files import (
    IMAGE_CLASSES,
    LOSSLESS_SYNTAXES,
    LOSSY_SYNTAXES,
    identity_of,
    text,
    texts,
)
from pipelines.errors import InputError
from storage.identity import Identity
from storage.spool import is_uid

FIND = uid.UID("1.2.840.10008.5.1.4.1.2.2.1")
RETRIEVE = {
    "move": uid.UID("1.2.840.10008.5.1.4.1.2.2.2"),
    "get": uid.UID("1.2.840.10008.5.1.4.1.2.2.3"),
}
STUDY_KEYS = (
    "StudyInstanceUID",
    "AccessionNumber",
    "PatientID",
    "IssuerOfPatientID",
    "PatientName",
    "PatientBirthDate",
    "StudyDate",
    "StudyDescription",
    "ModalitiesInStudy",
)
SERIES_KEYS = ("SeriesInstanceUID", "Modality", "NumberOfSeriesRelatedInstances")
# A CT series may hold a dose screen or raw data, and a C-GET would fail on what we did not offer.
STORED_CLASSES = (*IMAGE_CLASSES, uid.SecondaryCaptureImageStorage, uid.RawDataStorage)
# All that a C-MOVE may bring: many archives cannot convert what they hold.
STORED_SYNTAXES = (*LOSSLESS_SYNTAXES, *LOSSY_SYNTAXES)
MAX_MATCHES = 2000
RETRIEVAL_SECONDS = 600  # between two responses: an archive may have to wake a disk or a tape

# They would put patients' names in the process's output.
_config.LOG_REQUEST_IDENTIFIERS = _config.LOG_RESPONSE_IDENTIFIERS = False


class FoundStudy(NamedTuple):
    """A study, as a PACS describes it."""

    uid: str
    identity: Identity
    study_date: str
    description: str
    modalities: list[str]  # empty if it does not say

    def may_hold(self, modalities: Collection[str]) -> bool:
        return not self.modalities or any(each in modalities for each in self.modalities)


def find_studies(settings: Settings, peer: Peer, keyword: str, value: str) -> list[FoundStudy]:
    """Those with exactly this value, however loosely the peer matches."""
    if reason := invalid_key_reason(keyword, value):
        raise InputError(reason)
    with associated(settings.node.ae_title, settings.tls, peer, [(FIND, UNCOMPRESSED)]) as assoc:
        matches = _find(assoc, peer, "STUDY", STUDY_KEYS, {keyword: value})
    listed = {
        study_uid: FoundStudy(
            study_uid,
            identity_of(match),
            text(match, "StudyDate"),
            text(match, "StudyDescription"),
            texts(match.get("ModalitiesInStudy")),
        )
        for match in matches
        if text(match, keyword) == value and is_uid(study_uid := text(match, "StudyInstanceUID"))
    }
    return list(listed.values())


def retrieve(
    settings: Settings,
    peer: Peer,
    study_uid: str,
    modalities: Collection[str],
    store_handlers: Iterable[evt.EventHandlerType],  # for the images of a C-GET
) -> int:
    """Retrieve all series of these modalities, and return their number, or raise."""
    assert peer.retrieve and is_uid(study_uid)
    model, is_get = RETRIEVE[peer.retrieve], peer.retrieve == "get"
    stored = STORED_CLASSES if is_get else ()
    contexts: list[tuple[str, list[uid.UID]]] = [(FIND, UNCOMPRESSED), (model, UNCOMPRESSED)]
    contexts += [(each, [syntax]) for each in stored for syntax in STORED_SYNTAXES]
    ae_title, seconds = settings.node.ae_title, max(RETRIEVAL_SECONDS, peer.timeout_seconds)
    handlers = store_handlers if is_get else ()
    with associated(ae_title, settings.tls, peer, contexts, handlers, stored, seconds) as assoc:
        listed = _find(assoc, peer, "SERIES", SERIES_KEYS, {"StudyInstanceUID": study_uid})
        if not listed:
            raise SendError(f"{peer.name} lists no series of the study")
        wanted = [series for series in listed if text(series, "Modality") in modalities]
        for series in wanted:
            if not is_uid(series_uid := text(series, "SeriesInstanceUID")):
                raise InputError(f"{peer.name} lists a series without a valid UID")
            _check_offered(assoc, peer, model)
            keys = _identifier("SERIES", StudyInstanceUID=study_uid, SeriesInstanceUID=series_uid)
            *_, (response, _) = (
                assoc.send_c_get(keys, model)
                if is_get
                else assoc.send_c_move(keys, ae_title, model)
            )
            _check_suboperations(peer, response, text(series, "NumberOfSeriesRelatedInstances"))
    return len(wanted)


def _identifier(level: str, **keys: str) -> Dataset:
    identifier = Dataset()
    if not "".join(keys.values()).isascii():
        identifier.SpecificCharacterSet = "ISO_IR 192"
    identifier.QueryRetrieveLevel = level
    for keyword, value in keys.items():
        setattr(identifier, keyword, value)
    return identifier


def _check_offered(assoc: Association, peer: Peer, model: uid.UID) -> None:
    if not assoc.is_established:
        raise AssociationAborted(f"{peer.name} broke off")
    if not accepts(assoc, model):
        raise SopClassRejected(f"{peer.name} does not offer {model.name}")


def _find(
    assoc: Association, peer: Peer, level: str, keywords: Iterable[str], matching: dict[str, str]
) -> list[Dataset]:
    _check_offered(assoc, peer, FIND)
    identifier, matches = _identifier(level, **dict.fromkeys(keywords, "") | matching), []
    for response, match in assoc.send_c_find(identifier, FIND):
        if not is_pending(response):
            check_response(response, peer.name, "C-FIND")
        elif match is None:
            raise SendError(f"{peer.name} gave an answer to C-FIND that cannot be read")
        else:
            matches.append(match)
        if len(matches) > MAX_MATCHES:
            raise InputError(f"{peer.name} gives over {MAX_MATCHES} answers to one query")
    return matches


def _check_suboperations(peer: Peer, response: Dataset, listed: str) -> None:
    check_response(response, peer.name, "C-GET" if peer.retrieve == "get" else "C-MOVE")
    done, warned, failed = (
        response.get(f"NumberOf{kind}Suboperations") for kind in ("Completed", "Warning", "Failed")
    )
    is_short = done is not None and listed.isdecimal() and done + (warned or 0) < int(listed)
    if failed or is_short:
        raise SendError(f"{peer.name} sent only part of a series")
