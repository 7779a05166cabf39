"""What a query may match on."""

from storage.spool import is_uid
from storage.tables.priors import FetchKind

KEYWORDS: dict[str, str] = {
    FetchKind.PATIENT: "PatientID",
    FetchKind.ACCESSION: "AccessionNumber",
    FetchKind.STUDY: "StudyInstanceUID",
}
_NAMES = {"PatientID": "patient ID", "AccessionNumber": "accession number"}
MAX_CHARACTERS = 64


def invalid_key_reason(keyword: str, value: str) -> str | None:
    """Why a PACS could take this value for many, in words that do not quote it. Else None."""
    if keyword == "StudyInstanceUID":
        return None if is_uid(value) else "the study's UID is not one valid UID"
    if not value.strip():
        return f"the {_NAMES[keyword]} is empty, which would match every study"
    if set(value) & set("*?\\") or value == '""':
        return f"the {_NAMES[keyword]} holds *, ?, \\ or only quotes, which would match others too"
    if not value.isprintable() or len(value) > MAX_CHARACTERS:
        return f"the {_NAMES[keyword]} must be at most {MAX_CHARACTERS} printable characters"
    return None
