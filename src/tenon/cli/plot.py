"""`tenon plot`, which draws learning curves or one episode."""

import os
from collections.abc import Mapping, Sequence
from contextlib import closing
from typing import Any

from tenon.cli.compare import lineup_of
from tenon.cli.parser import Parser, UsageError, as_flag, file_ending_in
from tenon.errors import brief, needing, show
from tenon.settings.values import NUMBER, PATH, count, one_of
from tenon.storage.figures import IMAGES

DEFAULT_POINTS = 200

_OF_CURVES = ("by", "metrics", "diagnostics", "points", "reference")
_OF_AN_EPISODE = ("seed", "max_steps", "name", "env", "env_kwargs", "wrappers", "part", "best")


def parser() -> Parser:
    parser = Parser(prog="tenon plot", description="Draw runs' learning curves, or one episode.")
    text = "a run's or a study's folder; runs that differ only in their seed share a curve"
    parser.add_argument("runs", nargs="+", metavar="RUN", help=text)
    parser.flag(
        "out", metavar="FILE", help="a .png, .svg or .pdf (default: curves.png, or episode.png)"
    )
    parser.flag("by", choices=("steps", "time"), help="the horizontal axis (default: steps)")
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.flag("metrics", metavar="KEY", help="what to draw (default: the return)", **several)
    parser.flag("diagnostics", action="store_true", help="also draw all the other metrics")
    text = f"the most that a curve is averaged down to; fewer smooth it (default: {DEFAULT_POINTS})"
    parser.flag("points", metavar="N", help=text)
    text = "a line across the first panel, such as a rule's return"
    parser.flag("reference", metavar="NAME=X", help=text, **several)

    text = "draw that episode (default: 0) of each RUN, which may also be a checkpoint or a rule"
    parser.flag("episode", metavar="N", nargs="?", const="0", help=text)
    parser.flag("seed", metavar="N", help="chooses the episodes (default: 0)")
    parser.flag("max_steps", metavar="N", help="where to cut the episode")
    parser.flag("name", metavar="AGENT", help="in a game, whose episode")
    parser.environment_flags()
    parser.parts_flag()
    parser.best_flag()
    return parser


def run(given: dict[str, Any]) -> None:
    for name in given.keys() & (_OF_CURVES if "episode" in given else _OF_AN_EPISODE):
        fault = "can't go with" if "episode" in given else "needs"
        raise UsageError(f"{as_flag('wrapper' if name == 'wrappers' else name)} {fault} --episode.")
    (_episode if "episode" in given else _curves)(given)


def _episode(given: dict[str, Any]) -> None:
    out = file_ending_in(given.get("out", "episode.png"), *IMAGES)
    episode, seed = count(0, 10_000).read("episode", given["episode"]), given.get("seed", 0)
    with needing("plot", "Plotting"):
        from tenon.comparison import episode_plot
    options, series, totals = {"seed": seed, "max_steps": given.get("max_steps")}, {}, {}
    with closing(lineup_of(given["runs"], given)) as lineup:
        # For a study, plot the first seed.
        players, tracking = {name: group[0] for name, group in lineup.groups.items()}, None
        for player in players.values():
            with lineup.seated(player) as seated:
                tracking = tracking or episode_plot.tracking_of(seated, given.get("name"))
        for name, player in players.items():
            with lineup.seated(player) as seated:
                series[name] = episode_plot.series_of(
                    seated, episode, given.get("name"), tracking, **options
                )
                totals[name] = episode_plot.totals_of(seated, episode, given.get("name"), **options)
    episode_plot.draw(series, totals, f"Episode {episode} of seed {seed}", out)
    show(f"Wrote {out}")


def _curves(given: dict[str, Any]) -> None:
    out = given.get("out", "curves.png")
    references = dict(map(_reference, given.get("reference", [])))
    shown = given.get("metrics", []), given.get("by", "steps"), given.get("points", DEFAULT_POINTS)
    curves_of(given["runs"], out, *shown, references, "diagnostics" in given)
    show(f"Wrote {out}")


def curves_of(
    runs: Sequence[Any],
    out: Any,
    metrics: Sequence[str],
    by: str,
    points: Any,
    references: Mapping[str, Any],
    diagnostics: bool,
) -> Any:
    """Draws the runs' learning curves, writes them to any `out`, and returns the figure."""
    out = None if out is None else file_ending_in(os.fspath(out), *IMAGES)
    by_time = one_of("steps", "time").read("by", by) == "time"
    points = count(2, 10_000).read("points", points)
    levels = {name: NUMBER.read("reference", level) for name, level in references.items()}
    with needing("plot", "Plotting"):
        from tenon.studies.drawing import draw
    from tenon.studies import curves

    groups = curves.grouped([PATH.read("RUN", each) for each in runs])
    return draw(groups, curves.chosen(groups, metrics, diagnostics), by_time, points, levels, out)


def _reference(text: str) -> tuple[str, str]:
    name, _, level = text.rpartition("=")
    if not name:
        raise UsageError(f"--reference takes NAME=X, such as rule=-12.5, not {brief(text)}.")
    return name, level
