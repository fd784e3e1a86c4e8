"""Plots one episode of each player over time."""

import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import matplotlib as mpl
import numpy as np
from matplotlib.figure import Figure
from matplotlib.lines import Line2D

from tenon.comparison.lineup import Seated
from tenon.datasets.demonstrations import columns
from tenon.datasets.demonstrations.episode import Episode
from tenon.errors import TenonError, one_line, warn
from tenon.spaces.interface import Interface
from tenon.storage.figures import STYLE, save
from tenon.studies.drawing import MAX_PANELS

Series = dict[str, np.ndarray]
"""The values to plot by panel title, each of shape `[step]` or `[step, line]`."""

_LARGEST_LEAF = 64
_MOST_TOTALS = 6


def series_of(
    seated: Seated, number: int, name: Any, tracking: Interface | None, **options: Any
) -> Series:
    """Returns the series to plot for episode `number` of those that `evaluate` plays.

    `tracking` is the interface of a player that has setpoints, whose errors are drawn for all.
    """
    agent, seating = seated.agent, seated.agent._run.seating
    name = seating.name_for(name)
    recorded = agent.record(number + 1, **seated.options, **options, name=name)._episodes
    if number >= len(recorded):
        raise TenonError(f"{name} made no move in that episode. Choose another --episode.")
    episode = recorded[number]
    interface = seating.seat_of[name].interface
    named = {leaf.name: leaf.columns for leaf in interface.observations.leaves}
    series = {
        **dict(_elements(episode.observations, "observation", named)),
        **dict(_elements(episode.actions, "action", {})),
        **dict(_errors(episode, tracking) if tracking else ()),
        "reward": np.asarray(episode.rewards),
    }
    if hasattr(seating.seat_of[name], "policy") and "opponents" not in seated.options:
        agent.reset()
        agent._predictor.warned.add("unfamiliar")
        values = []
        for step in range(len(episode)):
            seen = columns.cut(episode.observations, step)
            mask = None if episode.masks is None else columns.cut(episode.masks, step)
            values.append(agent.inspect(seen, mask=mask, name=name).get("value", np.nan))
            agent.act(seen, mask=mask, name=name)
        series |= {} if np.isnan(values).all() else {"value": np.array(values)}
    return series


def tracking_of(seated: Seated, name: Any) -> Interface | None:
    """Returns the player's interface if it has setpoints."""
    seating = seated.agent._run.seating
    interface = seating.seat_of[seating.name_for(name)].interface
    return interface if interface.control.setpoints else None


def totals_of(seated: Seated, number: int, name: Any, **options: Any) -> dict[str, float]:
    """Returns that episode's totals, such as those of `info` and `action_change`."""
    result = seated.agent.evaluate(number + 1, **seated.options, **options)
    own = result.by_agent.get(seated.agent._run.seating.name_for(name), result)
    return {key: each[number] for key, each in own.totals.items()}


def _errors(episode: Episode, interface: Interface) -> Iterator[tuple[str, np.ndarray]]:
    """Yields a panel for each reading that has a setpoint."""
    if interface.signals is not None:
        steps = columns.steps(episode.observations)
        readings = interface.readings(interface.actor_inputs.read_list(list(steps)))
        for ours, theirs in interface.signals.pairs:
            title = f"error of {interface.readings.names[ours].removeprefix('observation')}"
            yield title, readings[:, ours] - readings[:, theirs]


def _elements(
    tree: columns.Columns, root: str, names: Mapping[str, Any]
) -> Iterator[tuple[str, np.ndarray]]:
    """Yields each panel's title and values.

    A vector gets one panel per element if it is the only leaf or has named columns. Otherwise it is
    usually a single quantity, so it gets one panel.
    """
    leaves = list(columns.leaves(tree, root))
    for title, values in leaves:
        if values.dtype.kind not in "biuf" or values[0].size > _LARGEST_LEAF:
            warn(f"{title} isn't drawn, since it is no short list of numbers.")
        elif values[0].size > 1 and (len(leaves) == 1 or names.get(title)):
            for n, element in enumerate(values.reshape(len(values), -1).T):
                yield names[title][n] if names.get(title) else f"{title}[{n}]", element
        else:
            yield title, values.reshape(len(values), -1)


def draw(
    players: Mapping[str, Series], totals: Mapping[str, Mapping[str, float]], title: str, out: Path
) -> None:
    panels = sorted({x: None for each in players.values() for x in each}, key=_order)
    if len(panels) > MAX_PANELS:
        warn(f"Only the last {MAX_PANELS} of {len(panels)} panels are drawn.")
        panels = panels[-MAX_PANELS:]
    across = min(math.ceil(math.sqrt(len(panels) / 2)), 4)
    down = math.ceil(len(panels) / across)
    lines = min(max(map(len, totals.values())), _MOST_TOTALS) * math.ceil(len(players) / across)
    with mpl.rc_context(STYLE):
        figure = Figure((5 * across, 1.7 * down + 0.8 + 0.2 * lines), dpi=130, layout="constrained")
        for index, panel in enumerate(panels, 1):
            axes = figure.add_subplot(down, across, index, sharex=next(iter(figure.axes), None))
            for n, series in enumerate(players.values()):
                if panel in series:
                    style: Any = {"drawstyle": "steps-post", "linewidth": 1, "alpha": 0.85}
                    axes.plot(series[panel].astype(float), color=f"C{n % 10}", **style)
            axes.set(title=one_line(panel), xlabel="step" if index > len(panels) - across else "")
        handles = [Line2D([], [], color=f"C{n % 10}") for n in range(len(players))]
        labels = [
            one_line(f"{name}, return {x['reward'].sum():.5g}")
            + "".join(
                f"\n{one_line(key)} {y:.4g}" for key, y in [*totals[name].items()][-_MOST_TOTALS:]
            )
            for name, x in players.items()
        ]
        figure.legend(handles, labels, loc="outside lower center", ncols=across, frameon=False)
        figure.suptitle(title)
        save(figure, out)


def _order(panel: str) -> int:
    return {"reward": 1, "value": 2}.get(panel, 0)
