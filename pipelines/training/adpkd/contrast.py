"""T2-like pictures that the training data lacks. Values are multiples of the gland's own."""

from dataclasses import dataclass

import numpy as np
import torch
from numpy.random import Generator
from scipy import ndimage

from pipelines.geometry.volume import Array
from pipelines.training.augmentation import add_noise, log_uniform, smooth_noise
from pipelines.training.cases import Tissue

_LEVELS = {
    Tissue.LIVER: (0.65, 1.15),
    Tissue.SPLEEN: (1.2, 2.2),
    Tissue.KIDNEY_RIGHT: (1.4, 2.4),
    Tissue.KIDNEY_LEFT: (1.4, 2.4),
}
_KNOTS_HU = (20, 50, 80, 120, 170, 250)


@dataclass(frozen=True)
class T2Contrast:
    """How bright fat and fluid are."""

    fat: float
    fluid: float
    ceiling: float  # an export may cut off the brightest values

    @staticmethod
    def random(rng: Generator, fat_saturated: bool, brightest: float | None = None) -> "T2Contrast":
        """`brightest` is the highest value in a real scan, which fluid must at least come near."""
        fat = rng.uniform(0.2, 0.65) if fat_saturated else rng.uniform(1.45, 2.8)
        brightest = max(brightest or log_uniform(2.1, 4.0, rng), fat * rng.uniform(1.25, 1.7))
        fluid = brightest * max(rng.uniform(0.6, 1.8), 1.0)
        return T2Contrast(fat, fluid, brightest if rng.random() < 0.6 else np.inf)

    def from_ct(self, hu: Array, tissue: Array, spacing_mm: Array, rng: Generator) -> Array:
        """Fat and air are known from their attenuation. Other tissues get random values."""
        gland = tissue == Tissue.PARENCHYMA
        highest = 1.9 if self.fat < 1 else min(0.7 * self.fat, 1.6)
        levels = np.exp(rng.uniform(np.log([0.6, 0.35, 0.6, 0.6, 0.4, 0.3]), np.log(highest)))
        levels[1] = min(levels[1], rng.uniform(0.4, 1.2))  # muscle is dark
        soft = np.interp(hu, _KNOTS_HU, levels).astype(np.float32)
        soft *= np.exp(0.22 * smooth_noise(hu.shape, 35 / spacing_mm, rng).numpy())
        texture = smooth_noise(hu.shape, rng.uniform(2.5, 6) / spacing_mm, rng).numpy()
        pockets = smooth_noise(hu.shape, 18 / spacing_mm, rng).numpy() + 0.4 * texture
        bowel = (pockets - rng.uniform(0.6, 2)).clip(0, 1) * (tissue == Tissue.OTHER) * (hu < 110)
        soft += bowel * ndimage.minimum_filter(hu > 0, 3) * (self.fluid - soft)
        vessels = {kind: (0.1, rng.choice([0.7, highest])) for kind in (Tissue.VEIN, Tissue.ARTERY)}
        for kind, span in {**_LEVELS, **vessels, Tissue.PARENCHYMA: (1.0, 1.0)}.items():
            where = tissue == kind
            soft[where] += rng.uniform(0.75, 1) * (rng.uniform(*span) - soft[where])
        ducts = (tissue == Tissue.DUCT) | (tissue == Tissue.BILE_DUCT)
        soft[ducts] = self.fluid * rng.uniform(0.5, 1)
        soft *= 1 + rng.uniform(0, 0.1) * texture

        fat = np.interp(hu, (rng.uniform(-55, -30), rng.uniform(10, 40)), (1, 0)) * ~ducts
        if rng.random() < 0.35:  # a gland marbled with fat
            fat = np.maximum(fat, gland * (rng.uniform(0, 0.45) + 0.2 * texture).clip(0, 1))
        air = ((-140 - hu) / 200).clip(0, 1)
        return np.asarray((soft + fat * (self.fat - soft)) * (1 - air), np.float32)

    def with_bright_fat(self, image: Array, tissue: Array, rng: Generator) -> Array:
        """Undoes fat saturation, roughly: what is darker than the gland but not black is fat."""
        smooth = ndimage.uniform_filter(image, (1, 3, 3))
        fat = np.interp(smooth, (0.12, rng.uniform(0.2, 0.35), 0.55, 0.9), (0, 1, 1, 0))
        fat *= np.where(tissue == Tissue.OTHER, 1, (tissue == Tissue.PARENCHYMA) * rng.random())
        return np.asarray(image + fat * (self.fat - 0.45), np.float32)

    def scanned(self, image: Array, spacing_mm: Array, rng: Generator) -> Array:
        """With a bias field and noise, then scaled as a whole scan's z-score might scale it."""
        bias_field = rng.uniform(0, 0.12) * smooth_noise(image.shape, 120 / spacing_mm, rng)
        values = torch.from_numpy(image).clamp(max=self.ceiling) * bias_field.exp()
        if rng.random() < 0.5:
            values = add_noise(values, 0.07, rng).abs()
        spread = log_uniform(0.4, 0.8 if rng.random() < 0.75 else 1.3, rng)
        return (values / (spread * max(0.75 * self.fat, 1)) - rng.uniform(0.6, 1.5)).float().numpy()
