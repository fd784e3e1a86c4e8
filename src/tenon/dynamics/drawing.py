"""Draws a model's report: a row of panels for each reading, with its errors and step responses."""

from pathlib import Path

import matplotlib as mpl
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tenon.dynamics.measures import Errors, Response
from tenon.dynamics.report import Report
from tenon.errors import one_line, warn
from tenon.storage.figures import STYLE
from tenon.storage.files import replacing

_MOST_READINGS, _MOST_ACTIONS = 12, 8


def draw(report: Report, names: list[str], out: Path) -> None:
    if len(names) > _MOST_READINGS or len(report.responses) > _MOST_ACTIONS:
        warn(f"Only the first {_MOST_READINGS} readings and {_MOST_ACTIONS} actions are drawn.")
    names, responses = list(map(one_line, names[:_MOST_READINGS])), report.responses[:_MOST_ACTIONS]
    with mpl.rc_context(STYLE | {"axes.titlesize": 10}):
        size = 4.4 * (1 + len(responses)), 2.5 * len(names) + 0.5
        figure = Figure(size, dpi=130, layout="constrained")
        grid = figure.subplots(len(names), 1 + len(responses), squeeze=False, sharex="col")
        for reading, (name, (first, *others)) in enumerate(zip(names, grid, strict=True)):
            _draw_errors(first, report.errors, reading, name)
            for axes, response in zip(others, responses, strict=True):
                _draw_response(axes, response, reading, name)
        grid[0, 0].legend(frameon=False, fontsize=9)
        grid[-1, 0].set_xlabel("steps ahead")
        for axes in grid[-1, 1:]:
            axes.set_xlabel("steps after a unit step (one line for each member)")
        with replacing(out) as partial:
            figure.savefig(partial, format=out.suffix[1:].lower())


def _draw_errors(axes: Axes, errors: Errors, reading: int, name: str) -> None:
    styles = {"the model": "C0-", "a linear model": "C1--", "no change": "C7:"}
    for (label, style), own in zip(styles.items(), errors, strict=True):
        axes.plot(np.arange(1, len(own) + 1), own[:, reading], style, label=label)
    axes.set(title=f"{name}\nheld-out error", ylim=(0, None))


def _draw_response(axes: Axes, response: Response, reading: int, name: str) -> None:
    curves, own = np.pad(response.curves[..., reading], [(0, 0), (1, 0)]), response.figures(reading)
    colour = "C0" if own.is_clear else "C7"
    axes.plot(curves.T, color=colour, linewidth=0.6, alpha=0.4)
    axes.plot(curves.mean(0), color=colour, linewidth=2)
    axes.axhline(0, color="black", linewidth=0.6)
    figures = f"gain {own.gain:+.3g} ± {own.spread:.2g}, dead time {own.dead_time}"
    axes.set_title(f"{one_line(response.label)} → {name}\n{figures if own.is_clear else 'unclear'}")
