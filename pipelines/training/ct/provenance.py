"""What the card of a model for CT says about how it was made."""

from collections.abc import Iterable, Sequence

from pipelines.models.folder import Card, Lineage
from pipelines.training.cases import Recipe, Tissue
from pipelines.training.samples import Sample


class DeclaredRecipe(Recipe):
    lineage: Lineage


def described(samples: Sequence[Sample]) -> str:
    scans = [sample for sample in samples if not sample.case.is_slab]
    slabs = [sample for sample in samples if sample.case.is_slab]

    def count(these: Sequence[Sample], kind: Tissue) -> int:
        return sum(bool((sample.tissue == kind).any()) for sample in these)

    pseudo_labelled = sum(
        Tissue.PARENCHYMA not in sample.given or sample.case.has_model_labelled_gland
        for sample in scans
    )
    text = (
        f"{len(scans)} scans of {len({sample.case.patient for sample in scans})} patients: "
        f"{count(scans, Tissue.LESION)} with a labelled tumour, "
        f"{count(scans, Tissue.CYST)} with a labelled cyst, and "
        f"{pseudo_labelled} with a model-labelled gland"
    )
    tumours, cysts = (
        sum(kind in sample.case.model_labelled for sample in scans)
        for kind in (Tissue.LESION, Tissue.CYST)
    )
    if tumours or cysts:
        text += f"; the tumours of {tumours} and the cysts of {cysts} are model-labelled"
    if slabs:
        text += f"; slabs through {count(slabs, Tissue.LESION)} solid lesions and "
        text += f"{count(slabs, Tissue.CYST)} cysts"
    return text


def declared(
    recipe: Recipe, labellers: Iterable[Card], start: Card | None, lineage: Lineage
) -> Recipe:
    """With what training itself brings to the model."""
    recipe = recipe.model_copy(deep=True, update={"data": "real and simulated"})
    recipe.sources.append(
        "Real lesions, simulated cysts and normal tissue were grafted into other glands, and "
        "dilated ducts were simulated."
    )
    names = " and ".join(dict.fromkeys(f"{card.id} ({card.licence})" for card in labellers))
    recipe.sources.append(f"Glands, ducts and vessels without a label were labelled by {names}.")
    if start:
        recipe.sources.append(f"It started from {start.id}, {start.licence}.")
        recipe.licence = start.licence if recipe.licence == Recipe().licence else recipe.licence
    recipe.sources = list(dict.fromkeys(recipe.sources))  # an ancestor's card may say the same
    return DeclaredRecipe(**dict(recipe), lineage=lineage)
