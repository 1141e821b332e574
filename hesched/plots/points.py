"""What a chart's points stand for, so that a page which shows the chart can lead from a point to its case."""

import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.transforms import Transform


class ChartPoint(NamedTuple):
    x: float
    y: float
    text: str
    subjects: Sequence[Hashable]
    """In the terms of the chart's data: a row's position, or pairs of a problem and a scheduler."""


class ChartPoints(Artist):
    """The points of one series. They belong to the axes and move with them, but nothing is drawn for them."""

    def __init__(self, ax: Axes, series: str, transform: Transform | None = None) -> None:
        super().__init__()
        self.series = series
        self._points: list[ChartPoint] = []
        self.set_in_layout(False)
        self.set_transform(transform or ax.transData)
        ax.add_artist(self)

    def add(self, x: float, y: float, text: str, subjects: Sequence[Hashable] = ()) -> None:
        if math.isfinite(y):
            self._points.append(ChartPoint(x, y, text, subjects))

    def in_figure(self) -> Iterator[ChartPoint]:
        """Once the figure is laid out: with their places as shares of its width and height, from the top left."""
        assert self.figure
        places = np.array([point[:2] for point in self._points], float).reshape(-1, 2)
        shares = (self.get_transform() + self.figure.transSubfigure.inverted()).transform(places)
        for (x, y), point in zip(shares.tolist(), self._points, strict=True):
            yield ChartPoint(round(x, 4), round(1 - y, 4), point.text, point.subjects)
