"""A dilated duct in a whole scan, drawn as in a training patch."""

import numpy as np
import torch

from pipelines.training.ct.augmentation import dilate_duct
from pipelines.training.ct.scans import TrainingPatch, TrainingScan
from pipelines.training.simulator.background import BackgroundScan


def with_dilated_duct(background, calibre_mm, seed, start=None):
    hu, tissue, spacing_mm = background.hu, background.tissue, background.spacing_mm
    scan = TrainingScan(hu, tissue, np.zeros(hu.shape, np.int32), spacing_mm, np.zeros(0), None)
    layers = map(torch.tensor, (hu, tissue, scan.possible, scan._from_gland_mm))
    places_mm = torch.tensor(np.moveaxis(np.indices(hu.shape), 0, -1) * spacing_mm).float()
    patch = TrainingPatch(*layers, None, places_mm, spacing_mm)
    dilate_duct(patch, scan, np.random.default_rng(seed), start, calibre_mm)
    return BackgroundScan(patch.hu.numpy(), patch.tissue.numpy(), spacing_mm)
