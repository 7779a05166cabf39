"""A network with its preprocessing: a CT region in, class probabilities out."""

from dataclasses import dataclass

import numpy as np
import torch
from monai.inferers.utils import sliding_window_inference
from pydantic import BaseModel, ConfigDict
from torch import Tensor
from torch.nn import functional

from pipelines.inference.device import fast_precision
from pipelines.inference.unet import PlainUNet, UNetShape
from pipelines.resample import resample
from pipelines.volume import Array, Grid, Volume


class Plan(BaseModel):
    """All that is needed to run a network. Axes are (z, y, x) in patient space."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    classes: tuple[str, ...]
    spacing_mm: tuple[float, float, float]
    window_hu: tuple[float, float]
    tile: tuple[int, int, int]
    tile_overlap: float
    network: UNetShape

    def build(self) -> PlainUNet:
        return PlainUNet(self.network, 1, len(self.classes))

    def normalise(self, hu: Tensor) -> Tensor:
        low, high = self.window_hu
        return (hu.clamp(low, high) - (low + high) / 2) * (4 / (high - low))


@dataclass(frozen=True)
class Segmenter:
    plan: Plan
    network: PlainUNet

    def predict(self, volume: Volume, low: Array, high: Array) -> tuple[Array, Grid]:
        """Class probabilities in the box from `low` to `high`, on the network's own grid."""
        grid = Grid.covering(low, high, self.plan.spacing_mm)
        image = torch.from_numpy(resample(volume, grid, self.plan.window_hu))
        extra = [-side % self.plan.network.multiple for side in grid.shape]
        padding = [amount for e in extra[::-1] for amount in (e // 2, e - e // 2)]
        padded = functional.pad(self.plan.normalise(image)[None, None], padding, mode="replicate")
        device = next(self.network.parameters()).device

        def forward(tile: Tensor) -> Tensor:
            with fast_precision(device):
                logits: Tensor = self.network(tile.to(memory_format=torch.channels_last_3d))
            return logits.float()

        with torch.inference_mode():
            logits = sliding_window_inference(
                padded,
                roi_size=np.minimum(self.plan.tile, padded.shape[2:]).tolist(),
                sw_batch_size=1,
                predictor=forward,
                overlap=self.plan.tile_overlap,
                mode="gaussian",
                sigma_scale=0.2,
                sw_device=device,
                device="cpu",
            )
        assert isinstance(logits, Tensor)
        z, y, x = (slice(e // 2, e // 2 + side) for e, side in zip(extra, grid.shape, strict=True))
        return logits[0, :, z, y, x].softmax(dim=0).numpy(), grid
