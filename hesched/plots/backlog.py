"""The tasks that are ready, and those that still wait, over the time of an online run."""

from collections.abc import Mapping

from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from hesched.plots.style import GRID, add_legend, add_title, chart, figure_of
from hesched.scheduling.analysis.backlog import Backlog
from hesched.scheduling.model import Plan
from hesched.support.display import PALETTE
from hesched.support.units import time_unit

_TICKS = (0, *(step * 10**power for power in range(7) for step in (1, 2, 5)))


def plot_backlog(plan: Plan, sides: Mapping[str, Backlog], *, ax: Axes) -> Figure:
    """The last side is solid, and one before it dotted. The scale lets a few ready tasks show beside thousands."""
    end, most = max(x.times[-1] for x in sides.values()), max(max(*x.waiting, *x.ready) for x in sides.values())
    unit, scale = time_unit(end) if plan.is_in_seconds else ("the task graph's unit", 1.0)
    with chart(ax, None) as ax:
        entries: dict[str, Artist] = {}
        for side, own in sides.items():
            dashes = "solid" if side == [*sides][-1] else "dotted"
            for name, counts, colour, width in (
                ("ready", own.ready, PALETTE[0], 1.6),
                ("waiting", own.waiting, PALETTE[5], 0.9),
            ):
                (entries[f"{name}, {side}"],) = ax.step(
                    own.times * scale, counts, where="post", color=colour, lw=width, linestyle=dashes
                )
        ax.set_yscale("symlog", linthresh=2, linscale=0.6)
        ticks = [tick for tick in _TICKS if tick <= max(most, 1)]
        ax.set_yticks(ticks, [f"{tick:,}" for tick in ticks])
        ax.set(xlim=(0, end * scale or 1), ylim=(-0.1, 1.2 * max(most, 1)), xlabel=f"time ({unit})", ylabel="tasks")
        ax.grid(color=GRID, linewidth=0.6)
        add_title(ax, f"{plan.origin.subject}, by {plan.scheduler}" if plan.origin else plan.scheduler)
        add_legend(ax, entries)
    return figure_of(ax)
