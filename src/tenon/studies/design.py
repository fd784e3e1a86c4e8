"""The runs that make up a study, and their names."""

import itertools
import math
import re
import zlib
from collections.abc import Iterator, Mapping
from copy import deepcopy
from typing import Any, NamedTuple

from tenon.errors import TenonError, brief
from tenon.redaction import without_secrets
from tenon.settings.config import usual_spelling
from tenon.settings.values import SEED, Kind

MAX_RUNS = 10_000
METHOD = "method"
"""The axis of a grid whose values are tables, each with a name and any settings."""


def _seeds(value: Any) -> list[int]:
    items = value.replace(",", " ").split() if isinstance(value, str) else value
    seeds: list[int] = []
    for item in items if isinstance(items, list) else [items]:
        span = re.fullmatch(r"(\d+)-(\d+)", str(item))
        first, last = map(SEED.parse, span.groups() if span else (item, item))
        if not 0 <= last - first < MAX_RUNS - len(seeds):
            raise ValueError(value)
        seeds += range(first, last + 1)
    if not seeds or len(set(seeds)) < len(seeds):
        raise ValueError(value)
    return seeds


SEEDS = Kind(f"up to {MAX_RUNS:,} different seeds, such as 0-9 or 1,5,10-12", _seeds)


class Variant(NamedTuple):
    """One point of the grid."""

    values: dict[str, Any]
    config: dict[str, Any]
    """The options that the variant's runs share, as in a config file."""
    has_own_wrappers: bool = False
    """Whether its wrappers come from the grid, and so belong to the method and not to the task."""

    @property
    def label(self) -> str:
        return ",".join(f"{key}={shown(value)}" for key, value in self.values.items())

    @property
    def folder(self) -> str:
        safe = re.sub(r"[^a-z0-9_=,.+-]+", "_", self.label.lower())[:100].strip(".")
        # The checksum separates labels that differ only in characters that a file name can't hold.
        return safe if safe == self.label else f"{safe}-{zlib.crc32(self.label.encode()):08x}"


class Trial(NamedTuple):
    variant: Variant
    seed: int

    @property
    def name(self) -> str:
        """The run's folder, relative to the study's."""
        return f"{self.variant.folder}/seed-{self.seed}".lstrip("/")


def shown(value: Any) -> str:
    """Formats a value on one line, as it would be written in a flag."""
    if isinstance(value, list):
        return ",".join(map(shown, value)) or "[]"
    text = str(value).lower() if isinstance(value, bool) else str(value)
    return text if text.isprintable() else repr(text)


def axes(grid: Any, path: tuple[str, ...] = ()) -> Iterator[tuple[tuple[str, ...], list[Any]]]:
    """Yields each list of values in a grid, with the keys that lead to it."""
    name = ".".join(("grid", *path))
    if isinstance(grid, Mapping) and len(path) < 3:
        for key, inner in grid.items():
            yield from axes(inner, (*path, key if path else key.replace("-", "_")))
    elif not (path and isinstance(grid, list) and grid):
        raise TenonError(
            f"{name} is {brief(grid)}. Under [grid], write lists such as gamma = [0.9, 0.99]."
        )
    elif len(set(map(shown, grid))) < len(grid):
        raise TenonError(f"{name} has a value twice. List each once.")
    else:
        yield path, grid


def methods_in(grid: Any) -> dict[str, dict[str, Any]]:
    """Returns the settings of a grid's named methods."""
    tables = dict(axes(grid)).get((METHOD,), [])
    names = [x.get("name") if isinstance(x, Mapping) else None for x in tables]
    if not all(x and isinstance(x, str) for x in names) or len(set(names)) < len(names):
        raise TenonError(
            'Each method needs a name of its own. Under [[grid.method]], write name = "Mine", and '
            "then its settings."
        )
    return {x["name"]: {key: x[key] for key in x if key != "name"} for x in tables}


def _with_its_method(point: dict[tuple[str, ...], Any]) -> dict[tuple[str, ...], Any]:
    """Returns a point of the grid, with its method's settings in place of the method."""
    point = dict(point)
    own = {(key,): x for key, x in point.pop((METHOD,), {}).items() if key != "name"}
    for (key,) in own.keys() & point.keys():
        raise TenonError(f"{key} is in the grid, and also in a method. Leave one of them out.")
    return own | point


def trials(common: dict[str, Any], grid: Any, seeds: list[int]) -> list[Trial]:
    by_path = dict(axes(grid))
    methods_in(grid)
    if (runs := len(seeds) * math.prod(map(len, by_path.values()))) > MAX_RUNS:
        raise TenonError(f"That is {runs:,} runs, past the limit of {MAX_RUNS:,}. Split the study.")
    variants = []
    for values in itertools.product(*by_path.values()):
        config, point = deepcopy(common), dict(zip(by_path, values, strict=True))
        named = {".".join(path): value for path, value in point.items()}
        if METHOD in named:
            named[METHOD] = named[METHOD]["name"]
        point = _with_its_method(point)
        for (*tables, key), value in point.items():
            table = config
            for name in tables:
                table = table.setdefault(name, {}) if isinstance(table, dict) else None
            spelt = str if tables == ["env_kwargs"] else usual_spelling
            if not isinstance(table, dict) or spelt(key) in map(spelt, table):
                whole = ".".join((*tables, key))
                raise TenonError(f"{whole} is in the grid, and is also set. Leave one of them out.")
            table[key] = deepcopy(value)
        variants.append(Variant(without_secrets(named), config, bool(point.get(("wrappers",)))))
    if len({variant.folder for variant in variants}) < len(variants):
        raise TenonError("The grid's values differ only in a secret. Take that out of the grid.")
    return [Trial(variant, seed) for variant in variants for seed in seeds]
