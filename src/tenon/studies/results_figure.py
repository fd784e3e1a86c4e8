"""Draws `Results`: the IQM, the probability of improvement and the performance profile."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Any

import matplotlib as mpl
from matplotlib.axes import Axes
from matplotlib.figure import Figure

from tenon.errors import one_line
from tenon.storage.figures import STYLE, looks_for, save
from tenon.studies.statistics import Estimate

if TYPE_CHECKING:
    from tenon.studies.results import Results


def draw(results: "Results", out: Path) -> None:
    methods, looks = results.methods, looks_for(results.methods)
    first, *others = methods
    with mpl.rc_context(STYLE):
        figure = Figure(
            (3.4 * (2 + bool(others)), max(2.7, 0.3 * len(methods) + 1)), 150, layout="constrained"
        )
        of_iqm, *of_pairs, of_profiles = figure.subplots(1, 2 + bool(others))
        _intervals(of_iqm, {x: results.aggregates[x]["IQM"] for x in methods}, looks)
        of_iqm.set(title="Interquartile mean", xlabel="normalized evaluation return")
        for axes in of_pairs:
            _intervals(axes, {x: results.improvements[x, first] for x in others}, looks)
            axes.axvline(0.5, color="0.3", linewidth=1, linestyle="--")
            axes.set(title="Probability of improvement", xlim=(-0.02, 1.02))
            axes.set_xlabel(f"probability of beating {one_line(first)}")
        for method, (shares, low, high) in results.profiles.items():
            of_profiles.plot(results.thresholds, shares, **looks[method])
            colour = looks[method]["color"]
            of_profiles.fill_between(results.thresholds, low, high, color=colour, alpha=0.15, lw=0)
        of_profiles.set(title="Performance profile", ylim=(-0.02, 1.02))
        of_profiles.set(xlabel="normalized evaluation return τ", ylabel="share of runs above τ")
        lines, labels = of_profiles.lines, list(map(one_line, methods))
        figure.legend(
            lines, labels, loc="outside lower center", ncols=min(len(methods), 4), frameon=False
        )
        save(figure, out)


def _intervals(axes: Axes, estimates: Mapping[str, Estimate], looks: Mapping[str, Any]) -> None:
    for row, (method, (value, low, high)) in enumerate(estimates.items()):
        axes.barh(row, high - low, 0.5, low, color=looks[method]["color"], alpha=0.75)
        axes.vlines(value, row - 0.3, row + 0.3, color="black", linewidth=1.5)
    axes.set_yticks(range(len(estimates)), list(map(one_line, estimates)))
    margin = 0.6 if len(estimates) > 1 else 1.1
    axes.set_ylim(len(estimates) - 1 + margin, -margin)
    axes.use_sticky_edges = False
    axes.margins(x=0.08)
    axes.grid(axis="y", visible=False)
