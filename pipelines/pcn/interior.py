"""What is inside a cyst: fluid, solid parts, nodules and a thick wall.

The paper calls all over 35 HU solid. That alone would count the rim's partial volume, noise, clot,
and any gland that the segmentation takes in, so each of them is ruled out in turn.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from scipy import ndimage
from scipy.spatial import ConvexHull

from pipelines.clinical.kyoto import SolidTissue
from pipelines.geometry.components import split
from pipelines.geometry.diameters import calibre_mm, inscribed_mm, slice_axes
from pipelines.geometry.volume import Array, Mask
from pipelines.pcn import enhancement
from pipelines.pcn.patch import Patch, noise_hu
from pipelines.pcn.wall import thick_wall_mm

SOLID_HU, WATER_HU, FAT_HU = 35.0, 10.0, -30.0
RIM_MM = 1.5
SEGMENTATION_ERROR_MM, FAT_EDGE_MM = 4.0, 2.0
CALCIUM_HALO_MM = 2.5
MIN_CONTRAST_HU, NOISE_MULTIPLE = 20.0, 5.0
# A wide, faint part shows after more smoothing, which leaves at most this fraction of the noise.
WIDE_SMOOTHING_MM, WIDE_NOISE_FRACTION = 2.5, 0.5
MIN_PART_ML, MIN_CORE_ML = 0.004, 0.05
MIN_NODULE_MM = 3.0
NODULE_CONTRAST_HU, FAINT_NODULE_ML = 35.0, 1.0
SEPTUM_MM, SEPTUM_ELONGATION, MAX_SHEET_MM = 6.0, 3.0, 25.0
MAX_SEPTA_FRACTION = 0.2
CENTRAL_DEPTH_FRACTION, MAX_SCAR_FRACTION = 0.55, 0.12  # of the cyst's depth, and of its volume
WALL_HIDDEN_FROM_FRACTION = 0.5  # of the cyst, that is solid


@dataclass(frozen=True)
class Interior:
    """Arrays are on the patch of the segmented phase."""

    core: Array  # free of the rim's partial volume; never empty
    solid: Array
    fluid_hu: float | None
    chambers: int
    nodules: tuple[SolidTissue, ...]  # with those that proved not to enhance
    wall: SolidTissue | None
    rise_hu: float | None
    doubt: str  # why a solid part could be there unseen
    wall_doubt: str = ""  # the same of a thick wall alone


@dataclass(frozen=True)
class _View:
    patches: Mapping[str, Patch]
    segmented: str
    noise_hu: float

    @property
    def patch(self) -> Patch:
        return self.patches[self.segmented]

    @property
    def clear_hu(self) -> float:
        """A difference that noise does not make."""
        return max(MIN_CONTRAST_HU, NOISE_MULTIPLE * self.noise_hu)

    @property
    def wide_clear_hu(self) -> float:
        return max(MIN_CONTRAST_HU, WIDE_NOISE_FRACTION * NOISE_MULTIPLE * self.noise_hu)

    def enhancement(self, voxels: Array, size_mm: float = 0) -> enhancement.Enhancement:
        points = self.patch.points(voxels, 2000)
        return enhancement.assess(self.patches, self.segmented, points, size_mm)


def examine(
    patches: Mapping[str, Patch],
    segmented: str,
    lesion: Array,
    calcium: Array,
    gland_noise: float,
    gland_hu: float | None,
) -> Interior:
    patch = patches[segmented]
    depth = ndimage.distance_transform_edt(lesion, patch.spacing_mm)
    halo = patch.within(calcium, CALCIUM_HALO_MM)
    core = ~patch.within(~lesion, RIM_MM) & ~halo & (patch.smooth > FAT_HU)  # nor gas
    if patch.ml(core) < MIN_CORE_ML:
        doubt = "the cyst is too small, or holds too little fluid, to see into on these slices"
        return Interior(depth >= depth.max() / 2, lesion & False, None, 1, (), None, None, doubt)
    view = _View(patches, segmented, _noise_hu(patch, core, gland_noise))

    fluid_hu = _fluid_hu(view, core)
    base_hu = WATER_HU if fluid_hu is None else fluid_hu
    solid, band, wall, inner = lesion & False, lesion & False, None, core
    if fluid_hu is not None and (wall_mm := thick_wall_mm(patch, lesion, halo, fluid_hu)):
        band = lesion & (depth <= wall_mm + patch.spacing_mm[1:].min() / 2) & ~halo
        assessed = view.enhancement(band & (patch.smooth >= np.median(patch.smooth[band])))
        wall = SolidTissue(wall_mm, assessed.enhances, assessed.evidence)
        solid = band & (assessed.enhances is not False)
        inner = core & ~patch.within(~lesion, RIM_MM + wall_mm)

    dense = patch.smooth >= max(SOLID_HU, base_hu + MIN_CONTRAST_HU)
    trusted = inner & ~_segmentation_error(view, lesion, inner & dense, base_hu)
    nodules, by_calcium, rim = [], patch.within(halo, 0), _Rim(patch, inner, lesion & ~calcium)
    septa_ml = 0.0

    def sized(part: Array, above_hu: float) -> tuple[Array, SolidTissue]:
        whole = rim.with_base(part, above_hu)
        size_mm = _nodule_mm(patch, whole & ~band, part, above_hu)
        assessed = view.enhancement(part, size_mm)
        # Not mural: the scar of a serous cyst, and septa where they meet, look like this.
        is_central = depth[whole].mean() > CENTRAL_DEPTH_FRACTION * depth.max()
        if (
            assessed.enhances
            and is_central
            and patch.ml(whole) < MAX_SCAR_FRACTION * patch.ml(lesion)
        ):
            why = "but it lies clear of the wall, and may be a scar or crossing septa"
            return whole, SolidTissue(size_mm, None, f"{assessed.evidence}, {why}")
        return whole, SolidTissue(size_mm, assessed.enhances, assessed.evidence)

    for part in _dense_parts(view, trusted, dense, base_hu):
        found = [sized(part, base_hu)]
        if not view.enhancement(part, found[0][1].size_mm).enhances:
            if "unenhanced" in patches and by_calcium[part].mean() > 1 / 3:
                continue  # the calcium itself, misregistered
            usual_hu = float(np.median(patch.smooth[part]))
            within = (
                sized(component, usual_hu) for component in _brighter_within(view, part, usual_hu)
            )
            found += [(whole, tissue) for whole, tissue in within if tissue.enhances]
        for whole, tissue in found:
            nodules += [tissue] if tissue.size_mm else []
            if tissue.enhances is not False:
                solid = solid | whole
                septa_ml += 0 if tissue.size_mm else patch.ml(whole & ~band)

    seen = patch.ml(inner & (trusted | solid)) >= max(MIN_CORE_ML, patch.ml(inner) / 2)
    min_hu = base_hu + max(view.clear_hu, NODULE_CONTRAST_HU)
    doubts = {
        "its inside could not be told from its rim": not seen,
        "the thick wall may hide one": wall is not None,
        "thick septa may hide one": septa_ml > MAX_SEPTA_FRACTION * patch.ml(lesion & ~band),
        "the scan is too noisy to show one": view.wide_clear_hu > NODULE_CONTRAST_HU,
        "even tissue as bright as the gland would not stand out in it": (
            gland_hu is not None and gland_hu < min_hu
        ),
    }
    hides_wall = fluid_hu is None or patch.ml(solid) > WALL_HIDDEN_FROM_FRACTION * patch.ml(lesion)
    measured = solid & core if (solid & core).any() else solid
    return Interior(
        core,
        solid,
        fluid_hu,
        0 if fluid_hu is None else max(len(split(core & ~solid, patch.grid, MIN_CORE_ML)), 1),
        tuple(nodules),
        wall,
        view.enhancement(measured).rise_hu if solid.any() else None,
        next((words for words, holds in doubts.items() if holds), ""),
        "too much of the cyst is dense to tell a wall" if hides_wall else "",
    )


def _noise_hu(patch: Patch, core: Array, gland_noise: float) -> float:
    """The lowest estimate, since septa and nodules inflate each one."""
    dense = patch.smooth > np.median(patch.smooth[core]) + 2.5 * gland_noise
    estimates = (
        noise_hu(patch.smooth, where, patch.spacing_mm[2])
        for where in (core, core & ~ndimage.binary_dilation(dense, np.ones((1, 5, 5))))
    )
    return min(filter(None, estimates), default=gland_noise)


def _fluid_hu(view: _View, core: Array) -> float | None:
    """The darkest value that is common. Over 35 HU it is fluid only if it proves not to enhance."""
    values, width = view.patch.smooth[core], max(2 * view.noise_hu, 8)
    mode = float(np.percentile(values, 10, method="nearest"))
    for _ in range(10):
        mode = float(values[np.abs(values - mode) <= width].mean())
    if mode < SOLID_HU:
        return mode
    such = core & (np.abs(view.patch.smooth - mode) <= width)
    return mode if view.enhancement(such).enhances is False else None


def _segmentation_error(view: _View, lesion: Array, dense: Array, fluid_hu: float) -> Array:
    """Dense voxels near the border that do not bulge into the fluid: gland, or a vessel."""
    patch = view.patch
    brightest = ndimage.maximum_filter(
        patch.smooth, 2 * np.round(2 / patch.spacing_mm).astype(int) + 1
    )
    fringe = patch.smooth < (brightest + fluid_hu) / 2
    doubted = dense & (fringe | patch.within(~lesion, SEGMENTATION_ERROR_MM))
    if not doubted.any():
        return np.asarray(doubted)
    fluid = lesion & (np.abs(patch.smooth - fluid_hu) < max(MIN_CONTRAST_HU, 2 * view.noise_hu))
    # The edge between fat and tissue passes through the value of fluid, in a thin sheet.
    if (fat := patch.smooth < FAT_HU).any():
        fluid &= ndimage.distance_transform_edt(~fat, patch.spacing_mm) > FAT_EDGE_MM
    fluid = ndimage.binary_opening(fluid, np.ones((1, 3, 3)))
    surface = np.argwhere(fluid & ~ndimage.binary_erosion(fluid))
    if len(surface) < 8:
        return np.asarray(doubted)
    # In these units, 1 is a millimetre, or most of a slice if that is more.
    scale = patch.spacing_mm / np.maximum(0.8 * patch.spacing_mm, 1.0)
    faces = ConvexHull(surface * scale, qhull_options="QJ").equations.astype(np.float32)
    points = (np.argwhere(doubted) * scale).astype(np.float32)
    beyond = [
        (some @ faces[:, :3].T + faces[:, 3]).max(axis=1) > -1
        for some in np.array_split(points, len(points) // 2000 + 1)
    ]
    doubted[doubted] = np.concatenate(beyond)
    return np.asarray(doubted)


def _dense_parts(view: _View, trusted: Array, dense: Array, fluid_hu: float) -> list[Array]:
    """Those that noise does not explain, each out to half its height above the fluid."""
    patch = view.patch
    wide = patch.blurred((patch.hu - fluid_hu) * trusted, WIDE_SMOOTHING_MM)
    # At the core's edge fewer voxels go into it, which lowers its noise too.
    filled = patch.blurred(trusted.astype(np.float32), WIDE_SMOOTHING_MM / np.sqrt(2))
    wide_clear = wide > view.wide_clear_hu * np.sqrt(filled)
    clear = trusted & dense & ((patch.smooth - fluid_hu > view.clear_hu) | wide_clear)
    parts = np.zeros_like(trusted)
    for component in split(trusted & dense, patch.grid, MIN_PART_ML, clear):
        parts |= component & (
            patch.smooth >= (np.median(patch.smooth[component & clear]) + fluid_hu) / 2
        )
    return split(parts, patch.grid, MIN_PART_ML, clear)


def _edge_hu(patch: Patch, part: Array, fluid_hu: float) -> float:
    return max(SOLID_HU, (float(np.percentile(patch.smooth[part], 75)) + fluid_hu) / 2)


@dataclass(frozen=True)
class _Rim:
    patch: Patch
    core: Array
    lesion: Array

    @cached_property
    def _core_under(self) -> tuple[Array, ...]:
        return tuple(
            ndimage.distance_transform_edt(
                ~self.core, self.patch.spacing_mm, return_distances=False, return_indices=True
            )
        )

    @cached_property
    def _darkened_by_fat(self) -> Array:
        return np.asarray(self.lesion & self.patch.within(self.patch.smooth < FAT_HU, 1))

    def with_base(self, part: Array, fluid_hu: float) -> Array:
        """A part out to the cyst's border. A voxel of the rim goes with the core under it."""
        patch = self.patch
        dense = self.lesion & (patch.smooth >= _edge_hu(patch, part, fluid_hu))
        reach_mm = min(SEGMENTATION_ERROR_MM, 5 * patch.ml(part) ** (1 / 3))
        grown = part | (self.core & dense & patch.within(part, reach_mm))
        return np.asarray(grown | (grown[self._core_under] & (dense | self._darkened_by_fat)))


def _nodule_mm(patch: Patch, whole: Array, part: Array, fluid_hu: float) -> float:
    """The size of a nodule. 0 for a septum: it is thin, or faint if it lies in a thick slice."""
    peak = np.percentile(patch.smooth[part], 90)
    if peak - fluid_hu < NODULE_CONTRAST_HU and patch.ml(whole) < FAINT_NODULE_ML:
        return 0.0
    # The values place its edge between the pixels.
    edge_hu = _edge_hu(patch, part, fluid_hu)
    fraction = 0.5 + (patch.smooth - edge_hu) / max(2 * (edge_hu - fluid_hu), 1)
    levels = whole.any(axis=(1, 2))
    fraction = np.where(
        whole[levels], fraction[levels].clip(0.6, 1), fraction[levels].clip(0, 0.49)
    )
    size_mm = inscribed_mm(fraction, patch.grid)
    if not MIN_NODULE_MM <= size_mm < MAX_SHEET_MM:
        return size_mm if size_mm >= MIN_NODULE_MM else 0.0
    # A septum that lies along the slices is wide in them, but no ball fits in it.
    stout = whole & (patch.smooth >= (peak + fluid_hu) / 2)
    thickness_mm = min(calibre_mm(stout, patch.grid) or 0, size_mm)
    length_mm = slice_axes(Mask.of(part, patch.grid)).long.length_mm
    is_septum = thickness_mm < SEPTUM_MM and length_mm > SEPTUM_ELONGATION * thickness_mm
    return 0.0 if is_septum else size_mm


def _brighter_within(view: _View, part: Array, usual_hu: float) -> list[Array]:
    """What may be a nodule within a larger clot, or within dense fluid."""
    smooth = view.patch.smooth
    if not (clear := part & (smooth > usual_hu + view.clear_hu)).any():
        return []
    bright = part & (smooth >= (usual_hu + np.median(smooth[clear])) / 2)
    return split(bright, view.patch.grid, MIN_PART_ML, clear)
