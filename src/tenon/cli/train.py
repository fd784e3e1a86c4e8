"""`tenon train`"""

import os
import re
from dataclasses import Field, fields
from datetime import datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenon.cli.parser import Parser, UsageError
from tenon.cli.players import Request
from tenon.errors import TenonError, brief, nearest
from tenon.runs import layout
from tenon.settings import ALGORITHMS
from tenon.settings.config import read_config, read_kwargs
from tenon.settings.declaring import FOREIGN_NAMES, plain
from tenon.settings.players import POOL_SETTINGS
from tenon.settings.values import NUM_ENVS, PATH, SEED, SWITCH, TEXT, count

if TYPE_CHECKING:
    from tenon.agent import Agent

DEFAULT_STEPS = 1_000_000

# What a run has besides its algorithm's settings.
_OPTIONS = {
    "env": TEXT,
    **dict.fromkeys(("out", "save_path", "load_path", "start_from"), PATH),
    **dict.fromkeys(("resume", "overwrite", "quiet"), SWITCH),
    "steps": count(0),
    "seed": SEED,
    "num_envs": NUM_ENVS,
}
_BASELINES_NAMES = {"num_timesteps": "steps", "num_env": "num_envs", "log_path": "out"}


def parser() -> Parser:
    parser = Parser(
        prog="tenon train",
        usage="tenon train --env ENV [--alg ALG] [--steps N] [--out DIR] [options]",
        description="Train an agent.",
    )
    parser.flag("alg", metavar="ALG", help=f"{', '.join(ALGORITHMS)} (default: ppo)")
    parser.environment_flags()
    parser.flag("steps", "num_timesteps", metavar="N", help="how long to train (default: 1e6)")
    parser.flag("seed", metavar="N", help="the source of all randomness (default: 0)")
    parser.flag("num_envs", "num_env", metavar="N", help="copies of the environment (default: 8)")
    parser.flag("config", metavar="FILE", help="a TOML file of these options; flags override it")
    parser.flag("out", "log_path", metavar="DIR", help="the run's folder (default: new, in runs/)")
    parser.flag(
        "resume", action="store_true", help="go on with the run in --out, to --steps in all"
    )
    parser.flag("overwrite", action="store_true", help="replace the run in --out")
    parser.flag("load_path", metavar="FILE", help="train this checkpoint for --steps more")
    parser.flag("start_from", metavar="FILE", help="begin with this checkpoint's policy")
    parser.flag("save_path", metavar="FILE", help="also save the final agent here")
    parser.flag("quiet", action="store_true", help="print only warnings and errors")

    group = parser.add_argument_group("games")
    parser.players_flag(
        "seat",
        "who plays the agents that a name or pattern covers: an algorithm, random, FILE.py:name or "
        "a checkpoint. AGENT.SETTING=X sets one of its settings",
        group,
    )
    text = "also play against earlier copies"
    parser.flag("self_play", group=group, metavar="X", nargs="?", const="true", help=text)
    for name, declared in POOL_SETTINGS.items():
        text = f"{declared.metadata['meaning']} (default: {declared.default})"
        parser.flag(name, group=group, metavar="X", help=text)

    group = parser.add_argument_group("settings", 'Write "none" to turn one off.')
    for name, (declared, defaults) in _settings().items():
        options = {"nargs": "?", "const": "true"} if declared.metadata["kind"] is SWITCH else {}
        text = f"{declared.metadata['meaning']} ({defaults})"
        parser.flag(name, group=group, metavar="X", help=text, **options)
    return parser


def _settings() -> dict[str, tuple[Field[Any], str]]:
    """Each setting of any algorithm, with a note of its default in each."""
    declarations: dict[str, Field[Any]] = {}
    defaults: dict[str, dict[str, list[str]]] = {}
    for algorithm in ALGORITHMS.values():
        for declared in fields(algorithm):
            declarations.setdefault(declared.name, declared)
            text = str(plain(declared.default)).lower().strip("[]").replace(" ", "")
            defaults.setdefault(declared.name, {}).setdefault(text, []).append(algorithm.name)
    return {
        name: (declared, "; ".join(f"{', '.join(who)}: {x}" for x, who in defaults[name].items()))
        for name, declared in declarations.items()
    }


def run(flags: dict[str, Any]) -> None:
    options, request = _merge(flags)
    resume, overwrite = options.get("resume"), options.get("overwrite")
    if resume and ("out" not in options or overwrite):
        raise UsageError("--resume needs --out, the run's folder, and can't go with --overwrite.")
    if "start_from" in options and "load_path" in options:
        raise UsageError("--load-path goes on with a run, and --start-from begins one. Pass one.")
    out = options.get("out") or _new_folder(options)
    steps, save_path = options.get("steps", DEFAULT_STEPS), options.get("save_path")

    def say(text: str) -> None:
        if not options.get("quiet"):
            print(text, flush=True)

    if resume and (out / layout.LATEST).exists():
        agent = _load(out / layout.LATEST, out, options, request)
        steps = max(_total_steps(out, options) - agent.steps, 0)
        say(f"Resuming at step {agent.steps:,}.")
    else:
        if save_path and save_path.exists() and not overwrite:
            raise TenonError(
                f"{save_path} exists. Choose another --save-path, or pass --overwrite."
            )
        run_dir = layout.Overwritable(out) if overwrite else out
        if "load_path" in options:
            agent = _load(layout.checkpoint_at(options["load_path"]), run_dir, options, request)
        else:
            agent = _new_agent(run_dir, options, request)
        if resume:
            say(f"{out} holds no run yet, so this one starts at the beginning.")

    with agent:
        try:
            agent.learn(steps)
        except BaseException as stop:
            if not isinstance(stop, Exception) and (out / layout.LATEST).exists():
                say(f"Stopped. To go on from the last save, run again with: --out {out} --resume")
            raise
        if save_path:
            agent.save(save_path)
    say(f"Trained for {agent.steps:,} steps." + (f" The run is in {out}" if out.exists() else ""))


def _merge(flags: dict[str, Any]) -> tuple[dict[str, Any], Request]:
    """The run's options and its players, from the config file and then the flags."""
    config = read_config(PATH.read("config", flags.pop("config"))) if "config" in flags else {}
    config = {_BASELINES_NAMES.get(key, key): value for key, value in config.items()}
    known = [*_OPTIONS, "env_kwargs", "alg", "seats", "self_play", *POOL_SETTINGS, *_settings()]
    for key in config.keys() - known:
        hint = nearest(key, known) or nearest(FOREIGN_NAMES.get(key, key), known)
        raise TenonError(f"The config file has an unknown key, {brief(key)}.{hint}")
    kwargs = read_kwargs(config.pop("env_kwargs", {})) | read_kwargs(flags.pop("env_kwargs", {}))
    given = config | flags
    options = {key: _OPTIONS[key].read(key, given[key]) for key in given.keys() & _OPTIONS}
    rest = [{key: x[key] for key in x if key not in _OPTIONS} for x in (config, flags)]
    return options | {"env_kwargs": kwargs}, Request.of(*rest)


def _new_folder(options: dict[str, Any]) -> Path:
    name = re.sub(r"[^\w.-]+", "_", options.get("env", "run").rpartition(":")[2])
    stem = f"{name}-{datetime.now():%Y%m%d-%H%M%S}"
    # Two commands may start within one second.
    return Path("runs", f"{stem}-{os.getpid()}")


def _new_agent(run_dir: os.PathLike[str], options: dict[str, Any], request: Request) -> "Agent":
    algorithm = request.players()
    if "env" not in options:
        raise UsageError("Name an environment, as in: tenon train --env CartPole-v1")
    from tenon.agent import Agent

    return Agent(
        options["env"],
        algorithm,
        **{
            name: options[name]
            for name in ("seed", "num_envs", "env_kwargs", "start_from")
            if name in options
        },
        run_dir=run_dir,
        progress=not options.get("quiet"),
    )


def _load(
    file: Path, run_dir: os.PathLike[str], options: dict[str, Any], request: Request
) -> "Agent":
    from tenon.agent import load
    from tenon.cli import saved

    saved.require_agreement(file, options, same_environment=file.parent == run_dir)
    env = saved.environment_for(file, options.get("env"), options["env_kwargs"])
    changes, parts = saved.changes_and_parts(file, request)
    progress = not options.get("quiet")
    return load(file, env=env, parts=parts, settings=changes, run_dir=run_dir, progress=progress)


def _total_steps(out: Path, options: dict[str, Any]) -> int:
    """Where a resumed run ends: as it was meant to, unless --steps says otherwise."""
    from tenon.runs.folder import planned_steps

    first, last = planned_steps(out)
    return first + options["steps"] if "steps" in options else last
