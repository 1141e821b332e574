"""A Matplotlib chart as a page holds it: an image, and the places of its points with where each one leads."""

from collections import defaultdict
from collections.abc import Callable, Hashable, Sequence
from typing import Any, NamedTuple

from hesched.plots.points import ChartPoints
from hesched.plots.style import image_address, new_figure
from hesched.support.errors import InputError

WIDTH_INCHES = 6.4
"""It fits A4 and Letter, so a chart is printed unscaled and its words keep their size."""

Lead = Callable[[Sequence[Hashable]], str | list[int] | None]
"""From a point's subjects to an address within the page, or to their numbers in the page's list of cases."""


class Chart(NamedTuple):
    caption: str
    address: str | None
    why_not: str = ""
    """The reason, where there was nothing to draw."""
    series: Sequence[tuple[str, list[Any]]] = ()
    """Each one's name and points, from left to right. A point is its two coordinates, its text and where it leads."""
    plan: str | None = None
    """The address of the Gantt chart, where the figure is of one plan."""


def drawn(
    caption: str, plot: Callable[..., object], height: float, lead: Lead | None = None, plan: str | None = None
) -> Chart:
    """``plot`` takes the axes as ``ax``. Without a ``lead``, every point leads to the ``plan``."""
    figure = new_figure((WIDTH_INCHES, height))
    ax = figure.subplots()
    try:
        plot(ax=ax)
    except InputError as error:
        return Chart(caption, None, str(error))
    address, series = image_address(figure), defaultdict(list)
    for own in ax.artists:
        if isinstance(own, ChartPoints):
            for x, y, text, subjects in own.in_figure():
                series[own.series].append((x, y, text, lead(subjects) if lead else plan))
    in_order = [(name, sorted(points, key=lambda point: point[:2])) for name, points in series.items()]
    return Chart(caption, address, series=in_order, plan=plan)
