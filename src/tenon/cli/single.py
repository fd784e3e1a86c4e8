"""`tenon train` for one run: new, loaded or resumed."""

import os
import warnings
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tenon.cli.models import with_its_model
from tenon.cli.options import (
    DEFAULT_STEPS,
    Options,
    folder_for,
    how_to_resume,
    merge,
    require_an_environment,
    say,
)
from tenon.cli.parser import UsageError, as_flag
from tenon.cli.players import PlayerOptions, opponents, rule_from
from tenon.cli.tables import is_a_table, read_data, require_no_table_flags, source_setting
from tenon.errors import TenonError, brief
from tenon.settings.budget import Budget
from tenon.settings.control import CONTROL_OPTIONS
from tenon.settings.declaring import to_plain
from tenon.settings.evaluating import EvaluationSchedule
from tenon.studies.runner import for_training
from tenon.training import layout

if TYPE_CHECKING:
    from tenon.agent import Agent

_OF_AN_AGENT = ("seed", "num_envs", "env_kwargs", "wrappers", "start_from", "workers", "ray")


def run(options: Options, request: PlayerOptions) -> None:
    if "jobs" in options:
        raise UsageError("--jobs is for a study. Add --seeds or a grid, or use --workers.")
    out = folder_for(options)
    agent, arguments = _prepare(out, options, request)
    with agent:
        try:
            agent.learn(**arguments)
        except BaseException as stop:
            if not isinstance(stop, Exception) and (out / layout.LATEST).exists():
                say(options, f"Stopped. To go on from the last save, {how_to_resume(options, out)}")
            raise
        if "save_path" in options:
            agent.save(options["save_path"])
    where = f" The run is in {out}" if out.exists() else ""
    say(options, f"Trained for {agent.steps:,} steps.{where}")


def prepare_from(config: dict[str, Any]) -> tuple["Agent", dict[str, Any]]:
    options, request = merge(config, {})
    agent, arguments = _prepare(options["out"], for_training(options), request)
    return agent, {"evaluate_opponents": opponents(options.get("evaluate_opponents"))} | arguments


def settings_for(config: dict[str, Any]) -> dict[str, dict[str, Any]]:
    """Returns, by seat, the settings that a new run of the config would have."""
    # The run itself will give any warning.
    with warnings.catch_warnings(action="ignore"):
        agent = _new_agent(None, *merge(config | {"quiet": True}, {}))
    with agent:
        return {x.place.key: to_plain(x.settings) for x in agent._run.seating.learning}


def _prepare(out: Path, options: Options, request: PlayerOptions) -> tuple["Agent", dict[str, Any]]:
    """Returns the agent, and the arguments for its `learn`."""
    if options.get("resume") and (out / layout.LATEST).exists():
        options = _saved_evaluation(out, options) | options
    schedule = EvaluationSchedule.of(options)
    schedule = schedule and schedule._replace(
        evaluate_opponents=opponents(schedule.evaluate_opponents)
    )
    agent, steps = _agent_and_steps(out, options, request)
    return agent, {"steps": steps} | (schedule._asdict() if schedule else {})


def _saved_evaluation(out: Path, options: Options) -> Options:
    from tenon.envs.fmus.named import names_an_fmu
    from tenon.training.folder import planned_evaluation

    saved = {} if options.get("evaluate_every", True) is None else planned_evaluation(out)
    # A checkpoint must never cause code to be imported.
    for name in {"evaluate_env", "evaluate_opponents"} - options.keys():
        if set(str(saved.get(name))) & set(":<") or names_an_fmu(saved.get(name)):
            raise UsageError(
                f"This run's {name} is {brief(saved[name])}. Name it again: {as_flag(name)}."
            )
    return saved


def _agent_and_steps(out: Path, options: Options, request: PlayerOptions) -> tuple["Agent", int]:
    """Returns the agent, and the number of steps that it has left to train."""
    resume, overwrite, save_path = map(options.get, ("resume", "overwrite", "save_path"))
    if "start_from" in options and "load_path" in options:
        raise UsageError("--load-path goes on with a run, and --start-from begins one. Pass one.")
    if resume and (out / layout.LATEST).exists():
        agent = _load(out / layout.LATEST, out, options, request)
        say(options, f"Resuming at step {agent.steps:,}.")
        return agent, max(_total_steps(out, options) - agent.steps, 0)
    if save_path and save_path.exists() and not overwrite:
        raise TenonError(f"{save_path} exists. Choose another --save-path, or pass --overwrite.")
    run_dir = layout.Overwritable(out) if overwrite else out
    if "load_path" in options:
        agent = _load(layout.checkpoint_at(options["load_path"]), run_dir, options, request)
    else:
        agent = _new_agent(run_dir, options, request)
    if resume:
        say(options, f"{out} holds no run yet, so this one starts at the beginning.")
    return agent, options.get("steps", DEFAULT_STEPS)


def _new_agent(
    run_dir: os.PathLike[str] | None, options: Options, request: PlayerOptions
) -> "Agent":
    options = with_its_model(options)
    if "part" in options and "start_from" not in options:
        raise UsageError("--part is for a saved run. Use --encoder, --torso or --distribution.")
    source = source_setting(request)
    # This validates the settings before any slow reading of data.
    request.players()
    if source is None:
        require_an_environment(options)
    data = _with_data(request, options, is_needed="env" not in options)
    algorithm = request.players()
    from tenon.agent import Agent
    from tenon.cli.saved import parts_named
    from tenon.training.saved_agents import saved_agent

    if "part" in options:
        saved = saved_agent("start_from", options["start_from"], parts_named(options["part"]))
        options = options | {"start_from": saved}
    return Agent(
        options.get("env") or data.spaces,
        algorithm,
        **{name: options[name] for name in (*_OF_AN_AGENT, *CONTROL_OPTIONS) if name in options},
        baseline=rule_from(options["baseline"]) if "baseline" in options else None,
        budget=Budget.of(options),
        run_dir=run_dir,
        progress=not options.get("quiet"),
    )


def _with_data(request: PlayerOptions, options: Options, is_needed: bool = False) -> Any:
    """Reads a table and replaces its name in the settings. The learner reads other formats."""
    source, settings = source_setting(request), request.common.settings
    if source is None or not (is_needed or is_a_table(settings[source])):
        require_no_table_flags(options)
        return None
    data, summary = read_data(settings[source], options)
    if summary:
        settings[source] = data
        say(options, "\n  ".join(summary))
    return data


def _load(
    file: Path, run_dir: os.PathLike[str], options: Options, request: PlayerOptions
) -> "Agent":
    from tenon.agent import load
    from tenon.cli import saved
    from tenon.training.env_record import EnvRecord

    saved.require_agreement(file, options, same_environment=file.parent == run_dir)
    options = with_its_model(options)
    has_none = "env" not in options and not EnvRecord.in_file(file).has_a_simulator
    env = None if has_none else saved.environment_for(file, options)
    source, settings = source_setting(request), request.common.settings
    if source and is_a_table(settings[source]) and not Path(settings[source]).exists():
        say(options, f"{settings.pop(source)} isn't there, so the checkpoint's own copy is used.")
    else:
        _with_data(request, options)
    changes, parts = saved.changes_and_parts(file, request)
    parts |= {"baseline": rule_from(options["baseline"])} if "baseline" in options else {}
    changes |= {"authority": options["authority"]} if "authority" in options else {}
    agent = load(
        file,
        env=env,
        parts=parts | saved.parts_named(options.get("part", [])),
        settings=changes,
        workers=options.get("workers"),
        ray=options.get("ray"),
        run_dir=run_dir,
        progress=not options.get("quiet"),
    )
    budgets = [seat.interface.budget for seat in agent._run.seating.learning]
    if (budget := Budget.of(options)) and any(each != budget for each in budgets):
        raise TenonError(f"{file} was trained with another budget. Use --start-from to change it.")
    for name in options.keys() & {"max_change", "setpoints"}:
        if any(
            vars(x.interface.control)[name] != options[name] for x in agent._run.seating.learning
        ):
            raise TenonError(
                f"{file} was trained with another {name}. Use --start-from to change it."
            )
    return agent


def _total_steps(out: Path, options: Options) -> int:
    """Returns the step at which a resumed run ends: as planned, unless --steps is given."""
    from tenon.training.folder import planned_steps

    first, last = planned_steps(out)
    return first + options["steps"] if "steps" in options else last
