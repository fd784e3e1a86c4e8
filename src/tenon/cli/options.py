"""The options of `tenon train`, from its flags and its config file."""

import os
import re
from collections.abc import Collection
from dataclasses import Field
from datetime import datetime
from functools import cache, reduce
from itertools import chain
from operator import or_
from pathlib import Path
from typing import Any

from tenon.cli.parser import Parser, UsageError
from tenon.cli.players import PlayerOptions, names_code
from tenon.cli.tables import with_scalars
from tenon.errors import TenonError, brief, quoted, show
from tenon.settings import ALGORITHMS
from tenon.settings.budget import BUDGET_OPTIONS
from tenon.settings.code import CODE_SETTINGS
from tenon.settings.config import ConfigFile, read_kwargs, usual_spelling
from tenon.settings.control import CONTROL_OPTIONS
from tenon.settings.declaring import declared_in, hint_for, kind_of, plain, usual_value
from tenon.settings.evaluating import EVALUATION_OPTIONS
from tenon.settings.players import POOL_SETTINGS
from tenon.settings.table import TABLE_OPTIONS
from tenon.settings.values import NUM_ENVS, PATH, SEED, SWITCH, TEXT, WORKERS, Kind, count
from tenon.studies.design import METHOD, SEEDS, methods_in

DEFAULT_STEPS = 1_000_000


def _as_written(kind: Kind) -> Kind:
    return Kind(kind.expected, lambda value: (kind.parse(value), value)[1])


_MAIN_SETTINGS = (
    *("learning_rate", "gamma", "hidden", "rollout_steps", "minibatch_size", "batch_size"),
    *("entropy_bonus", "buffer_size", "memory", "frame_stack", "limits", "data"),
)
"""The settings that people change most, which `--help` lists first."""

# A run's options, apart from its algorithm's settings.
_OPTIONS = {
    **dict.fromkeys(("env", "ray"), TEXT),
    **dict.fromkeys(("out", "save_path", "load_path", "start_from"), PATH),
    **dict.fromkeys(("resume", "overwrite", "quiet", "reproducible"), SWITCH),
    "steps": count(0),
    "seed": SEED,
    "num_envs": NUM_ENVS,
    "workers": WORKERS,
    "seeds": SEEDS,
    "jobs": count(1, 4096),
    **EVALUATION_OPTIONS,
    **BUDGET_OPTIONS,
    **CONTROL_OPTIONS,
    "baseline": TEXT,
    "part": Kind("a list", lambda value: list(map(TEXT.parse, value))),
    "wrappers": Kind(
        "a list of names such as module:Name or FILE.py:Name",
        lambda value: list(map(TEXT.parse, value if isinstance(value, list) else [value])),
    ),
    # Table options are validated here, but kept as written, for the run's settings file.
    **{name: _as_written(x.metadata["kind"]) for name, x in TABLE_OPTIONS.items()},
    "grid": Kind("a table", lambda value: value),
}
_OF_PLAYERS = {"alg": TEXT, "self_play": SWITCH}

Options = dict[str, Any]


def merge(config: dict[str, Any], flags: dict[str, Any]) -> tuple[Options, PlayerOptions]:
    """Returns the run's options and its players. Flags override the config."""
    config = {usual_spelling(key): value for key, value in config.items()}
    # A user's algorithm may have any setting, and checks the names itself.
    for key in () if names_code((config | flags).get("alg")) else config:
        _require_known(key)
    if flags.keys() & {"seed", "seeds"}:
        config = {key: value for key, value in config.items() if key not in ("seed", "seeds")}
    kwargs = read_kwargs(config.pop("env_kwargs", {})) | read_kwargs(flags.pop("env_kwargs", {}))
    given = config | with_scalars(flags)
    for name in config.keys() & flags.keys() & {"hold", "bounds", "choices"}:
        # A flag for one column leaves the file's values for the other columns in place.
        old, new = (
            TABLE_OPTIONS[name].metadata["kind"].read(name, x[name]) for x in (config, flags)
        )
        given[name] = old | new if isinstance(old, dict) and isinstance(new, dict) else flags[name]
    options = {key: _OPTIONS[key].read(key, given[key]) for key in given.keys() & _OPTIONS}
    if options.get("resume") and ("out" not in options or options.get("overwrite")):
        raise UsageError("--resume needs --out, the run's folder, and can't go with --overwrite.")
    rest = [{key: x[key] for key in x if key not in _OPTIONS} for x in (config, flags)]
    return options | {"env_kwargs": kwargs}, PlayerOptions.of(*rest)


def config_named_by(flags: dict[str, Any], also: Collection[str] = ()) -> dict[str, Any]:
    """Reads the `--config` file, and validates each key here, where its line number is known.

    The keys in `also` are skipped, because the command reads them itself.
    """
    if "config" not in flags:
        return {}
    file = ConfigFile(PATH.read("config", flags.pop("config")))
    own = {"alg": alg} if names_code(alg := (file.config | flags).get("alg")) else {}
    for keys, value in file.settings():
        if (name := usual_spelling(keys[-1])) in also:
            continue
        with file.blaming(keys):
            if keys == ("grid", METHOD):
                for settings in methods_in({METHOD: value}).values():
                    merge(own | settings, {})
                continue
            if not own:
                _require_known(name)
            if name not in flags:
                for each in _values_in(value) if keys[0] == "grid" else [value]:
                    _require_readable(name, each)
    return file.config


def _values_in(axis: Any) -> list[Any]:
    """Returns a grid axis's values. A table such as `limits` has a list for each key."""
    if isinstance(axis, dict):
        return [{key: x} for key, values in axis.items() for x in _values_in(values)]
    return axis if isinstance(axis, list) else [axis]


def _require_known(key: str) -> None:
    if key not in (known := [*_kinds(), "env_kwargs", "seats"]):
        hint = hint_for(key, known) or " Its keys are tenon train's flags."
        raise TenonError(f"A config file has no key {brief(key)}.{hint}")


def _require_readable(name: str, value: Any) -> None:
    """Checks that some algorithm accepts the value, since the algorithm may be set elsewhere."""
    if name == "env_kwargs":
        read_kwargs(value)
    elif name in _kinds() and not (name in CODE_SETTINGS and ":" in str(value)):
        reduce(or_, _kinds()[name].values()).read(name, value)


@cache
def _kinds() -> dict[str, dict[str, Kind]]:
    """Returns the kinds of value that each option and setting accepts, by their descriptions."""
    kinds = {name: {kind.expected: kind} for name, kind in (_OPTIONS | _OF_PLAYERS).items()}
    for declared in chain(POOL_SETTINGS.values(), *map(declared_in, ALGORITHMS.values())):
        kind = kind_of(declared)
        kinds.setdefault(declared.name, {})[kind.expected] = kind
    return kinds


def folder_for(options: Options) -> Path:
    if "out" in options:
        return options["out"]
    name = re.sub(r"[^\w.-]+", "_", options.get("env", "run").rpartition(":")[2])
    # Two commands may start within one second.
    return Path("runs", f"{name}-{datetime.now():%Y%m%d-%H%M%S}-{os.getpid()}")


def require_an_environment(options: Options, command: str = "train") -> None:
    if "env" not in options:
        raise UsageError(f"Name an environment, as in: tenon {command} --env CartPole-v1")


def say(options: Options, text: str) -> None:
    if not options.get("quiet"):
        show(text)


def how_to_resume(options: Options, out: Path) -> str:
    flag = " --reproducible" if options.get("reproducible") else ""
    return f"run the same command again with: --out {quoted(out)} --resume{flag}"


def settings_flags(parser: Parser) -> None:
    group = parser.add_argument_group("a plant's actuators", "See docs/process-control.md.")
    for name, metavar, text in (
        ("max_change", "X", "the most that an action may differ from the last, or NAME=X for each"),
        ("baseline", "FILE.py:name", "a rule, to whose action the policy adds a correction"),
        ("authority", "X", "the largest such correction"),
    ):
        how: dict[str, Any] = {} if name == "baseline" else {"nargs": "+"}
        parser.flag(name, group=group, metavar=metavar, help=text, **how)
    text = "readings, each with the reading that it should track"
    parser.flag("setpoints", group=group, metavar="KEY=KEY", nargs="+", action="extend", help=text)

    group = parser.add_argument_group("a budget", "sum(weights * action) <= capacity")
    parser.flag(
        "budget_weights", group=group, metavar="W,W", help="one for each element, or for all"
    )
    text = "a number, or the observation's key that holds it"
    parser.flag("budget_capacity", group=group, metavar="X", help=text)
    text = "the sum is to equal the capacity"
    parser.flag("budget_exact", group=group, metavar="X", nargs="?", const="true", help=text)

    text = 'Write "none" to turn one off. The task may change a default: see docs/defaults.md.'
    main, rest = (
        parser.add_argument_group("main settings", text),
        parser.add_argument_group("other settings", text),
    )
    for name in dict.fromkeys([*_MAIN_SETTINGS, *all_settings()]):
        (declared, defaults), group = all_settings()[name], main if name in _MAIN_SETTINGS else rest
        options = {"nargs": "?", "const": "true"} if declared.metadata["kind"] is SWITCH else {}
        if name == "limits":
            options = {"nargs": "+", "action": "extend", "metavar": "KEY=BOUND"}
        text = f"{declared.metadata['meaning']} ({defaults})"
        parser.flag(name, group=group, help=text, **{"metavar": "X"} | options)


@cache
def all_settings() -> dict[str, tuple[Field[Any], str]]:
    """Returns every algorithm's settings by name, each with a text that lists its defaults."""
    declarations: dict[str, Field[Any]] = {}
    defaults: dict[str, dict[str, list[str]]] = {}
    for algorithm in ALGORITHMS.values():
        for declared in declared_in(algorithm):
            declarations.setdefault(declared.name, declared)
            text = str(plain(usual_value(declared))).lower().strip("[]").replace(" ", "")
            defaults.setdefault(declared.name, {}).setdefault(text, []).append(algorithm.name)
    return {
        name: (declared, "; ".join(f"{', '.join(who)}: {x}" for x, who in defaults[name].items()))
        for name, declared in declarations.items()
    }
