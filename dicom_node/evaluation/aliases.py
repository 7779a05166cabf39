"""The other names that the log knows a patient by: merged IDs, and pseudonyms in datasets."""

from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.evaluation.observations import SiteRecords
from pipelines.tables import folded_id
from storage.tables.core import Study
from storage.tables.exports import ExportedStudy
from storage.tables.priors import PatientMerge


def add_aliases(session: Session, records: SiteRecords) -> None:
    exported = select(ExportedStudy.pseudonym, ExportedStudy.patient_id, Study.patient_id)
    merged = select(PatientMerge.kept_id, PatientMerge.old_id)
    patients = DisjointSet()
    for query in (exported.join_from(ExportedStudy, Study), merged):
        for row in session.execute(query):
            names = list(filter(None, map(folded_id, row)))
            for name in names:
                patients.add(name)
                patients.merge(name, names[0])
    records.observations = [
        replace(each, aliases=frozenset(patients.subset(each.patient_id)))
        if each.patient_id in patients
        else each
        for each in records.observations
    ]
