"""The other names that the log knows a patient by: merged IDs, and pseudonyms in datasets."""

from dataclasses import replace

from scipy.cluster.hierarchy import DisjointSet
from sqlalchemy import select
from sqlalchemy.orm import Session

from dicom_node.evaluation.observations import SiteRecords
from pipelines.tables import folded_id
from storage.merges import merged_ids
from storage.tables.core import Study
from storage.tables.exports import ExportedStudy


def add_aliases(session: Session, records: SiteRecords) -> None:
    exported = select(ExportedStudy.pseudonym, ExportedStudy.patient_id, Study.patient_id)
    exports = session.execute(exported.join_from(ExportedStudy, Study))
    patients = DisjointSet()
    for of_one_patient in (*exports, *merged_ids(session).values()):
        names = list(filter(None, map(folded_id, of_one_patient)))
        for name in names:
            patients.add(name)
            patients.merge(name, names[0])
    records.observations = [
        replace(each, aliases=frozenset(patients.subset(each.patient_id)))
        if each.patient_id in patients
        else each
        for each in records.observations
    ]
