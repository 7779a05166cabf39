"""What the log knows of a patient's earlier lesions. It reads no image and no result file."""

from collections import defaultdict

from sqlalchemy.orm import Session

from dicom_node.cases.state import entry_of, progress_of
from dicom_node.config.settings import Settings
from dicom_node.priors.dates import is_too_old
from dicom_node.priors.patients import PatientIndex
from dicom_node.results.assignment import LONG_AXIS
from dicom_node.results.study_result import VERIFIED
from dicom_node.runtime.times import day_of
from dicom_node.triage.verdicts import Diagnosis, Verdict
from pipelines.clinical.concerns import Concerns, Lesion
from pipelines.clinical.lesion_history import EarlierLesion, History, Prior
from storage.spool import Spool
from storage.status import has_current_results
from storage.tables.cases import Case, CaseState, Reading
from storage.tables.core import Study, StudyStatus
from storage.tables.priors import is_partial

SOUGHT = {"pcn": ("cystic",), "pdac": ("solid", "indeterminate")}  # each pipeline's kinds of lesion
# What a lesion of each kind may have been called in an earlier study.
EARLIER_KINDS = {
    "solid": ("solid", "indeterminate"),
    "cystic": ("cystic", "indeterminate"),
    "indeterminate": ("solid", "indeterminate", "cystic"),
}
MODALITY = "CT"


def lesions_of(study: Study) -> dict[str, list[Lesion]]:
    """The lesions in its newest results, for each kind that was sought.

    Results that rest on rejected images give none, so they are neither compared with nor revised.
    """
    return {
        kind: [lesion for lesion in concerns.lesions if lesion.kind == kind]
        for run in study.published[-1:]
        if not run.rejection
        for outcome in run.outcomes
        if outcome.pipeline in SOUGHT and outcome.status == "assessed"
        for concerns in [Concerns.model_validate(outcome.details["concerns"])]
        for kind in SOUGHT[outcome.pipeline]
    }


def has_all_images(settings: Settings, study: Study) -> bool:
    return len(Spool(settings.data_dir).images(study.uid)) >= study.images


class Histories:
    """For one patient. Each earlier study is read once, however many follow it."""

    def __init__(self, settings: Settings, session: Session, index: PatientIndex) -> None:
        self._settings, self._session, self._index = settings, session, index
        self._priors: dict[str, dict[str, Prior]] = {}

    def of(self, study: Study) -> History:
        priors = defaultdict(list)
        for other in self._index.other_studies(study).same:
            if is_too_old(self._settings.priors, other.study_date, study.study_date):
                continue
            if other.uid not in self._priors:
                self._priors[other.uid] = self._as_prior(other)
            for kind, prior in self._priors[other.uid].items():
                priors[kind].append(prior)
        return History(day_of(study.study_date), dict(priors))

    def _as_prior(self, study: Study) -> dict[str, Prior]:
        """The study as a prior, for each kind of lesion that was sought or found in it."""
        # Its last results count until an analysis of changed images fails. A failure on the few
        # images that came again after retention removed the rest does not make them outdated.
        is_failed = study.status == StudyStatus.FAILED and not has_current_results(study)
        is_outdated = is_failed and has_all_images(self._settings, study)
        if is_outdated or is_partial(self._session, study):
            return {}
        found, priors = _earlier_lesions(study, self._session.get(Case, study.uid)), {}
        for kind, earlier_kinds in EARLIER_KINDS.items():
            candidates = [lesion for each in earlier_kinds for lesion in found.get(each, [])]
            if candidates or kind in found:
                priors[kind] = Prior(study.uid, day_of(study.study_date), candidates)
        return priors


def history_of(settings: Settings, session: Session, study: Study) -> History:
    return Histories(settings, session, PatientIndex(settings, session, [study])).of(study)


def _earlier_lesions(study: Study, case: Case | None) -> dict[str, list[EarlierLesion]]:
    found = {}
    for kind, lesions in lesions_of(study).items():
        seen = [EarlierLesion(each.label, each.sighting) for each in lesions if each.sighting]
        found[kind] = [_with_verdict(earlier, case) for earlier in seen] if case else seen
    return found


def signed_verdict(case: Case | None, label: str) -> Verdict | None:
    conclusion = progress_of(case).conclusion if case else None
    findings = conclusion.findings if conclusion else []
    return next((each.verdict for each in findings if each.proposed.label == label), None)


def _with_verdict(earlier: EarlierLesion, case: Case) -> EarlierLesion:
    if signed := signed_verdict(case, earlier.label):
        if signed.diagnosis == Diagnosis.NO_LESION:
            return earlier._replace(exclusion_reason="was rejected by its readers")
        return earlier._replace(read_mm=signed.measurements.get(LONG_AXIS))
    verdicts = (
        entry_of(reading).verdicts.get(earlier.label) for reading in _unblinded_readings(case)
    )
    if any(
        v and (v.diagnosis == Diagnosis.NO_LESION or LONG_AXIS in v.measurements) for v in verdicts
    ):
        return earlier._replace(exclusion_reason="is disputed by a reader")
    return earlier


def _unblinded_readings(case: Case) -> list[Reading]:
    """The readings that another report may use. Those of an open case are blinded until signed."""
    if case.state != CaseState.OPEN:
        return case.readings
    signed = [
        run.version or 0
        for run in case.study.published
        if any(result.pipeline == VERIFIED for result in run.objects)
    ]
    newest = min(max(signed, default=0), case.since_version - 1)
    return [reading for reading in case.readings if reading.version <= newest]
