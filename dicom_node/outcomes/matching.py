"""Which study a row of a table means."""

import re
from collections import defaultdict
from collections.abc import Collection, Iterable, Mapping
from datetime import date
from typing import NamedTuple

from pipelines.tables import Table, TableRow, folded_id
from storage.identity import is_placeholder

DAYS_BEFORE_OUTCOME = 180
ID_COLUMNS = ("accession", "patient_id", "study_uid", "source")
OTHER_NAMES = {
    "accession": ["accession number", "accession no", "accession nr", "acc no", "acc"],
    "patient_id": ["patient", "patient number", "patient no", "MRN", "PID"],
    "study_uid": ["study instance uid"],
    "source": ["file", "file name"],
    "study_date": ["date", "scan date", "exam date", "examination date", "CT date"],
    "outcome_date": [
        name
        for event in ("pathology", "surgery", "biopsy", "follow-up")
        for name in (f"{event} date", f"date of {event}")
    ],
}
_NIFTI = re.compile(r"\.nii(\.gz)?$", re.IGNORECASE)


class StudyRef(NamedTuple):
    """What a study is known by. Only those of a cohort have a source."""

    study_uid: str
    source: str = ""
    patient_id: str = ""
    accession: str = ""
    day: date | None = None

    @property
    def is_named_by_file(self) -> bool:
        """A NIfTI file names no patient, so its name stands in for the ID."""
        return bool(_NIFTI.search(self.source))

    @property
    def unique_name(self) -> str:
        """One folder may hold many DICOM studies."""
        return self.source if self.is_named_by_file else self.study_uid

    def __str__(self) -> str:
        return self.accession or self.unique_name


class Unmatched(Exception):
    """The message says why the row means no study, or several."""


class StudyIndex:
    def __init__(
        self,
        studies: Iterable[StudyRef],
        day_first: bool | None = None,
        merged_ids: Mapping[str, Collection[str]] | None = None,
    ) -> None:
        """A study of a merged patient goes by any of their IDs."""
        self._day_first = day_first
        self._exact: dict[tuple[str, str], set[StudyRef]] = defaultdict(set)
        self._alike: dict[tuple[str, str], set[StudyRef]] = defaultdict(set)
        for study in studies:
            names = [(column, getattr(study, column)) for column in ID_COLUMNS]
            names += [("patient_id", each) for each in (merged_ids or {}).get(study.patient_id, ())]
            for column, text in names:
                if keys := _keys(column, text):
                    self._exact[column, text].add(study)
                for key in keys:
                    self._alike[column, key].add(study)

    def match(self, row: TableRow) -> StudyRef:
        """Whatever the row and the study both give must agree."""
        given = {column: row[column].identifier() for column in ID_COLUMNS}
        named = {column: self._named(column, text) for column, text in given.items()}
        day, outcome_day = (row[c].day(self._day_first) for c in ("study_date", "outcome_date"))
        if given["study_uid"] and not named["study_uid"]:
            raise Unmatched("no study has this UID")
        if direct := [named[c] for c in ("study_uid", "source", "accession") if named[c]]:
            found = [
                study
                for study in set.intersection(*sorted(direct, key=len))
                if self._may_be_of(study, given["patient_id"])
                and (not day or study.day in (None, day))
            ]
            why = "the study that it names has another patient, accession or date"
        elif not (found := list(named["patient_id"])):
            said = " or ".join(column for column, text in given.items() if text)
            why = f"no study has this {said}" if said else "it names no study"
        # A pathology department has accession numbers of its own, so a date may still match.
        elif day:
            found = [study for study in found if study.day == day]
            why = f"the patient has no study on {day}"
        elif outcome_day:
            ages = ((study, (outcome_day - study.day).days) for study in found if study.day)
            found = [study for study, days in ages if 0 <= days <= DAYS_BEFORE_OUTCOME]
            why = f"the patient has no study in the {DAYS_BEFORE_OUTCOME} days up to {outcome_day}"
        elif given["accession"] or _has_dates(row.table):
            found = []
            why = "it has no study_date or outcome_date, and no accession that a study has"
        if len(found) > 1:
            shown = sorted(f"{study} ({study.day})" if study.day else str(study) for study in found)
            raise Unmatched(f"it matches {len(found)} studies: {', '.join(shown[:5])}")
        if not found:
            raise Unmatched(why)
        return found[0]

    def _named(self, column: str, text: str) -> set[StudyRef]:
        """Those with exactly this text, or else those that have it in another spelling."""
        key = next(iter(_keys(column, text)), "")
        return self._exact.get((column, text)) or self._alike.get((column, key), set())

    def _may_be_of(self, study: StudyRef, patient_id: str) -> bool:
        own, given = (_keys("patient_id", each) for each in (study.patient_id, patient_id))
        if not (own and given) or study.is_named_by_file:
            return True
        return study in self._alike.get(("patient_id", given[0]), ())


def _has_dates(table: Table) -> bool:
    """Even under an unknown name: by the patient alone, a scan after surgery would match."""
    names = (re.sub("validate|candidate|updated", "", name) for name in table.columns)
    return any("date" in name and "birth" not in name for name in names)


def _keys(column: str, text: str) -> list[str]:
    """All that it may be called, the fullest first. A file goes by any end of its path."""
    if column == "patient_id" and is_placeholder(text):
        return []
    parts = [text]
    if column == "source":
        parts = re.split(r"[/\\]", _NIFTI.sub("", text))
    parts = list(filter(None, map(folded_id, parts)))
    return ["/".join(parts[start:]) for start in range(len(parts))]
