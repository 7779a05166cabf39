"""All that is needed to run a network, as data. Importing this does not import torch."""

from __future__ import annotations

from math import prod
from typing import Annotated, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

MAX_TILE_VOXELS = 2**25  # twice the largest that nnU-Net's residual presets plan

Count = Annotated[int, Field(ge=1, le=32)]
Triple = tuple[Count, Count, Count]
Side = Annotated[int, Field(ge=1)]
Spacing = Annotated[float, Field(ge=0.1, le=100)]
Order = Annotated[int, Field(ge=0, le=3)]
OperatingPoint = Literal["sensitive", "balanced", "specific"]
Evidence = Literal["bias", "confidence", "cystic", "size", "darkness", "obstruction"]


class _Frozen(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Mamba(_Frozen):
    """The bottleneck of a Mamba U-Net, whose stages all halve by pooling."""

    inner: int = Field(ge=4, le=4096, multiple_of=4)  # channels of its deformable part and its scan
    states: Count


class UNetShape(_Frozen):
    """One entry per stage. A 2D network is a 3D one whose kernels are one slice deep."""

    widths: tuple[Annotated[int, Field(ge=1, le=4096)], ...] = Field(min_length=2, max_length=12)
    kernels: tuple[Triple, ...]
    strides: tuple[Triple, ...]
    encoder_convs: tuple[Count, ...]  # in a residual encoder, blocks of two
    decoder_convs: tuple[Count, ...]  # from the bottom up; the lowest stage has none
    residual: bool = False
    norm: Literal["batch", "instance"] = "batch"
    norm_eps: float = Field(default=1e-5, gt=0)
    leak: float = 0.01
    mamba: Mamba | None = None

    @staticmethod
    def plain(widths: tuple[int, ...], encoder_convs: tuple[int, ...]) -> UNetShape:
        """The networks trained here. With batch norm, the rest of a tile does not matter."""
        halvings = len(widths) - 1
        return UNetShape(
            widths=widths,
            kernels=((3, 3, 3),) * len(widths),
            strides=((1, 1, 1), *((2, 2, 2),) * halvings),
            encoder_convs=encoder_convs,
            decoder_convs=(1,) * halvings,
        )

    @model_validator(mode="after")
    def _stages_agree(self) -> Self:
        counts = {*map(len, (self.widths, self.kernels, self.strides, self.encoder_convs))}
        if counts != {len(self.decoder_convs) + 1}:
            raise ValueError("the network's lists disagree on its number of stages")
        if self.strides[0] != (1, 1, 1) or any(n % 2 == 0 for k in self.kernels for n in k):
            raise ValueError("the first stride must be 1, and all kernel sizes odd")
        return self

    @property
    def multiples(self) -> tuple[int, ...]:
        """The sides of an input must be multiples of these."""
        return tuple(prod(steps) for steps in zip(*self.strides, strict=True))


class Window(_Frozen):
    """Hounsfield units: clipped, then shifted and scaled by fixed amounts."""

    low: float
    high: float
    mean: float
    sd: float = Field(gt=0)

    @staticmethod
    def between(low: float, high: float) -> Window:
        return Window(low=low, high=high, mean=(low + high) / 2, sd=(high - low) / 4)


class Spline(_Frozen):
    """The order of interpolation. Thick slices get their own order across them."""

    order: Order
    thick_order: Order = 0
    thick_ratio: float | None = 3.0  # slices are thick beyond this ratio of spacings; None: never


class Resizing(_Frozen):
    """nnU-Net's way onto a network's voxels: the scan's own array, resized."""

    axes: str = Field(pattern="^[LRAPSI]{3}$")  # towards where each axis of the network runs
    image: Spline
    labels: Spline
    logits: Spline


class Detection(_Frozen):
    """How a network that finds lesions is used."""

    margin_mm: float = Field(default=15, ge=0, le=500)  # it is shown this much around the gland
    outline_at: float = Field(default=0.5, gt=0, lt=1)  # the probability at a lesion's edge
    weight: float = Field(default=1, gt=0)  # of its probabilities, beside another model's
    # A logistic regression on a candidate's evidence, fitted for the role `pdac` beside the role
    # `lesions`. Without one, a candidate's score is its confidence.
    score: dict[Evidence, float] = {}
    least_confidence: float = Field(default=0.5, ge=0, le=1)  # the balanced threshold of that score
    thresholds: dict[OperatingPoint, Annotated[float, Field(ge=0, le=1)]] = {}  # the other ones

    def threshold(self, point: OperatingPoint) -> float:
        return self.thresholds.get(point, self.least_confidence)


class Plan(_Frozen):
    """Sizes are along the network's axes: z, y and x in patient space, unless `resizing` says."""

    classes: tuple[str, ...] = Field(min_length=1, max_length=1000)  # one for each output
    structures: dict[str, tuple[int, ...]]  # the label values of what the node knows by name
    # Outputs that may overlap: each paints this label over the earlier ones where it is positive.
    region_labels: tuple[Annotated[int, Field(ge=1, le=1000)], ...] | None = None
    spacing_mm: tuple[Spacing | None, Spacing | None, Spacing | None]  # None: the scan's own
    intensity: Window | Literal["z-score", "z-score within the body", "0 to 1", "unchanged"]
    resizing: Resizing | None = None  # None: smoothed, on a grid along the patient's axes
    # That grid lies on one lattice in patient space. If not, it is centred on the region.
    on_lattice: bool = False
    tile: tuple[Side, Side, Side]
    tile_overlap: float = Field(ge=0, le=0.9)
    keeps_to_tiles: bool = True  # with `resizing`: as nnU-Net does, even where it need not
    mirror_axes: tuple[Literal[0, 1, 2], ...] = Field(default=(), max_length=3)
    network: UNetShape
    folds: tuple[str, ...] = Field(default=("",), min_length=1, max_length=32)
    previous_stage: Plan | None = None  # its labels are further input channels
    detection: Detection = Detection()

    @model_validator(mode="after")
    def _can_run(self) -> Self:
        if prod(self.tile) > MAX_TILE_VOXELS:
            raise ValueError(f"a tile of {self.tile} has over {MAX_TILE_VOXELS:,} voxels")
        if any(side % n for side, n in zip(self.tile, self.network.multiples, strict=True)):
            raise ValueError(f"a tile of {self.tile} cannot be halved as the network's strides ask")
        if self.region_labels and len(self.region_labels) != len(self.classes):
            raise ValueError("there must be one label in the regions' order for each region")
        if not self.resizing and (
            None in self.spacing_mm or not isinstance(self.intensity, Window)
        ):
            raise ValueError("a grid along the patient's axes needs three spacings and a window")
        return self

    @property
    def takes_any_size(self) -> bool:
        """What instance norm gives depends on the size of the tile."""
        return self.network.norm == "batch" and not (self.resizing and self.keeps_to_tiles)

    @property
    def may_go_untiled(self) -> bool:
        """Other models were scored and validated in their tiles."""
        return self.takes_any_size and (self.on_lattice or not self.keeps_to_tiles)

    @property
    def labels(self) -> tuple[int, ...]:
        """The values that the network can give a voxel, besides 0."""
        return tuple(sorted(set(self.region_labels or range(1, len(self.classes)))))

    @property
    def fixed_spacing_mm(self) -> tuple[float, float, float]:
        z, y, x = self.spacing_mm
        assert z and y and x, "only without `resizing` is the spacing sure to be fixed"
        return z, y, x

    @property
    def inputs(self) -> int:
        return 1 + (len(self.previous_stage.labels) if self.previous_stage else 0)

    def labels_of(self, *structures: str) -> tuple[int, ...]:
        return tuple(sorted({n for name in structures for n in self.structures.get(name, ())}))
