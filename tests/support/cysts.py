"""A straight gland with shapes of known size in it, scanned with partial volume and CT's noise."""

from typing import NamedTuple

import numpy as np
from scipy import ndimage

from pipelines.clinical.codes import ANATOMICAL_STRUCTURE, PANCREAS
from pipelines.findings import Findings, Segment
from pipelines.geometry.diameters import calibre_mm
from pipelines.geometry.volume import Grid, Mask, Volume
from pipelines.lesions.ducts import Duct
from pipelines.lesions.examination import FoundLesion
from pipelines.pcn.anatomy import Anatomy
from pipelines.pcn.calcium import find_calcium
from pipelines.pcn.feature_list import PHASES
from pipelines.pcn.features import measure_cysts
from pipelines.pcn.phases import Phases

# HU in the unenhanced, arterial, portal and delayed phase.
FAT, FLUID, CLOT, CALCIUM = (-95,) * 4, (10,) * 4, (65,) * 4, (600,) * 4
GLAND, BLOOD, TISSUE = (45, 115, 105, 80), (45, 360, 180, 110), (35, 80, 100, 75)
THIN, USUAL, THICK = (1.0, 0.8, 0.7), (2.5, 0.8, 0.7), (5.0, 0.8, 0.7)
BORDERS_MM = (-np.inf, -14, 14, np.inf)  # of head, body and tail, along x


class Ball(NamedTuple):
    centre: tuple
    radii: tuple | float

    def __call__(self, x, y, z):
        terms = zip((x, y, z), self.centre, np.broadcast_to(self.radii, 3), strict=True)
        return sum(((axis - c) / r) ** 2 for axis, c, r in terms) < 1

    @property
    def ml(self):
        return 4 / 3 * np.pi * np.prod(np.broadcast_to(self.radii, 3)) / 1000


def rod(y0, z0, radius, start=-40, end=40, slope=0.0):
    """Along x, rising by `slope` towards the head."""

    def inside(x, y, z):
        across = (y - y0) ** 2 + (z - z0 - slope * x) ** 2 / (1 + slope**2)
        return (across < radius**2) & (x > start) & (x < end)

    return inside


WHOLE_GLAND = rod(4, -2, 13)
WHOLE_GLAND_ML = np.pi * 13**2 * 80 / 1000


def axes_of(grid, shift=(0, 0, 0)):
    first = grid.slice_points(0).astype(np.float32)
    x, y, z = first[None, :1, :, 0], first[None, :, :1, 1], grid.origins[:, 2, None, None]
    return x + shift[0], y + shift[1], z.astype(np.float32) + shift[2]


def drawn(shape, grid):
    return Mask.of(np.broadcast_to(shape(*axes_of(grid)), grid.shape), grid)


def share_of(shape, grid):
    """Of each voxel."""
    shifts = (np.array(list(np.ndindex(5, 5, 5))) - 2) / 5 * grid.spacing_mm[::-1]
    return np.float32(np.mean([shape(*axes_of(grid, shift)) for shift in shifts], axis=0))


def scanned(layers, phase, grid, noise_hu, rng, shift=(0, 0, 0)):
    """Later layers cover earlier ones. Each slice is the mean over its thickness."""
    step, hu = grid.spacing_mm[0], np.zeros(grid.shape, np.float32)
    count = int(np.ceil(step))
    for dz in (np.arange(count) + 0.5) / count * step - step / 2:
        axes, one = axes_of(grid, np.add(shift, (0, 0, dz))), np.full_like(hu, FAT[0])
        for shape, values in layers:
            one[np.broadcast_to(shape(*axes), grid.shape)] = values[PHASES.index(phase)]
        hu += one / count
    grain = 0.5 / np.array(grid.spacing_mm)
    noise = ndimage.gaussian_filter(rng.standard_normal(grid.shape, np.float32), grain)
    return ndimage.gaussian_filter(hu, grain) + noise * noise_hu / noise.std()


def measured(
    outlines,
    layers,
    spacing_mm=USUAL,
    noise_hu=10,
    phases=("portal", "unenhanced"),
    misregistered_mm=(0, 0, 0),
    duct=None,
    seed=0,
):
    """The cysts with these outlines, as the pipeline measures them in the first of `phases`."""
    rng = np.random.default_rng(seed)
    low, high = np.array([-46.0, -28, -28]), np.array([46.0, 28, 28])
    grid = Grid.covering(*(np.array([low, high]) + rng.uniform(-2, 2, 3)), spacing_mm)
    layers = [(WHOLE_GLAND, GLAND), *([(duct, FLUID)] if duct else []), *layers]
    volumes = {
        phase: Volume.of(
            scanned(layers, phase, grid, noise_hu, rng, np.multiply(misregistered_mm, n > 0)), grid
        )
        for n, phase in enumerate(phases)
    }
    gland, coarse = drawn(WHOLE_GLAND, grid), Grid.covering(low, high, (2.0, 1.5, 1.5))
    parts = [
        Segment("", PANCREAS, ANATOMICAL_STRUCTURE, (), drawn(part, grid), (0, 0, 0))
        for start, end in zip(BORDERS_MM, BORDERS_MM[1:], strict=False)
        for part in [rod(4, -2, 13, max(start, -40), min(end, 40))]
    ]
    probability = duct and share_of(duct, coarse)
    main_duct = duct and Duct(probability, coarse, calibre_mm(probability, coarse))
    masks = [drawn(outline, grid) for outline in outlines]
    found = [FoundLesion("cystic", mask, 0.9) for mask in masks]
    blood = {phase: BLOOD[PHASES.index(phase)] for phase in phases}
    together = Phases(phases[0], volumes, blood, {})
    anatomy = Anatomy(Mask.union([gland, *masks]), found, main_duct, Findings(tuple(parts), (), ()))
    return measure_cysts(anatomy, together, find_calcium(together, gland, masks), whole=True)
