"""Draws learning curves as an image, with a panel for each task and metric."""

import math
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.lines import Line2D
from matplotlib.ticker import EngFormatter

from tenon.errors import TenonError, one_line
from tenon.storage.figures import DASHES, STYLE, looks_for, save
from tenon.studies.curves import Curve, Group

MAX_PANELS = 64

_MEANINGS = {"episode_return": "training return", "evaluation_return": "evaluation return"}


def draw(
    groups: Sequence[Group],
    metrics: Sequence[str],
    by_time: bool,
    points: int,
    references: Mapping[str, float],
    out: Path | None,
) -> Figure:
    tasks = list(dict.fromkeys(group.task for group in groups))
    if not 0 < len(panels := [(task, x) for x in metrics for task in tasks]) <= MAX_PANELS:
        raise TenonError(
            f"There would be {len(panels)} panels, and an image takes 1 to {MAX_PANELS}. Choose "
            "some with --metrics."
        )
    columns = len(tasks) if 1 < len(tasks) <= 4 else min(math.ceil(math.sqrt(len(panels))), 4)
    rows, (width, height) = math.ceil(len(panels) / columns), (7, 4) if columns == 1 else (3.6, 2.6)
    looks = looks_for([group.method for group in groups])
    lines: list[Any] = [
        {"color": "0.3", "linestyle": DASHES[1 + n % 3]} for n in range(len(references))
    ]
    labels = list(map(one_line, [*looks, *references]))
    abreast = max(int(10 * width * columns / (max(map(len, labels)) + 8)), 1)
    with mpl.rc_context(STYLE):
        size = width * columns, height * rows + 0.25 * math.ceil(len(labels) / abreast + 1)
        figure = Figure(size, dpi=130, layout="constrained")
        for index, (task, metric) in enumerate(panels, 1):
            axes = figure.add_subplot(rows, columns, index)
            for group in (group for group in groups if group.task == task):
                if curve := group.curve(metric, "seconds" if by_time else "steps", points):
                    curve = curve._replace(x=curve.x / 60) if by_time else curve
                    _plot(axes, curve, looks[group.method])
            meaning = _meaning(metric)
            axes.set(title=one_line(task if len(tasks) > 1 else metric), xlim=(0, None))
            axes.set_ylabel(one_line(meaning or metric * (len(tasks) > 1)))
            axes.set_xlabel("minutes" if by_time else "steps")
            if not by_time:
                axes.xaxis.set_major_formatter(EngFormatter(sep=""))
                axes.locator_params("x", nbins=5)
        for level, look in zip(references.values(), lines, strict=True):
            figure.axes[0].axhline(level, linewidth=1, **look)
        handles = [Line2D([], [], **look) for look in (*looks.values(), *lines)]
        place: dict[str, Any] = {"loc": "outside lower center", "ncols": abreast, "frameon": False}
        figure.legend(handles, labels, title=_caption(groups), **place)
        if out is not None:
            save(figure, out)
    return figure


def _meaning(metric: str) -> str:
    """Says whether a return is from training or from evaluation. It is "" for other metrics."""
    owner, _, kind = metric.rpartition("/")
    return f"{owner}: " * bool(owner) + _MEANINGS[kind] if kind in _MEANINGS else ""


def _caption(groups: Sequence[Group]) -> str:
    counts = [len(group.runs) for group in groups]
    seeds = str(min(counts)) + f" to {max(counts)}" * (max(counts) > min(counts))
    return f"IQM of {seeds} seeds, with its 95% interval" * (max(counts) > 1)


def _plot(axes: Axes, curve: Curve, look: Mapping[str, Any]) -> None:
    axes.plot(curve.x, curve.middle, marker="o" if len(curve.x) == 1 else None, **look)
    if curve.interval is not None:
        axes.fill_between(curve.x, *curve.interval, color=look["color"], alpha=0.2, linewidth=0)
