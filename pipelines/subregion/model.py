"""The U-Net that, jointly with the Bayes map, divides a gland into head, body and tail."""

from __future__ import annotations

from dataclasses import dataclass
from pathlib import Path

import numpy as np
import torch
from pydantic import BaseModel
from torch import Tensor, nn
from torch.nn import functional

from pipelines.findings import ModelId
from pipelines.geometry.resample import interpolate, resample
from pipelines.geometry.volume import Array, Mask, Volume
from pipelines.gland.course import Course
from pipelines.models.folder import read_card, read_plan
from pipelines.models.weights import load_network
from pipelines.subregion.bayes import BayesMap
from pipelines.subregion.landmarks import Landmarks
from pipelines.subregion.network import residual_unet
from pipelines.subregion.parts import HEAD, tidy

ROLE = "subregion"
WINDOW_HU = (-56.0, 180.0)
BORDER_SCALE_MM = 6.0
MULTIPLE = 8  # three halvings


class SubregionPlan(BaseModel):
    widths: tuple[int, int, int, int]
    bayes: BayesMap | None  # None for the U-Net alone, which `evaluate` compares with

    def build(self) -> nn.Module:
        channels = 4 + (3 if self.bayes else 0)
        return residual_unet(channels, 3, self.widths)


def intensities(volume: Volume | None, course: Course) -> Array:
    """The gland's attenuation from 0 to 1, with 0 around it. A bare shape is mid-grey."""
    if volume is None:
        return np.asarray(course.inside * 0.5, np.float32)
    low, high = WINDOW_HU
    hu = resample(volume, course.grid, WINDOW_HU)
    return np.asarray(course.inside * (hu - low) / (high - low), np.float32)


def network_input(
    course: Course, image: Array, landmarks: Landmarks, bayes_map: Array | None
) -> Tensor:
    """Image, mask, the side of each border (0 where it is unknown), then the Bayes map."""
    x = course.grid.slice_points(0)[0, :, 0]
    sides = [
        np.broadcast_to(0 if edge is None else np.tanh((x - edge) / BORDER_SCALE_MM), image.shape)
        for edge in (landmarks.vein_edge, landmarks.tail_border)
    ]
    channels = [image, course.inside, *sides, *(() if bayes_map is None else bayes_map)]
    return torch.from_numpy(np.stack(channels, dtype=np.float32))


def joint_logits(network: nn.Module, inputs: Tensor) -> Tensor:
    """Adding the log of the Bayes map makes the softmax the renormalised product of the two."""
    logits: Tensor = network(inputs.to(memory_format=torch.channels_last_3d))
    return logits + inputs[:, 4:].log() if inputs.shape[1] > 4 else logits


def pad_to(inputs: Tensor, shape: Array) -> Tensor:
    extra = shape - np.array(inputs.shape[1:])
    return functional.pad(inputs, [int(n) for e in extra[::-1] for n in (0, e)], mode="replicate")


def label_gland(gland: Mask, course: Course, scores: Array) -> Array:
    """From the parts' scores on the course's grid to tidy labels in the gland's box."""
    fine = interpolate(scores, course.grid, gland.grid.crop(gland.box))
    return tidy((fine.argmax(axis=0) + HEAD) * gland.voxels)


@dataclass(frozen=True)
class SubregionModel:
    id: ModelId
    plan: SubregionPlan
    network: nn.Module

    @staticmethod
    def load(folder: Path) -> SubregionModel:
        """On the CPU, where it takes a fraction of a second."""
        card, plan = read_card(folder, ROLE), read_plan(folder, SubregionPlan)
        return SubregionModel(card.id, plan, load_network(plan.build, folder))

    def divide(self, gland: Mask, course: Course, image: Array, landmarks: Landmarks) -> Array:
        """Labels in the gland's box: 1 head, 2 body, 3 tail."""
        bayes_map = self.plan.bayes.map(course) if self.plan.bayes else None
        inputs = network_input(course, image, landmarks, bayes_map)
        shape = np.array(course.grid.shape)
        padded = pad_to(inputs, shape + -shape % MULTIPLE)[None]
        with torch.inference_mode():
            logits = joint_logits(self.network, padded.to(next(self.network.parameters()).device))
        return label_gland(
            gland, course, logits[0, :, : shape[0], : shape[1], : shape[2]].cpu().numpy()
        )
