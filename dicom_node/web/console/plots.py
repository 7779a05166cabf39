"""Small plots. This works out the geometry, and the `plot` macro in `plot.html` draws it as SVG.

Plot(title="Studies", unit="a day", labels=["1 Jan"], series={"received": [3]}, bars=True)
"""

import math
from collections.abc import Iterator
from typing import ClassVar, NamedTuple

from pydantic import BaseModel, Field


class Mark(NamedTuple):
    label: str
    value: float
    x: float
    y: float


class Plot(BaseModel):
    title: str
    unit: str
    labels: list[str]
    series: dict[str, list[float | None]] = Field(description="Null where there is no value.")
    bars: bool = Field(default=False, exclude=True)
    # Of each label, in order, where they are not evenly spaced. Each mark then shows its value.
    days: list[int] = Field(default=[], exclude=True)

    # The drawing area within a view box of 560 by 220.
    LEFT: ClassVar = 48
    RIGHT: ClassVar = 540
    TOP: ClassVar = 12
    BOTTOM: ClassVar = 192
    DATE_WIDTH: ClassVar = 110

    @property
    def is_empty(self) -> bool:
        return all(value is None for values in self.series.values() for value in values)

    @property
    def slot(self) -> float:
        return float(self.RIGHT - self.LEFT) / len(self.labels)

    def _scale(self) -> tuple[float, float, float]:
        """The lowest and highest tick, and a round step between ticks. Zero is always shown."""
        values = [0, *(v for values in self.series.values() for v in values if v is not None)]
        rough = max((max(values) - min(values)) / 5, 1)
        power = 10 ** math.floor(math.log10(rough))
        step = next(n * power for n in (1, 2, 5, 10) if n * power >= rough)
        low, high = math.floor(min(values) / step) * step, math.ceil(max(values) / step) * step
        return low, max(high, low + step), step

    def y(self, value: float) -> float:
        low, high, _ = self._scale()
        return round(
            float(self.BOTTOM - (value - low) / (high - low) * (self.BOTTOM - self.TOP)), 1
        )

    def x(self, index: int) -> float:
        if self.days:
            fraction = (self.days[index] - self.days[0]) / max(self.days[-1] - self.days[0], 1)
            width = self.RIGHT - self.LEFT - self.DATE_WIDTH
            return round(float(self.LEFT + self.DATE_WIDTH / 2 + fraction * width), 1)
        return round(float(self.LEFT + (index + 0.5) * self.slot), 1)

    def y_ticks(self) -> list[float]:
        low, high, step = self._scale()
        return [low + n * step for n in range(round((high - low) / step) + 1)]

    def x_ticks(self) -> list[int]:
        """Up to six, ending at the newest."""
        ticks = [last := len(self.labels) - 1]
        if not self.days:
            return list(range(last, -1, -math.ceil(len(self.labels) / 6)))
        for index in reversed(range(last)):
            if self.x(ticks[-1]) - self.x(index) >= self.DATE_WIDTH:
                ticks.append(index)
        return ticks

    def marks(self, name: str) -> Iterator[Mark]:
        for index, value in enumerate(self.series[name]):
            if value is not None:
                yield Mark(self.labels[index], value, self.x(index), self.y(value))
