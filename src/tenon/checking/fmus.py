"""Lists an FMU's variables, and writes a config for it. Neither runs its code."""

import math
from collections.abc import Sequence
from pathlib import Path

import tomli_w

from tenon.envs.fmus.description import Description, Variable
from tenon.errors import aligned, one_line

_MOST_LISTED, _MOST_IN_A_CONFIG = 200, 24
_EPISODE_STEPS = 200


def survey(path: str) -> list[str]:
    description = Description(Path(path).expanduser())
    model = description.model
    tool = f", from {model.generationTool}" if model.generationTool else ""
    lines = [
        f"{model.modelName}: FMI {model.fmiVersion}, {' and '.join(description.interfaces)}{tool}"
    ]
    if description.is_alone_in_a_process:
        lines.append("It allows one instance in a process, so each environment gets a worker.")
    groups: dict[str, list[Variable]] = {x: [] for x in ("input", "output", "parameter", "other")}
    for variable in description.variables.values():
        groups.get(variable.declared.causality, groups["other"]).append(variable)
    for causality, variables in ((x, y) for x, y in groups.items() if y):
        heading = [f"{causality.title()}s", "Unit", "Start", "Range", ""]
        lines += ["", aligned([heading, *map(_cells, variables[:_MOST_LISTED])])]
        lines += [f"and {len(variables) - _MOST_LISTED:,} more"] * (len(variables) > _MOST_LISTED)
    numeric = ([x for x in groups[key] if x.is_a_number] for key in ("input", "output"))
    return [*lines, "", _config(path, description, *numeric)]


def _cells(variable: Variable) -> list[str]:
    low, high = variable.bounds
    is_bounded = variable.is_a_number and (low, high) != (-math.inf, math.inf)
    start = variable.declared.start or "" if variable.start is None else f"{variable.start:g}"
    unit = variable.unit or ("" if variable.is_real else f"({variable.declared.type})")
    span = f"{low:g} to {high:g}" * is_bounded
    return [variable.name, unit, start, span, (variable.declared.description or "")[:60]]


def _config(
    path: str, description: Description, inputs: Sequence[Variable], outputs: Sequence[Variable]
) -> str:
    """Takes the inputs that have bounds as the actions, or all of them if none has."""
    bounded = {x.name: list(x.bounds) for x in inputs if math.isfinite(x.bounds[1] - x.bounds[0])}
    bounded = {
        x.name: bounded[x.name] for x in inputs if x.is_real and x.name in bounded
    } or bounded
    actions = bounded or {x.name: [0.0, 1.0] for x in inputs}
    states = (x.declared.derivative for x in description.variables.values())
    # OpenModelica gives a state that is also an output a second name, which begins with _D_.
    names = (
        x.name
        for x in (*outputs, *filter(None, states), *inputs)
        if not x.name.startswith(("_D_", "$"))
    )
    observed = [x for x in dict.fromkeys(names) if x not in actions][:_MOST_IN_A_CONFIG]
    task = {
        "observations": observed,
        "reward": "task.py:reward",
        "period": description.fixed_step or 1.0,
        "episode_steps": _EPISODE_STEPS,
        "actions": dict(list(actions.items())[:_MOST_IN_A_CONFIG]),
    }
    example = one_line(repr(observed[0] if observed else "y"))
    advice = [
        "A config to start from, for tenon train --config. Choose the period, in seconds, and",
        f"the actions{'' if bounded else ' with their bounds'}. Put the reward in task.py, as in:",
        f"    def reward(row, after): return -abs(after[{example}] - 1.0)",
    ]
    config = tomli_w.dumps({"env": path, "env_kwargs": task})
    return "".join(f"# {line}\n" for line in advice) + config.rstrip()
