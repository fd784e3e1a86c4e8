"""The TOML file that describes a run. Its keys are the flags of `tenon train`."""

import ast
import tomllib
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import tomli_w

from tenon.errors import TenonError, brief

MAX_BYTES = 2**20


def read_config(path: Path) -> dict[str, Any]:
    try:
        if path.stat().st_size > MAX_BYTES:
            raise TenonError(f"{path} is larger than a config file may be, {MAX_BYTES:,} bytes.")
        config = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise TenonError(f"Can't read {path}: {error.strerror}.") from None
    except UnicodeDecodeError:
        raise TenonError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except RecursionError:
        raise TenonError(f"{path} is nested too deeply. Flatten it.") from None
    except ValueError as error:
        raise TenonError(
            f'{path} is not valid TOML: {error}. Write lines such as env = "CartPole-v1".'
        ) from None
    return {key.replace("-", "_"): value for key, value in config.items()}


def config_text(options: Mapping[str, Any], kwargs: dict[str, Any]) -> str:
    config = dict(options)
    if kwargs:
        config["env_kwargs"] = kwargs if _survives_toml(kwargs) else _assignments(kwargs)
    return tomli_w.dumps(config)


def read_kwargs(given: Any) -> dict[str, Any]:
    """An environment's arguments, from a table or from a list of `KEY=VALUE`."""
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
    """A Python literal, with true, false and none in any case. Anything else is text."""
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
