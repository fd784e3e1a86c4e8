"""Draws learning curves as an image, with a panel for each metric."""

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
from tenon.storage.figures import STYLE
from tenon.storage.files import replacing
from tenon.studies.curves import Curve, Group

MAX_PANELS = 64

_DASHES = ("-", "--", "-.", ":")


def draw(
    groups: Sequence[Group],
    metrics: Sequence[str],
    by_time: bool,
    points: int,
    references: Mapping[str, float],
    out: Path,
) -> None:
    if not 0 < len(metrics) <= MAX_PANELS:
        raise TenonError(
            f"There are {len(metrics)} metrics, and an image takes 1 to {MAX_PANELS}. Choose some "
            "with --metrics."
        )
    columns = min(math.ceil(math.sqrt(len(metrics))), 4)
    rows, (width, height) = math.ceil(len(metrics) / columns), (7, 4) if columns == 1 else (4, 2.6)
    labels = list(map(one_line, [*(group.label for group in groups), *references]))
    abreast = max(int(10 * width * columns / (max(map(len, labels)) + 8)), 1)
    looks: list[Any] = [
        *({"color": f"C{n % 10}", "linestyle": _DASHES[n // 10 % 4]} for n in range(len(groups))),
        *({"color": "0.3", "linestyle": _DASHES[1 + n % 3]} for n in range(len(references))),
    ]
    with mpl.rc_context(STYLE):
        size = width * columns, height * rows + 0.25 * math.ceil(len(labels) / abreast)
        figure = Figure(size, dpi=130, layout="constrained")
        for index, metric in enumerate(metrics, 1):
            curves = [x.curve(metric, "seconds" if by_time else "steps", points) for x in groups]
            _panel(figure.add_subplot(rows, columns, index), curves, looks, metric, by_time)
        for level, look in zip(references.values(), looks[len(groups) :], strict=True):
            figure.axes[0].axhline(level, linewidth=1, **look)
        handles = [Line2D([], [], **look) for look in looks]
        figure.legend(handles, labels, loc="outside lower center", ncols=abreast, frameon=False)
        with replacing(out) as partial:
            figure.savefig(partial, format=out.suffix[1:].lower())


def _panel(
    axes: Axes, curves: Sequence[Curve | None], looks: Any, metric: str, by_time: bool
) -> None:
    for curve, look in zip(curves, looks, strict=False):
        if curve is None:
            continue
        x = curve.x / 60 if by_time else curve.x
        axes.plot(x, curve.middle, marker="o" if len(x) == 1 else None, **look)
        if curve.interval is not None:
            axes.fill_between(x, *curve.interval, color=look["color"], alpha=0.2, linewidth=0)
    axes.set(title=one_line(metric), xlabel="minutes" if by_time else "steps", xlim=(0, None))
    if not by_time:
        axes.xaxis.set_major_formatter(EngFormatter(sep=""))
        axes.locator_params("x", nbins=6)
