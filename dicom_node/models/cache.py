"""The models that are in use, kept in memory from one study to the next."""

from collections.abc import Mapping
from dataclasses import replace
from functools import lru_cache
from pathlib import Path

from dicom_node.config.settings import Settings
from dicom_node.models.store import ModelStore, cards_of
from pipelines import catalogue
from pipelines.context import Models
from pipelines.inference.device import Compute, choose_device, keep_to_cpu_quota
from pipelines.inference.plan import OperatingPoint


def compute_for(settings: Settings) -> Compute:
    keep_to_cpu_quota()
    return Compute(choose_device(settings.analysis.device), settings.analysis.half_precision)


def models_for(settings: Settings, replaced: Mapping[str, Path] | None = None) -> Models:
    """Called for each study, so that `models use` needs no restart. `replaced` is by role."""
    in_use = {**ModelStore(settings.data_dir).in_use(), **(replaced or {})}
    cards = cards_of(in_use)  # a name may have passed to another model since the last study
    seeks_lesions = bool({"pdac", "pcn"} & set(settings.routing.enabled()))
    choices = compute_for(settings), settings.analysis.operating_point, seeks_lesions
    return _cached_models(*choices, tuple(in_use.items()), cards)


@lru_cache(maxsize=1)
def _cached_models(
    compute: Compute,
    operating_point: OperatingPoint,
    seeks_lesions: bool,
    folders: tuple[tuple[str, Path], ...],
    cards: tuple[bytes, ...],
) -> Models:
    models = Models(compute, dict(folders), operating_point)
    return models if seeks_lesions else replace(models, lesion_roles=())


def load_all(settings: Settings) -> str:
    """Load the models of the enabled pipelines, and return their names."""
    models = models_for(settings)
    ids = (i for name in settings.routing.enabled() for i in catalogue.load_models(name, models))
    return ", ".join(map(str, dict.fromkeys(ids)))
