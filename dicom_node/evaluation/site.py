"""From a site's records to an evaluation for each set of models, and to a validation."""

from collections import defaultdict
from collections.abc import Sequence

from dicom_node.evaluation.classifiers import validate_on_site
from dicom_node.evaluation.observations import SiteRecords, candidate_name
from dicom_node.evaluation.reader_study import StudyReadings
from dicom_node.evaluation.report import GroupEvaluation
from dicom_node.evaluation.versions import by_models
from dicom_node.models.store import ModelStore
from dicom_node.results.study_result import versions_of
from pipelines.errors import InputError
from pipelines.models.folder import BUNDLED, peek_card
from pipelines.models.roles import ROLES
from pipelines.pcn.classifiers.cascade import ROLE, Classifiers
from pipelines.tables import folded_id
from pipelines.training.lineage import lineage_of
from pipelines.training.pcn.evaluate import ValidationTable


def evaluate(
    records: SiteRecords,
    store: ModelStore,
    classifiers: Classifiers,
    readings: StudyReadings,
    are_real: bool,
) -> list[GroupEvaluation]:
    cards = {folder: peek_card(folder) for folder in store.available().values()}
    of_cysts = {str(card.id): folder for folder, card in cards.items() if card.role == ROLE}
    shadowed = {name for each in records.observations for name in each.shadows}
    candidates = {
        candidate: Classifiers.load(folder)
        for name, folder in of_cysts.items()
        if (candidate := candidate_name(name, ROLE)) in shadowed
    }
    trained: dict[str, set[str]] = defaultdict(set)  # by version
    trained_by_candidate = {}
    for folder, card in cards.items():
        trained[card.version] |= set(map(folded_id, lineage_of(folder).patients))
        for role in ROLES:
            trained_by_candidate[candidate_name(str(card.id), role)] = trained[card.version]
    # The bundled gland model does what another gland model cannot.
    in_use = {peek_card(each).version for each in (*store.in_use().values(), BUNDLED / "gland")}
    evaluations = []
    for group in by_models(records.observations, ignored=of_cysts):
        versions = versions_of(group.models)
        seen = {patient for version in versions for patient in trained.get(version, ())}
        unseen = [each for each in group.observations if each.names.isdisjoint(seen)]
        evaluations.append(
            GroupEvaluation(
                models=group.models,
                removed=[name for name in group.models if versions_of([name]).isdisjoint(trained)],
                is_in_use=bool(versions) and versions <= in_use,
                observations=group.observations,
                unseen=unseen,
                trained_by_candidate=trained_by_candidate,
                validation=validate_on_site(classifiers, candidates, unseen, are_real),
                given_readings=readings,
            )
        )
    return evaluations


def validation_to_record(
    groups: Sequence[GroupEvaluation], classifiers: Classifiers
) -> ValidationTable:
    """A validation holds only for cysts that are measured as those that it was made on."""
    card, usable = classifiers.card, [group for group in groups if group.validation.lesions]
    if card.data != "published figures" and not classifiers.contents.seen.digests:
        raise InputError(
            f"{card.id} does not say which patients it trained on; nothing is recorded"
        )
    if current := [group.validation for group in usable if group.is_in_use]:
        return max(current, key=lambda validation: validation.lesions).table
    if usable:
        raise InputError(
            "nothing is recorded, since other models than those in use measured these cysts; "
            "analyse the studies again with `rerun` or `run`"
        )
    raise InputError(
        "nothing is recorded, since no cyst has pathology or follow-up that can test the "
        "classifiers; the report says what was left out"
    )
