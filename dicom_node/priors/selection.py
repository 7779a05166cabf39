"""Which of the studies that a PACS lists are to be fetched."""

import re
from itertools import combinations

from sqlalchemy.orm import Session

from dicom_node.config.priors import Priors
from dicom_node.network.scu.query_retrieve import FoundStudy
from dicom_node.priors.dates import is_comparable
from dicom_node.priors.history import MODALITY
from dicom_node.priors.review import log_once
from dicom_node.runtime.times import day_of
from dicom_node.series.files import IMAGE_CLASSES
from pipelines.errors import InputError
from storage.identity import mismatch
from storage.merges import MergedPatient
from storage.spool import Spool
from storage.studies import identities_in
from storage.tables.core import Study
from storage.tables.priors import is_partial

MAX_REQUESTED = 10
# These go first, so that a patient's head and chest scans do not use up the number allowed.
_OF_THE_ABDOMEN = re.compile(r"abd|bauch|pan[ck]r|liver|leber|h[eé]pat|foie", re.IGNORECASE)


def priors_among(
    settings: Priors, session: Session, study: Study, listed: list[FoundStudy]
) -> list[FoundStudy]:
    """The identity is checked again on the images, since a PACS may answer from its own index."""
    ours, eligible = list(identities_in(session, study.uid)), []
    issuer = max((each.issuer for each in ours), default="")
    patient = MergedPatient(session, study.patient_id)
    for other in listed:
        if not other.may_hold([MODALITY]):
            continue
        if not is_comparable(settings, other.study_date, study.study_date):
            continue
        theirs = other.identity
        if not (issuer and theirs.issuer):  # an index may lack the images' issuer, or add its own
            theirs = theirs._replace(issuer=issuer)
        if reason := mismatch(patient.current(ours), patient.current([theirs])):
            log_once(session, study.uid, f"study {other.uid} is not fetched for it: {reason}")
        else:
            eligible.append(other)
    eligible.sort(
        key=lambda each: (bool(_OF_THE_ABDOMEN.search(each.description)), day_of(each.study_date)),
        reverse=True,
    )
    return eligible[: settings.most_studies]


def needs_fetching(session: Session, spool: Spool, study_uid: str) -> bool:
    """Whether a prior may be fetched. A study that was sent as ordinary work never becomes one."""
    if (study := session.get(Study, study_uid)) is None:
        return not spool.images(study_uid)
    return is_partial(session, study)


def requested_among(listed: list[FoundStudy]) -> list[FoundStudy]:
    if not listed:
        raise InputError("it has no such study")
    if len(listed) > MAX_REQUESTED:
        raise InputError(f"it has {len(listed)} such studies; name one with --study")
    if any(mismatch([one.identity], [other.identity]) for one, other in combinations(listed, 2)):
        uids = ", ".join(each.uid for each in listed)
        raise InputError(
            f"it has such studies of several patients, so none is fetched; use --study: {uids}"
        )
    if not (usable := [each for each in listed if each.may_hold(set(IMAGE_CLASSES.values()))]):
        raise InputError("it has such a study, but with no CT or MR")
    return usable
