"""`tenon fit`, which fits a model to a plant's log, and prints its report."""

from typing import Any

from tenon.cli.models import functions_named
from tenon.cli.parser import Parser, UsageError, file_ending_in
from tenon.cli.tables import is_a_table, read_data, table_flags, with_scalars
from tenon.errors import TenonError, brief, nearest, needing, quoted, show
from tenon.settings.config import ConfigFile, usual_spelling
from tenon.settings.table import TABLE_OPTIONS
from tenon.settings.values import PATH, TEXT

_OPTIONS = {
    "disturbances": ("X", "the observed columns that actions don't affect, such as setpoints"),
    "costs": ("NAME=FILE.py:name", "functions of (row, after), for limits and comparisons"),
    "episode_steps": ("N", "an episode's length in the model (default: the log's, up to 500)"),
    "seed": ("N", "the source of all randomness (default: 0)"),
    "start_from": ("MODEL", "an earlier model, whose log this one adds to"),
    "out": ("FILE", "where to save the model, as NAME.tenon"),
    "plot": ("FILE", "also draw the report, as .png, .svg or .pdf"),
}


def parser() -> Parser:
    parser = Parser(
        prog="tenon fit",
        usage="tenon fit LOG --observations X ... --actions X ... [--out FILE] [options]",
        description="Fit a model of a plant to its log.",
    )
    parser.add_argument("log", nargs="?", metavar="LOG", help="a table, or demonstrations")
    parser.flag("data", metavar="LOG", help="the same, as other commands take it")
    for name, (metavar, text) in _OPTIONS.items():
        how = {"nargs": "+", "action": "extend"} if name in ("disturbances", "costs") else {}
        parser.flag(name, metavar=metavar, help=text, **how)
    parser.flag("config", metavar="FILE", help="a TOML file of these options; flags override it")
    parser.flag("overwrite", action="store_true", help="replace the file in --out")
    table_flags(parser)
    return parser


def run(flags: dict[str, Any]) -> None:
    given = _config(flags) | with_scalars(flags)
    if (source := given.get("log", given.get("data"))) is None:
        raise UsageError(
            "Name a log, as in: tenon fit plant.csv --observations level --actions pump"
        )
    out = file_ending_in(given["out"], ".tenon") if "out" in given else None
    if out and out.exists() and "overwrite" not in given:
        raise TenonError(f"{out} exists. Choose another --out, or pass --overwrite.")
    if "plot" in given:
        if PATH.read("plot", given["plot"]).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise UsageError(f"--plot takes a .png, .svg or .pdf file, not {given['plot']}.")
        with needing("plot", "--plot"):
            import matplotlib  # noqa: F401  It would be missed only after the fitting.
    model = _fitted(TEXT.read("data", source), given)
    if out:
        model.save(out)
    show("", model)
    if "plot" in given:
        model.plot(given["plot"])
    if out:
        parts = "".join(f" {quoted(x)}=FILE.py:name" for x in model._fitted.needs)
        show(f"\nTo use the model, pass: --env {quoted(out)}{' --part' * bool(parts)}{parts}")


def _config(flags: dict[str, Any]) -> dict[str, Any]:
    if "config" not in flags:
        return {}
    file = ConfigFile(PATH.read("config", flags["config"]))
    known = [*_OPTIONS, *TABLE_OPTIONS, "data"]
    config = {usual_spelling(key): value for key, value in file.config.items()}
    for key in config.keys() - known:
        raise TenonError(
            f"tenon fit has no option {brief(key)}.{nearest(key, known)} See its --help."
        )
    return config


def _fitted(source: str, given: dict[str, Any]) -> Any:
    from tenon.dynamics.model import DynamicsModel

    costs, functions = given.get("costs", []), {}
    costs = [f"{x}={y}" for x, y in costs.items()] if isinstance(costs, dict) else costs
    costs = costs if isinstance(costs, list) else [costs]
    if not is_a_table(source):
        # Demonstrations have no columns, so these can only be the model's own functions.
        named = [f"{x}={given.pop(x)}" for x in ("reward", "terminated") if x in given]
        functions = functions_named(named, "reward")
    arguments: dict[str, Any] = {
        x: given[x] for x in ("disturbances", "episode_steps", "seed") if x in given
    }
    arguments |= functions | {"costs": functions_named(costs, "costs")}
    if "start_from" in given:
        arguments["start_from"] = DynamicsModel.load(given["start_from"])
    log, summary = read_data(source, given)
    show("\n  ".join(summary) or f"{log.steps:,} steps in {len(log):,} episodes.")
    return DynamicsModel.fit(log, **arguments)
