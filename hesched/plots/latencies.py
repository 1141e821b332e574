"""A stream's latencies, frame by frame."""

from collections.abc import Mapping

import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from hesched.plots.points import ChartPoints
from hesched.plots.style import GRID, add_legend, add_title, chart, figure_of, series_styles
from hesched.scheduling.model import Floats, Indices
from hesched.scheduling.model.frames import FrameTimes
from hesched.support.display import INK
from hesched.support.units import time_unit

_MOST_POINTS = 500


def plot_latencies(name: str, sides: Mapping[str, FrameTimes], is_in_seconds: bool, *, ax: Axes) -> Figure:
    """For each side, such as the predicted and the measured. A dropped frame is a cross above the chart."""
    source = next(iter(sides.values())).source
    highest = max(source.deadline or 0.0, *(times.latency["max"] for times in sides.values()))
    unit, scale = time_unit(highest) if is_in_seconds else ("the task graph's unit", 1.0)
    with chart(ax, None) as ax:
        entries: dict[str, Artist] = {}
        for number, ((side, times), style) in enumerate(
            zip(sides.items(), series_styles([*sides]).values(), strict=True)
        ):
            latency = (times.finish - times.release) * scale
            frames = _worst(latency)
            (entries[side],) = ax.plot(frames, latency[frames], lw=0.8, ms=2.5, **style)
            spots = ChartPoints(ax, side)
            for frame in frames.tolist():
                spots.add(frame, latency[frame], f"frame {frame}: {latency[frame]:.4g} ({unit})")
            if len(dropped := _worst(np.where(np.isnan(latency), 1.0, np.nan))):
                height, above = 0.97 - 0.05 * number, ax.get_xaxis_transform()
                (entries[f"dropped, {side}"],) = ax.plot(
                    dropped, np.full(len(dropped), height), "x", ms=4, color=style["color"], transform=above
                )
                spots = ChartPoints(ax, side, above)
                for frame in dropped.tolist():
                    spots.add(frame, height, f"frame {frame}: dropped")
        if source.deadline:
            entries["deadline"] = ax.axhline(source.deadline * scale, color=INK, lw=1, linestyle="dashed")
        ax.set(xlabel="frame", ylabel=f"latency ({unit})", ylim=(0, 1.2 * highest * scale or 1))
        ax.xaxis.set_major_locator(MaxNLocator("auto", integer=True))
        ax.grid(color=GRID, linewidth=0.6)
        add_title(
            ax,
            name if source.frames <= _MOST_POINTS else f"{name}\nThe worst frame in each of {_MOST_POINTS} stretches",
        )
        add_legend(ax, entries)
    return figure_of(ax)


def _worst(values: Floats) -> Indices:
    """The place of each stretch's greatest number, if it has any. Other thinning could hide a missed deadline."""
    stretches = np.array_split(np.arange(len(values)), min(len(values), _MOST_POINTS))
    return np.array([own[np.nanargmax(values[own])] for own in stretches if not np.isnan(values[own]).all()], np.int64)
