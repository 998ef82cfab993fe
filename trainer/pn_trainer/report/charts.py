"""The geometry of the report's charts, in percentages of their boxes.

The templates draw them with the page's own text, which then stays legible at any width.
"""

from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.ticker import MaxNLocator

from pn_core.arrays import Floats


class ChartBar(NamedTuple):
    label: str
    value: float
    width: float


class Axis(NamedTuple):
    title: str
    low: float
    high: float
    ticks: list[tuple[float, str]]
    """Each one's place and label."""

    def place(self, value: float) -> float:
        return round(100 * (value - self.low) / (self.high - self.low), 2)


class Plot(NamedTuple):
    x: Axis
    y: Axis
    points: Mapping[str, Sequence[tuple[float, float]]]
    """By the style to draw them in."""


class HeatMap(NamedTuple):
    title: str
    x: Axis
    y: Axis
    shades: list[list[float]]
    """From 0 to 1, from the top row down."""


def bars(values: Mapping[str, float]) -> list[ChartBar]:
    longest = max(values.values()) or 1
    return [
        ChartBar(label, value, round(100 * value / longest, 2)) for label, value in values.items()
    ]


def _plain(value: float) -> str:
    return f"{value:,.9f}".rstrip("0").rstrip(".")


def axis(
    title: str,
    low: float,
    high: float,
    label: Callable[[float], str] = _plain,
    *,
    rounded: bool = True,
) -> Axis:
    """With a few round ticks. `rounded` widens it so that it starts and ends on one."""
    high = high if high > low else low + 1
    ticks = MaxNLocator(4, steps=[1, 2, 5, 10]).tick_values(low, high)
    bare = Axis(title, *((ticks[0], ticks[-1]) if rounded else (low, high)), [])
    placed = [(bare.place(tick), label(tick)) for tick in ticks]
    return bare._replace(ticks=[each for each in placed if 0 <= each[0] <= 100])


def heat_map(title: str, x: Axis, y: Axis, values: Floats, darkest: float) -> HeatMap:
    """`values` has a row for each step up `y`."""
    return HeatMap(title, x, y, np.round(values[::-1] / (darkest or 1), 2).tolist())
