"""Running one model on one scan, to see its segmentation before any post-processing."""

from dataclasses import dataclass
from pathlib import Path

import numpy as np

from pipelines.context import Models, Scan
from pipelines.errors import InputError
from pipelines.findings import NotAssessed
from pipelines.geometry.volume import Array, Volume
from pipelines.gland.locate import Locator, around
from pipelines.inference.device import Compute
from pipelines.models.folder import LOCATOR, SEGMENTER, Plans, read_card, read_plan
from pipelines.models.roles import ROLES
from pipelines.models.weights import load_segmenter
from pipelines.subregion.pipeline import assess
from pipelines.timing import Timings


@dataclass(frozen=True)
class PredictedLabels:
    values: Array  # on the scan's grid
    structures: dict[str, tuple[int, ...]]


class RawPredictor:
    """Around the gland and for the mapped labels; or, if `whole`, all labels in all the scan."""

    def __init__(self, folder: Path, compute: Compute, whole: bool) -> None:
        modality, plans = ROLES[read_card(folder).role].modality, read_plan(folder, Plans).root
        self._whole = whole
        can_locate = LOCATOR in plans or modality == "CT"
        self._locator = Locator.load(folder, compute) if can_locate and not whole else None
        self._segmenters = {
            name: load_segmenter(folder, plan, compute, name)
            for name, plan in plans.items()
            if name != LOCATOR
        }

    def run(self, volume: Volume, timings: Timings) -> dict[str, PredictedLabels]:
        """By network, with each one's own label values."""
        region, maps = None, {}
        if self._locator:
            with timings.stage("locate"):
                candidates = self._locator.candidates(volume, timings)
            if not candidates:
                raise InputError(f"{self._locator.id} located no pancreas in the scan; try --whole")
            region = around(*candidates[0].bounds, volume.grid)
        for name, segmenter in self._segmenters.items():
            plan = segmenter.plan
            wanted = plan.labels if self._whole else plan.labels_of(*plan.structures)
            with timings.stage("outline"):
                prediction = segmenter.predict(volume, region, [[n] for n in wanted], timings)
                numbers, box = prediction.labels()
                values = np.zeros(volume.grid.shape, np.min_scalar_type(max(wanted)))
                values[box] = np.array([0, *wanted], values.dtype)[numbers]
            maps[name] = PredictedLabels(values, plan.structures)
        return maps


def predict_subregions(
    folder: Path, compute: Compute, volume: Volume, timings: Timings
) -> dict[str, PredictedLabels]:
    """The node's own kind of subregion model starts from the bundled model's gland."""
    outcome = assess(Scan(volume, Models(compute, {"subregion": folder}), timings), ())
    if isinstance(outcome, NotAssessed):
        raise InputError(outcome.statement)
    values = np.zeros(volume.grid.shape, np.uint8)
    for number, segment in enumerate(outcome.segments, 1):
        values[segment.mask.box][segment.mask.voxels] = number
    structures = {segment.label: (n,) for n, segment in enumerate(outcome.segments, 1)}
    return {SEGMENTER: PredictedLabels(values, dict(structures))}
