"""`tenon train` with `--seeds` or a grid."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from typing import Any

from tenon.cli import options as reading
from tenon.cli.options import DEFAULT_STEPS, Options, how_to_resume, say
from tenon.cli.parser import UsageError
from tenon.cli.players import PlayerOptions
from tenon.cli.single import settings_for
from tenon.cli.tables import source_setting
from tenon.errors import TenonError, quoted
from tenon.settings.budget import BUDGET_OPTIONS
from tenon.settings.code import CODE_SETTINGS
from tenon.settings.config import read_config
from tenon.settings.control import CONTROL_OPTIONS
from tenon.settings.evaluating import EVALUATION_OPTIONS, EvaluationSchedule
from tenon.settings.table import TABLE_OPTIONS
from tenon.studies import design, table
from tenon.studies.defaults import keep_first_defaults
from tenon.studies.folder import StudyFolder
from tenon.studies.runner import Prepare, for_training
from tenon.studies.study import Study, require_environments
from tenon.studies.supervisor import machines_for

_OF_EACH_RUN = (
    *("env", "env_kwargs", "wrappers", "num_envs", "start_from"),
    *TABLE_OPTIONS,
    *EVALUATION_OPTIONS,
    *BUDGET_OPTIONS,
    *CONTROL_OPTIONS,
    *("baseline", "part"),
)
_NOT_IN_A_GRID = ("seed", "seeds", "steps", "num_timesteps", "grid", "jobs", "ray", "workers")
_OF_ONE_RUN = (
    *("out", "log_path", "save_path", "load_path"),
    *("resume", "overwrite", "quiet", "reproducible"),
)
_MAY_NAME_CODE = (
    *("env", "evaluate_env", "evaluate_opponents", "wrappers", "alg", "seats", "grid", "search"),
    *("reward", "terminated", "truncated", "baseline", "part"),
    *CODE_SETTINGS,
)


def saved_config(
    file: Path, given: Options, has_config: bool, kept: Collection[str]
) -> dict[str, Any]:
    """Returns the saved options that `--resume` fills in.

    That is all of them, or only those in `kept` if the command has its own environment or config.
    Only a file that the user passes may name code.
    """
    config = read_config(file)
    if has_config or "env" in given:
        return {key: config[key] for key in (config.keys() & kept) - given.keys()}
    if _names_code([config.get(key) for key in _MAY_NAME_CODE if key not in given]):
        raise TenonError(
            f"This study names code to run. If you trust it, add: --config {quoted(file)}"
        )
    return config


def _names_code(value: Any) -> bool:
    if isinstance(value, dict | list):
        return any(map(_names_code, value.values() if isinstance(value, dict) else value))
    return isinstance(value, str) and (":" in value or value.lower().endswith(".fmu"))


def run(options: Options, request: PlayerOptions, prepare: Prepare) -> None:
    for name in options.keys() & {"save_path", "load_path"}:
        raise UsageError(f"{name} is for one run, and a study has many. Leave it out.")
    if "seed" in options and "seeds" in options:
        raise UsageError("seed and seeds are both set. Leave one of them out.")
    grid = options.get("grid", {})
    seeds = options.get("seeds", [options.get("seed", 0)])
    varied = [key for settings in design.methods_in(grid).values() for key in settings]
    for key in (*varied, *(path[0] for path, _ in design.axes(grid))):
        if key in _NOT_IN_A_GRID + _OF_ONE_RUN:
            raise TenonError(f"{key} can't be in the grid. Set it above [grid].")

    common = common_config(options, request)
    trials = design.trials(common, grid, seeds)
    compiles = require_runnable([trial.variant for trial in trials[:: len(seeds)]], options)
    # Batching changes rounding, depending on how many runs are batched together.
    may_batch = compiles and len(seeds) > 1 and not options.get("reproducible")
    machines = machines_for(options.get("jobs"), options.get("ray"), may_batch)

    folder = StudyFolder(out := reading.folder_for(options))
    record = common | {"seeds": seeds} | ({"grid": grid} if grid else {})
    resume, overwrite = bool(options.get("resume")), bool(options.get("overwrite"))
    with folder.open(record, [trial.name for trial in trials], resume, overwrite):
        keep_first_defaults(trials, out, lambda x: settings_for(for_training(x)))
        study = Study(trials, common["steps"], folder, prepare, partial(say, options))
        with resumable(options, out):
            entries = study.run(machines)
    say(options, f"\n{table.as_text(entries)}\n\nThe study is in {out}")
    if study.errors:
        failed = f"{len(study.errors)} of {len(trials)} runs failed"
        raise TenonError(f"{failed}. To retry them, {how_to_resume(options, out)}")


def common_config(options: Options, request: PlayerOptions) -> dict[str, Any]:
    """Returns the options that all runs share, as in a config file."""
    own = {name: options[name] for name in _OF_EACH_RUN if options.get(name) not in (None, {}, [])}
    common = {name: str(x) if isinstance(x, Path) else x for name, x in own.items()}
    return common | request.config() | {"steps": options.get("steps", DEFAULT_STEPS)}


def require_runnable(variants: list[design.Variant], options: Options) -> bool:
    """Validates the variants and sets their workers. Returns whether all use JAX environments."""
    each_variants = []
    for variant in variants:
        its_options, its_request = reading.merge(for_training(variant.config), {})
        if source_setting(its_request) and "env" not in its_options:
            raise UsageError("A study scores its runs by playing them, so it needs --env too.")
        its_request.players()
        EvaluationSchedule.of(its_options)
        # The runs fill the cores already, so none starts more workers than a timeout needs.
        variant.config["workers"] = options.get("workers", int(its_request.has_a_timeout))
        reading.require_an_environment(its_options)
        each_variants.append(its_options)
    return require_environments(each_variants)


@contextmanager
def resumable(options: Options, out: Path) -> Iterator[None]:
    """Prints how to resume if the block is interrupted, as by Ctrl-C."""
    try:
        yield
    except BaseException as stop:
        if not isinstance(stop, Exception):
            say(options, f"Stopped. To go on from the last saves, {how_to_resume(options, out)}")
        raise
