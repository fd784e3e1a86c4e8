"""`--data`, with the flags that say what a table's columns are."""

from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenon.cli.parser import Parser, UsageError, as_flag
from tenon.cli.players import PlayerOptions, named_code
from tenon.settings import ALGORITHMS
from tenon.settings.sources import SOURCE_SETTINGS
from tenon.settings.table import SUFFIXES, TABLE_OPTIONS, TableOptions

if TYPE_CHECKING:
    from tenon.datasets.demonstrations.demonstrations import Demonstrations

_LAYOUTS = ("observations", "next_observations", "actions")
_LISTS = (*_LAYOUTS, "tags", "time", "hold", "bounds", "choices")


def table_flags(parser: Parser) -> None:
    group = parser.add_argument_group("tables", "For a CSV, Parquet or Excel file as --data.")
    for name, declared in TABLE_OPTIONS.items():
        how: dict[str, Any] = {"nargs": "+"} if name in _LISTS else {}
        how |= {"nargs": "?", "const": "true"} if name == "day_first" else {}
        parser.flag(name, group=group, metavar="X", help=declared.metadata["meaning"], **how)


def with_scalars(flags: dict[str, Any]) -> dict[str, Any]:
    """Unwraps flags that name one column, which means a scalar, as one name does in Python."""
    lone = (x for x in _LAYOUTS if len(flags.get(x, ())) == 1)
    return flags | {name: flags[name][0] for name in lone}


def is_a_table(source: Any) -> bool:
    return Path(str(source)).suffix.lower() in SUFFIXES


def table_options(options: dict[str, Any]) -> TableOptions:
    given = {name: options[name] for name in TABLE_OPTIONS if name in options}
    for name in given.keys() & {"reward", "terminated", "truncated"}:
        # Only a `.py` file counts as code here, since a column's name may contain a colon.
        if str(given[name]).rpartition(":")[0].endswith(".py"):
            given[name] = named_code(given[name])
    return TableOptions(**given)


def read_data(source: str, options: dict[str, Any]) -> tuple["Demonstrations", list[str]]:
    """Returns the episodes in `source`, and a summary if it is a table."""
    from tenon.datasets.demonstrations.demonstrations import from_setting, read_table

    flags = {name: options[name] for name in TABLE_OPTIONS if name in options}
    if is_a_table(source):
        return read_table(source, table_options(options), flags | {"source": source})
    require_no_table_flags(options)
    return from_setting(source, "data"), []


def require_no_table_flags(options: dict[str, Any]) -> None:
    for name in options.keys() & TABLE_OPTIONS:
        raise UsageError(f"{as_flag(name)} is for a table. Pass one as --data, or leave it out.")


def source_setting(request: PlayerOptions) -> str | None:
    """Returns the name of the setting that gives a file of episodes, or None.

    For an imitation algorithm, this also renames `--data` to `demonstrations`.
    """
    settings, kind = request.common.settings, ALGORITHMS.get(request.common.kind)
    if hasattr(kind, "demonstrations") and "demonstrations" not in settings:
        settings |= {"demonstrations": settings.pop("data")} if "data" in settings else {}
    return next((x for x in SOURCE_SETTINGS if str(settings.get(x)).lower() != "none"), None)
