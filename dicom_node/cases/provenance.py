"""Which series a case's findings came from, so that another patient's can be taken out.

It is stored beside the assignment and is never served, since it would tell of earlier verdicts.
"""

from collections.abc import Collection

from pydantic import BaseModel

from dicom_node.cases.state import assignment_of, progress_of
from dicom_node.triage.carry_over import FindingOrigin, origins
from storage.tables.cases import Case

_KEY = "provenance"


class Provenance(BaseModel):
    carried: list[FindingOrigin] = []  # from the versions before `Case.since_version`
    misfiled: set[str] = set()  # series that were rejected as another patient's since then

    @classmethod
    def of(cls, case: Case) -> "Provenance":
        return cls.model_validate(case.assignment.get(_KEY, {}))

    def store(self, case: Case) -> None:
        case.assignment = case.assignment | {_KEY: self.model_dump(mode="json")}


def standing_findings(
    case: Case, was_read: bool, in_use: Collection[str] = ()
) -> list[FindingOrigin]:
    """Those that are neither dismissed nor misfiled. An undo puts a series `in_use` again."""
    if case.is_cleared:
        return []
    provenance = Provenance.of(case)
    found = origins(assignment_of(case), progress_of(case), provenance.carried, was_read)
    misfiled = provenance.misfiled.difference(in_use)
    return [origin for origin in found if origin.series_uid not in misfiled]
