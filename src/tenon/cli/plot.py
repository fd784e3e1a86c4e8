"""`tenon plot`"""

from typing import Any

from tenon.cli.parser import Parser, UsageError, file_ending_in
from tenon.errors import brief, needing
from tenon.settings.values import PATH, count, number

DEFAULT_POINTS = 200

_LEVEL = number("a number", lambda _: True)


def parser() -> Parser:
    parser = Parser(prog="tenon plot", description="Draw runs' learning curves and diagnostics.")
    text = "a run's or a study's folder; runs that differ only in their seed share a curve"
    parser.add_argument("runs", nargs="+", metavar="RUN", help=text)
    parser.flag("out", metavar="FILE", help="a .png or .svg to write (default: curves.png)")
    parser.flag("by", choices=("steps", "time"), help="the horizontal axis (default: steps)")
    several: dict[str, Any] = {"nargs": "+", "action": "extend"}
    parser.flag("metrics", metavar="KEY", help="what to draw (default: the return)", **several)
    parser.flag("diagnostics", action="store_true", help="also draw all the other metrics")
    text = f"the most that a curve is averaged down to; fewer smooth it (default: {DEFAULT_POINTS})"
    parser.flag("points", metavar="N", help=text)
    text = "a line across the first panel, such as a rule's return"
    parser.flag("reference", metavar="NAME=X", help=text, **several)
    return parser


def run(given: dict[str, Any]) -> None:
    out = file_ending_in(given.get("out", "curves.png"), ".png", ".svg")
    references = dict(map(_reference, given.get("reference", [])))
    points = count(2, 10_000).read("points", given.get("points", DEFAULT_POINTS))
    with needing("plot", "Plotting"):
        from tenon.studies.drawing import draw
    from tenon.studies import curves

    groups = curves.grouped([PATH.read("RUN", each) for each in given["runs"]])
    metrics = curves.chosen(groups, given.get("metrics", []), "diagnostics" in given)
    draw(groups, metrics, given.get("by") == "time", points, references, out)
    print(f"Wrote {out}")


def _reference(text: str) -> tuple[str, float]:
    name, _, level = text.rpartition("=")
    if not name:
        raise UsageError(f"--reference takes NAME=X, such as rule=-12.5, not {brief(text)}.")
    return name, _LEVEL.read("reference", level)
