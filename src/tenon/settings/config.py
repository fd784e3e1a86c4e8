"""The TOML file that describes a run. Its keys are the flags of `tenon train`."""

import ast
import re
import tomllib
from collections.abc import Iterator, Mapping
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import tomli_w

from tenon.errors import TenonError, brief
from tenon.redaction import without_secrets

MAX_BYTES = 2**20

_OTHER_SPELLINGS = {
    # These come from OpenAI Baselines.
    "num_timesteps": "steps",
    "num_env": "num_envs",
    "log_path": "out",
    # This one is used in a seat's table.
    "player": "alg",
}

Keys = tuple[str, ...]
"""The path of keys that leads to a value, spelled as in the file."""


class ConfigFile:
    """A parsed config file that can point to the line of a key in error messages."""

    def __init__(self, path: Path) -> None:
        self._path, text = path, _text_of(path)
        self._lines = text.split("\n")
        try:
            self._table = _upgraded(tomllib.loads(text))
        except RecursionError:
            raise TenonError(f"{path} is nested too deeply. Flatten it.") from None
        except ValueError as error:
            at = re.search(r"at line (\d+)", str(error))
            line = self._lines[int(at[1]) - 1] if at else text.rstrip().rpartition("\n")[2]
            raise TenonError(
                f"{path} is not valid TOML: {error}, in {brief(line.strip())}. Give each key once, "
                'in lines such as env = "CartPole-v1", with single quotes for a path with \\ in it.'
            ) from None
        self._require_one_spelling()

    @property
    def config(self) -> dict[str, Any]:
        return {key.replace("-", "_"): value for key, value in self._table.items()}

    def settings(self) -> Iterator[tuple[Keys, Any]]:
        """Yields each option or setting with its value, from the top level, seats and grid."""
        yield from _settings_in(self._table, ())
        if isinstance(grid := self._table.get("grid"), dict):
            yield from _settings_in(grid, ("grid",))

    @contextmanager
    def blaming(self, keys: Keys) -> Iterator[None]:
        try:
            yield
        except TenonError as error:
            raise TenonError(f"{self._path}, line {self._line_of(keys)}: {error}") from None

    def _require_one_spelling(self) -> None:
        first: dict[Keys, Keys] = {}
        for keys, _ in self.settings():
            if (other := first.setdefault((*keys[:-1], usual_spelling(keys[-1])), keys)) != keys:
                with self.blaming(keys):
                    raise TenonError(
                        f"{keys[-1]} is the same setting as {other[-1]}, on line "
                        f"{self._line_of(other)}. Leave one of them out."
                    )

    def _line_of(self, keys: Keys) -> int:
        """Finds a key's line number, which `tomllib` doesn't record.

        A key in an inline table gets the line of that table.
        """
        lines: dict[Keys, int] = {}
        table: Keys = ()
        for number, line in enumerate(self._lines, 1):
            with suppress(ValueError, RecursionError):
                if line.lstrip().startswith("["):
                    here = table = _only_keys(tomllib.loads(line))
                else:
                    here = table + _only_keys(tomllib.loads(line.partition("=")[0] + "= 0"))
                for depth in range(len(here)):
                    lines.setdefault(here[: depth + 1], number)
        return next((lines[keys[:n]] for n in range(len(keys), 0, -1) if keys[:n] in lines), 1)


def read_config(path: Path) -> dict[str, Any]:
    return ConfigFile(path).config


def usual_spelling(key: str) -> str:
    key = key.replace("-", "_")
    return _OTHER_SPELLINGS.get(key, key)


def _upgraded(table: dict[str, Any]) -> dict[str, Any]:
    """Replaces `search_for_reward`, which earlier releases' folders hold, with `curiosity`."""
    seats = table.get("seats")
    for each in (table, table.get("grid"), *(seats.values() if isinstance(seats, dict) else ())):
        if isinstance(each, dict) and (old := each.pop("search_for_reward", None)) is not None:
            olds = old if isinstance(old, list) else [old]
            new = ["none" if str(x).lower() == "false" else "auto" for x in olds]
            each.setdefault("curiosity", new if isinstance(old, list) else new[0])
    return table


def _text_of(path: Path) -> str:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TenonError(f"{path} is larger than a config file may be, {MAX_BYTES:,} bytes.")
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise TenonError(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise TenonError(f"{path}, line {line}: this is not UTF-8. Save it as UTF-8.") from None


def _settings_in(table: dict[str, Any], above: Keys) -> Iterator[tuple[Keys, Any]]:
    yield from (((*above, key), value) for key, value in table.items())
    seats = table.get("seats")
    for name, seat in seats.items() if isinstance(seats, dict) else ():
        for key, value in seat.items() if isinstance(seat, dict) else ():
            yield (*above, "seats", name, key), value


def _only_keys(table: Any) -> Keys:
    """Returns the path of keys through nested tables that each have one entry."""
    keys: list[str] = []
    while isinstance(table, dict) and table:
        ((key, table),) = table.items()
        keys.append(key)
    return tuple(keys)


def config_text(options: Mapping[str, Any], kwargs: dict[str, Any]) -> str:
    config = without_secrets(dict(options))
    if kwargs := without_secrets(kwargs):
        config["env_kwargs"] = kwargs if _survives_toml(kwargs) else _assignments(kwargs)
    # `tomli_w` escapes the other control characters itself.
    return re.sub(r"[\x7f-\x9f]", lambda x: f"\\u{ord(x[0]):04x}", tomli_w.dumps(config))


def read_kwargs(given: Any) -> dict[str, Any]:
    """Parses an environment's arguments from a table or from a list of `KEY=VALUE`."""
    if isinstance(given, Mapping):
        return dict(given)
    kwargs = {}
    for assignment in given if isinstance(given, list) else [given]:
        key, equals, text = str(assignment).partition("=")
        if not (equals and key.strip().isidentifier()):
            raise TenonError(
                f"env_kwargs takes KEY=VALUE, such as g=9.81, not {brief(assignment)}."
            )
        kwargs[key.strip()] = literal(text.strip())
    return kwargs


def literal(text: str) -> Any:
    """Parses a Python literal, with true, false and none in any case. Other text stays text."""
    if text in ("inf", "-inf", "nan"):
        return float(text)
    try:
        return ast.literal_eval(text.title() if text.lower() in ("true", "false", "none") else text)
    except (ValueError, SyntaxError, TypeError, RecursionError, MemoryError):
        return text


def _survives_toml(kwargs: dict[str, Any]) -> bool:
    try:
        return tomllib.loads(tomli_w.dumps(kwargs)) == kwargs
    except (TypeError, ValueError):
        return False


def _assignments(kwargs: dict[str, Any]) -> list[str]:
    plain = {
        key: each.tolist() if hasattr(each, "tolist") else each for key, each in kwargs.items()
    }
    return [f"{key}={value!r}" for key, value in plain.items()]
