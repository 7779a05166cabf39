"""A made-up upper abdomen, from tubes and ellipsoids. No patient is in it."""

import numpy as np
from scipy import ndimage
from scipy.interpolate import make_interp_spline

from pipelines.geometry.volume import Array, Grid

Point = tuple[float, float, float]
Knot = tuple[float, float, float, float]  # x, y, z and radius, in mm

PANCREAS: list[Knot] = [
    (-20, -22, -42, 9), (-27, -27, -28, 15), (-23, -36, -10, 13), (-7, -47, 2, 8.5),
    (16, -46, 8, 11), (42, -31, 12, 12), (64, -8, 18, 11), (84, 14, 24, 8),
]  # fmt: skip
# Two lobes in the head, each a centre and its radii.
CYST: list[tuple[Point, Point]] = [((-24, -41, -13), (7, 7, 8)), ((-28, -36, -15), (5, 5, 6))]
_BOWEL: list[list[Knot]] = [
    [(-25, -58, 22, 11), (-48, -38, 8, 11), (-53, -20, -20, 11), (-44, -12, -52, 10),
     (-10, -14, -64, 8), (28, -14, -52, 9), (44, -28, -34, 9)],
    [(44, -28, -34, 9), (72, -42, -44, 10), (92, -20, -60, 10), (62, -58, -74, 10),
     (24, -66, -62, 10)],
]  # fmt: skip
_VEINS: list[list[Knot]] = [
    [
        (-2, -44, -90, 4),
        (-5, -38, -45, 5.5),
        (-7, -33, -18, 6),
        (-10, -31, 2, 7),
        (-30, -22, 24, 6.5),
        (-62, -10, 44, 6),
    ],
    [
        (-9, -31, 1, 5),
        (14, -30, 5, 4.5),
        (35, -17, 9, 4),
        (55, 3, 14, 4),
        (78, 27, 22, 4),
        (100, 36, 30, 3.5),
    ],
]
_ARTERIES: list[list[Knot]] = [
    [(9, 8, -110, 9.5), (10, 8, 0, 10.5), (11, 14, 110, 11.5)],
    [(10, 2, 0, 4), (10, -17, -7, 3.6), (10, -28, -28, 3.3), (11, -36, -90, 2.5)],
    [(10, 2, 22, 4), (11, -22, 25, 3.3), (36, -22, 31, 2.7), (62, 4, 36, 2.5), (98, 30, 38, 2.3)],
    [(11, -22, 25, 2.7), (-12, -34, 25, 2.5), (-42, -30, 38, 2.2)],
]


class _Canvas:
    def __init__(self, grid: Grid, rng: np.random.Generator) -> None:
        self.grid, self._rng = grid, rng
        self.hu = np.full(grid.shape, -1000, np.float32)
        first = grid.slice_points(0).astype(np.float32)
        self.x, self.y = first[None, :1, :, 0], first[None, :, :1, 1]
        self.z = grid.origins[:, 2, None, None].astype(np.float32)
        self._rough = self.texture(5.0)

    def texture(self, size_mm: float) -> Array:
        noise = self._rng.standard_normal(self.grid.shape, dtype=np.float32)
        smooth = ndimage.gaussian_filter(noise, size_mm / np.array(self.grid.spacing_mm))
        return np.asarray(smooth / smooth.std())

    def scanned(self, hu: Array) -> Array:
        noisy = ndimage.gaussian_filter(hu, (0.4, 0.7, 0.7)) + 11 * self.texture(0.6)
        return np.asarray(noisy.round().astype(np.int16))

    def ellipsoid(self, centre: Point, radii: Point) -> Array:
        terms = zip((self.x, self.y, self.z), centre, radii, strict=True)
        return np.asarray(
            sum(((axis - c) / r) ** 2 for axis, c, r in terms) < 1 + 0.02 * self._rough
        )

    def tube(
        self, knots: list[Knot], thinner_mm: float = 0, bumps_mm: Array | None = None
    ) -> Array:
        spline = make_interp_spline(np.linspace(0, 1, len(knots)), knots, k=min(3, len(knots) - 1))
        inside = np.zeros(self.grid.shape, bool)
        for *centre, radius in spline(np.linspace(0, 1, 120)):
            z, y, x = box = self.grid.box_around(
                np.array(centre) - radius - 4, np.array(centre) + radius + 4
            )
            offsets = (self.x[:, :, x] - centre[0], self.y[:, y] - centre[1], self.z[z] - centre[2])
            reach = radius - thinner_mm + (0 if bumps_mm is None else bumps_mm[box])
            inside[box] |= np.sqrt(sum(offset**2 for offset in offsets)) < reach
        return inside


def abdomen(seed: int = 0) -> tuple[Array, Grid, Array]:
    """The portal phase in HU, its grid, and where the pancreas was drawn."""
    canvas, pancreas = _drawn(seed)
    return canvas.scanned(canvas.hu), canvas.grid, pancreas


def phases_with_cyst(seed: int = 0) -> dict[str, tuple[Array, Grid]]:
    canvas, _ = _drawn(seed)
    portal = canvas.hu
    for lobe in CYST:
        portal[canvas.ellipsoid(*lobe)] = 10
    arterial = portal.copy()
    for vessels, value in ((_VEINS, 105), (_ARTERIES, 320)):
        for vessel in vessels:
            arterial[canvas.tube(vessel)] = value
    unenhanced = np.interp(portal, (-1000, 20, 55, 175, 400, 500), (-1000, 20, 40, 48, 400, 500))
    phases: dict[str, Array] = {"unenhanced": unenhanced, "arterial": arterial, "portal": portal}
    return {name: (canvas.scanned(hu), canvas.grid) for name, hu in phases.items()}


def _drawn(seed: int) -> tuple[_Canvas, Array]:
    steps = np.diag([1.1, 1.2, 2.5])[::-1]
    grid = Grid.regular((80, 230, 330), np.array([-181.0, -132.0, -100.0]), steps)
    canvas = _Canvas(grid, np.random.default_rng(seed))
    hu, lobules = canvas.hu, canvas.texture(2.0)
    for radii, value in (((168, 122), -100), ((151, 106), 52), ((141, 97), -95)):  # skin, wall, fat
        hu[canvas.ellipsoid((0, 0, 0), (*radii, 1e4))] = value
    within = canvas.ellipsoid((0, 0, 0), (139, 95, 1e4))
    for side in (-1, 1):
        hu[canvas.ellipsoid((side * 30, 84, 0), (30, 20, 1e4))] = 55
        hu[canvas.ellipsoid((side * 34, 46, -100), (15, 16, 90))] = 55
        hu[canvas.ellipsoid((side * 70, 50, -32), (25, 28, 52))] = 175
        hu[canvas.ellipsoid((side * 62, 44, -32), (13, 11, 26))] = -40
    hu[
        within
        & (
            canvas.ellipsoid((-98, 0, 55), (62, 88, 85))
            | canvas.ellipsoid((-35, -55, 72), (80, 38, 40))
        )
    ] = 108
    hu[within & canvas.ellipsoid((114, 42, 45), (22, 42, 50))] = 118
    hu[canvas.ellipsoid((-68, -48, 2), (14, 22, 17))] = 10  # gallbladder
    for radius, value in ((20, 500), (18, 170)):
        hu[canvas.ellipsoid((0, 43, 0), (radius + 2, radius - 2, 1e4))] = value
    hu[canvas.ellipsoid((0, 43, 0), (22, 18, 1e4)) & (canvas.z % 34 < 7)] = 85  # discs
    hu[canvas.ellipsoid((0, 72, 0), (15, 12, 1e4))] = 400
    hu[canvas.ellipsoid((0, 69, 0), (9, 7, 1e4))] = 25
    stomach: list[Knot] = [
        (62, -8, 80, 27),
        (72, -50, 48, 24),
        (36, -74, 24, 17),
        (-25, -60, 22, 11),
    ]
    for loop in (stomach, *_BOWEL):
        hu[canvas.tube(loop)] = 78
    for loop in (stomach, *_BOWEL):
        hu[canvas.tube(loop, thinner_mm=4)] = 15
    hu[canvas.tube([(-26, 10, -110, 10), (-27, 8, 0, 11), (-30, 6, 110, 11)])] = 115  # vena cava
    pancreas = canvas.tube(PANCREAS, bumps_mm=0.8 * lobules)
    hu[pancreas] = 98 + 9 * lobules[pancreas]
    for vessels, value in ((_VEINS, 165), (_ARTERIES, 160)):
        for vessel in map(canvas.tube, vessels):
            hu[vessel] = value
            pancreas &= ~vessel
    return canvas, pancreas
