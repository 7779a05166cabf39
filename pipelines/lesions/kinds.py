"""The DenseNet121 that tells a cystic lesion from a solid one."""

from __future__ import annotations

from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Literal

import numpy as np
import torch
from pydantic import BaseModel, ConfigDict, Field
from scipy.special import expit
from torch import Tensor, nn

from pipelines.findings import ModelId
from pipelines.geometry.resample import interpolate, resample
from pipelines.geometry.volume import Grid, Mask, Volume
from pipelines.inference.device import Compute
from pipelines.inference.intensity import through
from pipelines.inference.plan import Window
from pipelines.lesions.candidates import log_odds
from pipelines.lesions.densenet import densenet121
from pipelines.models.folder import read_card, read_plan
from pipelines.models.weights import load_network

ROLE = "lesion-kind"
FIELD_OVER_LESION = 1.4
MIN_FIELD_MM = 32.0

LesionKind = Literal["solid", "indeterminate", "cystic"]


class KindPlan(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True)

    side: int = Field(ge=32, le=256)  # of the cube that it is shown, in voxels
    intensity: Window
    first_width: int = Field(ge=1, le=256)
    growth: int = Field(ge=1, le=64)
    # A logistic regression on the log odds of "cystic" by this network and by the segmenting ones.
    own_weight: float = 0.5
    outliners_weight: float = 0.5
    bias: float = 0.0
    # Between these probabilities a lesion is indeterminate.
    solid_up_to: float = Field(default=0.4, ge=0, le=1)
    cystic_from: float = Field(default=0.7, ge=0, le=1)

    def kind(self, own: float, segmenters: float) -> LesionKind:
        weighed = self.own_weight * log_odds(own) + self.outliners_weight * log_odds(segmenters)
        if (cystic := expit(weighed + self.bias)) >= self.cystic_from:
            return "cystic"
        return "solid" if cystic <= self.solid_up_to else "indeterminate"

    def network(self) -> nn.Module:
        return densenet121(2, self.first_width, self.growth)

    def view(self, volume: Volume, lesion: Mask) -> Tensor:
        """The HU and the segmentation in a cube that the lesion nearly fills."""
        low, high = lesion.bounds
        step_mm = max(FIELD_OVER_LESION * (high - low).max(), MIN_FIELD_MM) / self.side
        corner = (low + high - (self.side - 1) * step_mm) / 2
        cube = Grid.axial((self.side,) * 3, (step_mm,) * 3, corner)
        mask = interpolate(lesion.voxels[None], lesion.grid.crop(lesion.box), cube)[0]
        return torch.from_numpy(np.stack([resample(volume, cube, (-200, 400)), mask]))

    def inputs(self, views: Tensor) -> Tensor:
        channels = torch.stack([through(self.intensity, views[:, 0]), views[:, 1]], dim=1)
        return channels.to(memory_format=torch.channels_last_3d)


@dataclass(frozen=True)
class KindModel:
    id: ModelId
    plan: KindPlan
    folder: Path

    @staticmethod
    def load(folder: Path, compute: Compute) -> KindModel:
        return KindModel(read_card(folder, ROLE).id, read_plan(folder, KindPlan), folder)

    @cached_property
    def _network(self) -> nn.Module:
        """Loaded only once there is a lesion. It is small enough for the CPU."""
        return load_network(self.plan.network, self.folder)

    def decide(self, volume: Volume, lesion: Mask, by_segmenters: float) -> LesionKind:
        return self.plan.kind(self.cystic(volume, lesion), by_segmenters)

    @torch.inference_mode()
    def cystic(self, volume: Volume, lesion: Mask) -> float:
        """The probability that the lesion is a cyst."""
        view = self.plan.view(volume, lesion)
        mirrored = torch.stack([view, view.flip(1), view.flip(2), view.flip(3)])
        return float(self._network(self.plan.inputs(mirrored)).mean().sigmoid())
