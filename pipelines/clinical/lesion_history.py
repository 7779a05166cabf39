"""What is kept of a lesion for later studies, and what comparing with earlier ones gives."""

from collections.abc import Mapping, Sequence
from datetime import date
from typing import NamedTuple

from pydantic import BaseModel, Field, computed_field

DAYS_IN_A_YEAR = 365.25
RATE_KEY, MARGIN_KEY = "growth_mm_per_year", "growth_margin_mm_per_year"


class Sighting(BaseModel):
    """All that a comparison needs of a lesion, since its images will not be kept."""

    offset_mm: tuple[float, float, float] | None  # from the gland's middle; None if that is unsure
    long_axis_mm: float
    # A stored sighting may hold a cyst's size at the edge of its fluid, beside its mask's size.
    fluid_mm: float | None = None
    is_sharp: bool = False  # of that edge; unused, but a key of stored results
    slice_step_mm: float
    may_be_cut: bool = False
    model: str = ""

    @property
    def size_mm(self) -> float:
        return self.fluid_mm or self.long_axis_mm


class EarlierLesion(NamedTuple):
    label: str
    sighting: Sighting
    read_mm: float | None = None  # its long axis, if readers corrected it
    exclusion_reason: str = ""  # why, by its readers' verdicts, it is not compared with


class Prior(NamedTuple):
    """An earlier study, as searched for one kind of lesion."""

    uid: str
    day: date | None
    lesions: Sequence[EarlierLesion]


class History(NamedTuple):
    day: date | None = None  # of the study under analysis
    priors: Mapping[str, Sequence[Prior]] = {}  # by the kind of lesion


class Growth(BaseModel):
    """One lesion against one earlier study. Without `margin_mm` there is no rate."""

    prior_study_uid: str
    prior_date: date | None = None
    days: int | None = None
    prior_label: str | None = None  # None unless a lesion there surely matches
    prior_size_mm: float | None = None
    size_mm: float | None = None
    margin_mm: float | None = None  # two scans of one cyst mostly differ by less
    # The earlier size is the readers', and only their size of this one is lacking for a rate.
    awaits_reading: bool = Field(default=False, exclude_if=lambda awaits: not awaits)
    remark: str = ""

    def _yearly(self, mm: float) -> float:
        assert self.days
        return round(mm * DAYS_IN_A_YEAR / self.days, 1) + 0.0  # never minus zero

    @computed_field  # type: ignore[prop-decorator]
    @property
    def mm_per_year(self) -> float | None:
        return None if self.margin_mm is None else self.apparent_mm_per_year

    @computed_field  # type: ignore[prop-decorator]
    @property
    def margin_mm_per_year(self) -> float | None:
        return None if self.margin_mm is None else self._yearly(self.margin_mm)

    @property
    def apparent_mm_per_year(self) -> float:
        """What the two sizes suggest, even where they are too unsure to give a rate."""
        if self.size_mm is None or self.prior_size_mm is None:
            return 0.0
        return self._yearly(self.size_mm - self.prior_size_mm)

    @property
    def has_grown(self) -> bool:
        """By more than the measurement's error."""
        return (self.mm_per_year or 0) > (self.margin_mm_per_year or 0)

    @property
    def source(self) -> str:
        """All that the report takes from the earlier study, alike before and after it is stored."""
        return f"{self.prior_date} {self.days} {self.prior_size_mm or 0:g} {self.remark}"

    def __str__(self) -> str:
        return self.in_words("+/-")

    def in_words(self, plus_minus: str) -> str:
        parts = []
        if self.mm_per_year is not None:
            margin = f"{plus_minus} {self.margin_mm_per_year:.1f}"
            parts.append(f"{self.mm_per_year:.1f} {margin} mm a year")
        if self.prior_size_mm is not None:
            then = f"{self.prior_size_mm:g} mm on {self.prior_date}"
            parts.append(f"from {then} to {self.size_mm:g} mm, {self.days} days later")
        return ", ".join(filter(None, [*parts, self.remark]))
