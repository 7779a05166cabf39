"""T2 scans for tests: real ones with cysts at known places, and CT given T2's contrast."""

import numpy as np
from scipy import ndimage

from pipelines.geometry.resample import interpolate
from pipelines.geometry.volume import Grid, Volume
from pipelines.models.folder import BUNDLED
from pipelines.training.adpkd.backgrounds import T2Backgrounds
from pipelines.training.adpkd.contrast import T2Contrast
from pipelines.training.adpkd.fluid import VoxelGeometry
from pipelines.training.cases import Tissue


def held_out_host(data):
    """A validation scan, which no bundled network trained on."""
    backgrounds = T2Backgrounds.listed_in(BUNDLED / "gland-mr" / "hosts.yaml", data).read_t2(
        "validation"
    )
    return next(background for background in backgrounds if background.case.name == "chaos_33")


def deep_in_gland(background, fraction):
    """A point in the gland's middle, at this fraction of the way from its right end to its left."""
    gland = background.tissue == Tissue.PARENCHYMA
    depth = ndimage.distance_transform_edt(gland, sampling=background.grid.spacing_mm)[gland]
    points = background.grid.points(np.argwhere(gland))
    near = np.abs(points[:, 0] - points[:, 0].min() - fraction * np.ptp(points[:, 0])) < 6
    return points[near][depth[near].argmax()]


def with_cysts(image, grid, cysts, fluid):
    """`cysts` are pairs of a point and a diameter."""
    image, spacing_mm = image.copy(), np.array(grid.spacing_mm)
    geometry = VoxelGeometry(grid.shape, spacing_mm, spacing_mm[0], 0.6)
    for point, diameter_mm in cysts:
        centre_mm = grid.indices(point[None])[0] * spacing_mm
        box, fraction = geometry.ellipsoid(centre_mm, np.full(3, diameter_mm / 2))
        image[box] += fraction * (fluid - image[box])
    return Volume.of(image, grid)


def as_coronal(background, cysts, breath_mm):
    """The background scan in coronal slices of 5 mm, with everything moved by a breath."""
    low, high = background.grid.bounds
    shape = ((high - low)[[1, 2, 0]] / (5, 1.4, 1.3)).astype(int)
    steps = np.array([(0, 5, 0), (0, 0, -1.4), (1.3, 0, 0)])
    grid = Grid.regular(shape, np.array([low[0], low[1], high[2]]), steps)
    smooth = ndimage.uniform_filter1d(background.image, 4, axis=1)
    image = interpolate(smooth[None], background.grid, grid)[0]
    moved = Grid.regular(shape, grid.origins[0] + breath_mm, steps)
    return with_cysts(image, moved, [(p + breath_mm, mm) for p, mm in cysts], 1.3 * image.max())


def rendered(hu, grid, seed):
    rng = np.random.default_rng(seed)
    contrast = T2Contrast.random(rng, fat_saturated=seed % 2 == 0)
    tissue = np.zeros(hu.shape, np.uint8)
    image = contrast.from_ct(hu.astype(np.float32), tissue, np.array(grid.spacing_mm), rng)
    return Volume.of(image * np.interp(hu, (250, 600), (1, 0.1)).astype(np.float32), grid)
