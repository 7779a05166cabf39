"""A row for each finding of a case, the view of them, and an index to search by study date."""

from collections.abc import Iterator, Sequence
from statistics import fmean
from typing import Any

import sqlalchemy as sa
from alembic import op

revision = "0014"
down_revision = "0013"

BATCH = 500
VIEW = """
    SELECT f.study_uid, s.patient_id, s.patient_name, s.accession, s.study_date,
        s.last_received AS received, c.lane, c.state, f.label, f.kind, f.ai_diagnosis, f.ai_grade,
        f.ai_size_mm, f.class_validated, f.final_diagnosis, f.final_grade, f.final_size_mm,
        c.outcome
    FROM findings f JOIN cases c ON c.study_uid = f.study_uid JOIN studies s ON s.uid = f.study_uid
    WHERE c.state <> 'rejected'"""
PROPOSED = {"solid": "solid tumour", "indeterminate": "indeterminate", "duct": "dilated duct"}
NO_LESION = "no lesion"


def upgrade() -> None:
    findings = op.create_table(
        "findings",
        sa.Column("study_uid", sa.Text, sa.ForeignKey("cases.study_uid"), primary_key=True),
        sa.Column("label", sa.Text, primary_key=True),
        sa.Column("kind", sa.Text, nullable=False),
        sa.Column("ai_diagnosis", sa.Text),
        sa.Column("ai_grade", sa.Text),
        sa.Column("ai_size_mm", sa.Double),
        sa.Column("class_validated", sa.Boolean),
        sa.Column("final_diagnosis", sa.Text),
        sa.Column("final_grade", sa.Text),
        sa.Column("final_size_mm", sa.Double),
    )
    _fill(op.get_bind(), findings)
    # PostgreSQL would let a view of one table be written to, but not a view of a subquery.
    op.execute(f"CREATE VIEW v_findings AS SELECT * FROM ({VIEW}) AS listed")
    op.drop_index("ix_studies_search", "studies")
    searched = ("search_name", "patient_id", "accession", "sender", "status", "study_date")
    op.create_index("ix_studies_search", "studies", ["last_received", "uid", *searched])


def _fill(log: sa.Connection, findings: sa.Table) -> None:
    """From the stored JSON alone, so that later changes to the rules cannot alter this step."""
    cases, readings = (
        sa.Table(name, sa.MetaData(), autoload_with=log, resolve_fks=False)
        for name in ("cases", "readings")
    )
    uids = log.scalars(sa.select(cases.c.study_uid)).all()
    for start in range(0, len(uids), BATCH):
        batch = cases.c.study_uid.in_(uids[start : start + BATCH])
        signed: dict[str, list[Any]] = {}
        current = sa.select(readings).join(cases, cases.c.study_uid == readings.c.study_uid)
        current = current.where(readings.c.version >= cases.c.since_version)
        for reading in log.execute(current.where(batch, cases.c.state == "closed")):
            signed.setdefault(reading.study_uid, []).append(reading)
        rows = [
            {"study_uid": case.study_uid} | row
            for case in log.execute(sa.select(cases).where(batch))
            for row in _rows(case.assignment, _signers(signed.get(case.study_uid, [])))
        ]
        if rows:
            log.execute(findings.insert(), rows)


def _signers(readings: list[Any]) -> list[Any]:
    """The senior's last reading, or else each reader's. All of them name the same diagnoses."""
    readings = sorted(readings, key=lambda reading: reading.number)
    if any(reading.role == "arbitration" for reading in readings):
        return readings[-1:]
    return list({reading.reader_key: reading for reading in readings}.values())


def _rows(assignment: dict[str, Any], signers: Sequence[Any]) -> Iterator[dict[str, Any]]:
    verdicts = signers[0].verdicts if signers else {}
    added = [{"label": label, "kind": "added"} for label, v in verdicts.items() if v.get("place")]
    for subject in (*assignment.get("subjects", []), *added):
        label, kind = subject["label"], subject["kind"]
        verdict, classified = verdicts.get(label, {}), subject.get("classification") or {}
        is_confirmed = verdict.get("diagnosis", NO_LESION) != NO_LESION
        if kind == "unmarked" and not is_confirmed:
            continue
        key = "calibre_mm" if kind == "duct" else "long_axis_mm"
        size_mm = subject.get("measurements", {}).get(key)
        proposed = "obstructed duct" if subject.get("obstruction") else PROPOSED.get(kind, "cyst")
        grade = classified.get("cyst_class")
        read_by = signers[:1] if kind == "added" else signers  # each numbers their own
        yield {
            "label": label,
            "kind": kind,
            "ai_diagnosis": (
                None if kind in ("unmarked", "added") else classified.get("diagnosis", proposed)
            ),
            "ai_grade": None if grade == "non-mucinous" else grade,
            "ai_size_mm": size_mm,
            "class_validated": classified.get("validated"),
            "final_diagnosis": verdict.get("diagnosis"),
            "final_grade": verdict.get("grade"),
            "final_size_mm": _signed_size(read_by, label, key, size_mm) if is_confirmed else None,
        }


def _signed_size(signers: Sequence[Any], label: str, key: str, ai_mm: float | None) -> float | None:
    """Release 0.1.0 signed the mean of the corrected sizes. Since then, it is the larger size."""
    sizes = [reading.verdicts[label].get("measurements", {}).get(key) for reading in signers]
    if not (corrected := [size for size in sizes if size is not None]):
        return ai_mm
    if max(signers, key=lambda reading: reading.number).legacy:
        return round(fmean(corrected), 0)
    return float(max(size if size is not None else ai_mm or 0 for size in sizes))
