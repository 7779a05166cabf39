"""The two networks of the gland model, in each size, and how they are trained."""

from dataclasses import dataclass

from pipelines.inference.plan import Plan, UNetShape, Window

CLASSES = ("other", "gland", "vein", "artery")
WINDOW = Window.between(-120.0, 200.0)


@dataclass(frozen=True)
class Stage:
    plan: Plan
    steps: int
    # Patches come in several shapes, so that the network cannot rely on where a tile ends.
    batches: tuple[tuple[int, tuple[int, int, int]], ...]
    whole_scan_share: float


def _plan(
    spacing_mm: tuple[float, float, float],
    widths: tuple[int, ...],
    encoder_convs: tuple[int, ...],
    tile: tuple[int, int, int],
    overlap: float,
) -> Plan:
    return Plan(
        classes=CLASSES,
        structures={"pancreas": (1,), "veins": (2,), "arteries": (3,)},
        spacing_mm=spacing_mm,
        intensity=WINDOW,
        tile=tile,
        tile_overlap=overlap,
        network=UNetShape.plain(widths, encoder_convs),
    )


SIZES = {
    "cpu": {
        "outliner": Stage(
            _plan((2.0, 1.5, 1.5), (16, 32, 64, 128), (2, 2, 3, 3), (48, 56, 80), 0.5),
            steps=11000,
            batches=((3, (40, 48, 64)), (2, (48, 56, 72)), (4, (32, 48, 56))),
            whole_scan_share=0.2,
        ),
        "locator": Stage(
            _plan((3.0, 3.0, 3.0), (16, 32, 64, 96), (1, 2, 2, 2), (64, 96, 96), 0.2),
            steps=3000,
            batches=((4, (32, 32, 48)), (3, (40, 40, 48))),
            whole_scan_share=0.5,
        ),
    },
    "paper": {
        "outliner": Stage(
            _plan((1.5, 1.0, 1.0), (32, 64, 128, 256, 320), (2, 2, 3, 3, 3), (80, 96, 128), 0.5),
            steps=60000,
            batches=((3, (64, 80, 96)), (2, (80, 96, 128))),
            whole_scan_share=0.2,
        ),
        "locator": Stage(
            _plan((3.0, 3.0, 3.0), (32, 64, 128, 256), (2, 2, 3, 3), (64, 96, 96), 0.25),
            steps=20000,
            batches=((4, (48, 48, 64)), (2, (64, 80, 80))),
            whole_scan_share=0.5,
        ),
    },
}
