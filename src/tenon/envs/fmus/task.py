"""The task that a user sets in an FMU, checked against what the FMU declares."""

import math
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
from gymnasium import spaces

from tenon.envs.fmus.description import Description, Variable
from tenon.envs.fmus.environment import REQUIRED
from tenon.envs.fmus.inputs import TIME, InputTable
from tenon.errors import TenonError, brief, warn
from tenon.settings.table import DURATION, NAMES
from tenon.settings.values import NUMBER, SWITCH, count
from tenon.spaces.table_record import TableRecord

Function = Callable[[Mapping[str, float], Mapping[str, float]], Any]
Draw = Callable[[np.random.Generator], Any]

_MOMENT = NUMBER | DURATION

CONTINUOUS, DISCRETE = "continuous", "discrete"
"""The keys of an action that has both real and whole numbers."""


@dataclass(frozen=True)
class Options:
    """The arguments of `FMU`, as they were given."""

    observations: Any = None
    actions: Any = None
    reward: Any = None
    period: Any = None
    episode_steps: Any = None
    parameters: Any = None
    inputs: Any = None
    reading: Any = None
    costs: Any = None
    terminated: Any = None
    warmup: Any = None
    start_time: Any = None
    step_size: Any = None
    model_exchange: Any = None


class Task:
    """What to set, read and compute in an FMU. All of its instances share it."""

    def __init__(self, description: Description, given: Options) -> None:
        self.description = description
        self.table: InputTable | None = None
        if missing := [name for name in REQUIRED if getattr(given, name) is None]:
            raise TenonError(
                f"An FMU needs {', '.join(missing)}. For a config to start from, run: tenon check "
                f"--env {description.path.name}"
            )
        self.period = DURATION.read("period", given.period)
        self.episode_steps = count().read("episode_steps", given.episode_steps)
        warmup = DURATION.read("warmup", given.warmup) if given.warmup else 0.0
        self.warmup_steps = math.ceil(warmup / self.period - 1e-9)
        self._choose_a_solver(given)

        self.observed = description.expanded(NAMES.read("observations", given.observations))
        self.bounds = self._bounds(_mapping("actions", given.actions, "{'valve': (0, 100)}"))
        self.reward = _function("reward", given.reward)
        self.terminated = given.terminated and _function("terminated", given.terminated)
        costs = _mapping("costs", given.costs or {}, "{'hot': function}")
        self.costs = {name: _function(f"The cost {name}", each) for name, each in costs.items()}
        self.draws = dict(self._draws(_mapping("parameters", given.parameters or {}, "{'k': 2}")))

        functions = {"reward": self.reward, "terminated": self.terminated} | self.costs
        roles = {
            name: role
            for role, x in functions.items()
            if x
            for name in _names_read_by(x, description)
        }
        roles |= dict.fromkeys(self.observed, "observations")
        if given.inputs is not None:
            self.table = self._table(given, list(roles))
        self.tabled = self.table.names if self.table else []
        self.driven = [description.variables[x] for x in self.tabled if x in description.variables]
        """The FMU's inputs that follow the table."""
        own = {TIME, *self.tabled, *(x.name for x in self.bounds)}
        self.read = [self.readable(name, role) for name, role in roles.items() if name not in own]
        """The variables that are read from the FMU after each step."""
        self.start_times = self._start_times(given.start_time)

    def readable(self, name: str, role: str) -> Variable:
        unused = self.table.unused if self.table else ()
        if not (variable := self.description.find(name, role, unused)).is_a_number:
            raise TenonError(f"{role} names {name}, which is no number. Name another variable.")
        return variable

    @property
    def action_names(self) -> dict[str, list[str]]:
        """The names of the real inputs and of the whole ones, under their keys."""
        kinds = {CONTINUOUS: True, DISCRETE: False}
        names = {key: [x.name for x in self.bounds if x.is_real == y] for key, y in kinds.items()}
        return {key: own for key, own in names.items() if own}

    def action_space(self) -> Any:
        bounds, boxes = {x.name: y for x, y in self.bounds.items()}, {}
        for key, names in self.action_names.items():
            dtype: Any = np.float64 if key == CONTINUOUS else np.int64
            boxes[key] = spaces.Box(*np.array([bounds[x] for x in names], dtype).T, dtype=dtype)
        return spaces.Dict(list(boxes.items())) if len(boxes) > 1 else boxes.popitem()[1]

    def record(self) -> TableRecord:
        """Returns the names, units and period that an agent keeps, for messages and exports."""
        actions = self.action_names
        columns = {"observation": self.observed} | {
            f"action[{key!r}]" if len(actions) > 1 else "action": x for key, x in actions.items()
        }
        names = (name for own in columns.values() for name in own)
        known = list(filter(None, map(self.description.variables.get, names)))
        units = {x.name: x.unit for x in known if x.unit}
        types = {
            x.name: "Boolean" if x.declared.type == "Boolean" else "Integer"
            for x in known
            if not x.is_real
        }
        return TableRecord(columns, {}, {}, self.period, units, types)

    def _choose_a_solver(self, given: Options) -> None:
        description = self.description
        self.exchanges = not description.model.coSimulation
        """Whether FMPy's solver integrates the model."""
        if given.model_exchange is not None:
            self.exchanges = SWITCH.read("model_exchange", given.model_exchange)
        wanted = "model exchange" if self.exchanges else "co-simulation"
        if wanted not in description.interfaces:
            raise TenonError(f"{description.path.name} has no {wanted}. Leave model_exchange out.")
        fixed = None if self.exchanges else description.fixed_step
        step = DURATION.read("step_size", given.step_size) if given.step_size else fixed
        is_open = not (step or self.exchanges) and description.takes_euler_steps
        self.substeps = None if is_open else math.ceil(self.period / (step or math.inf) - 1e-9) or 1
        """The simulator's steps in a period, or None if a trial is to find how many it needs."""
        ratio = self.period / (self.substeps or 1) / fixed if fixed else 1
        if not math.isclose(ratio, max(round(ratio), 1), rel_tol=1e-6):
            raise TenonError(
                f"{description.path.name} takes only steps of {fixed:g} s. Make period and any "
                "step_size multiples of that."
            )

    def _bounds(self, actions: Mapping[str, Any]) -> dict[Variable, tuple[float, float]]:
        bounds = {}
        for name, given in self._by_element(actions).items():
            if not (variable := self.readable(name, "actions")).is_an_input:
                inputs = [x.name for x in self.description.variables.values() if x.is_an_input]
                raise TenonError(
                    f"actions names {name}, which is no input. Those are {brief(inputs)}."
                )
            low, high = _range(f"The bounds of {name}", variable.bounds if given is None else given)
            if low == high:
                raise TenonError(
                    f"{name} can only be {low:g}. Widen that, or put it in parameters."
                )
            variable.require_within_bounds(low, high)
            bounds[variable] = low, high
        if not bounds:
            raise TenonError("actions is empty. Give an input's bounds, as in {'valve': (0, 100)}.")
        # The real numbers come first, as they do in the action.
        return dict(sorted(bounds.items(), key=lambda each: not each[0].is_real))

    def _draws(self, parameters: Mapping[str, Any]) -> list[tuple[Variable, Draw]]:
        draws = []
        for name, given in self._by_element(parameters).items():
            if not (variable := self.description.find(name, "parameters")).takes_a_start:
                settable = [x.name for x in self.description.variables.values() if x.takes_a_start]
                alike = ", ".join(([x for x in settable if name in x] or settable)[:8])
                raise TenonError(
                    f"parameters names {name}, which the FMU computes or keeps fixed. Name a "
                    f"parameter, an input or a start value, such as: {alike}."
                )
            draws.append((variable, given if callable(given) else _draw(variable, given)))
        # The order in which they are written then changes no draw.
        return sorted(draws, key=lambda each: each[0].name)

    def _by_element(self, given: Mapping[str, Any]) -> dict[str, Any]:
        return {
            x: value for name, value in given.items() for x in self.description.expanded([name])
        }

    def _table(self, given: Options, read: Sequence[str]) -> InputTable:
        variables = self.description.variables
        inputs = [x for x in variables.values() if x.is_an_input and x.is_a_number]
        free = [x.name for x in inputs if x not in self.bounds and x not in self.draws]
        wanted = {x: variables[x].unit for x in free}
        wanted |= dict.fromkeys(x for x in read if x not in (*variables, TIME))
        reading = _mapping("reading", given.reading or {}, "{'day_first': True}")
        table = InputTable(given.inputs, wanted, reading)
        for variable in (variables[x] for x in table.names if x in variables):
            variable.require_within_bounds(*np.unique(table.values_of(variable.name)))
        if table.unused and (idle := [x for x in free if x not in table.names]):
            warn(
                f"The inputs {brief(idle)} stay at their start values, and the table's columns "
                f"{brief(table.unused)} aren't used. If they belong together, rename the columns. "
                "If not, put those inputs into parameters."
            )
        return table

    def _start_times(self, given: Any) -> tuple[float, float]:
        """Returns the earliest and the latest time at which an episode's warm-up may begin."""
        length = (self.warmup_steps + self.episode_steps) * self.period
        first, last = self.table.span if self.table else (-math.inf, math.inf)
        if isinstance(given, list | tuple):
            low, high = _range("start_time", [_MOMENT.read("start_time", x) for x in given])
        elif given is not None:
            low = high = _MOMENT.read("start_time", given)
        elif self.table:
            low, high = first, max(last - length, first)
        else:
            low = high = self.description.experiment("startTime") or 0.0
        # The last row holds for one period, as in a log with a row for each step.
        if low < first or high + length > last + self.period * (1 + 1e-9):
            raise TenonError(
                f"inputs runs from {first:g} to {last:g} s, and the episodes with their warm-up "
                f"run from {low:g} to {high + length:g} s. Give more rows, or fewer episode_steps."
            )
        return low, high


class _Trial(dict[str, Any]):
    """Answers each name that it is asked for with the variable's start value, or else with 1."""

    def __init__(self, description: Description) -> None:
        self._variables = description.variables

    def __missing__(self, name: str) -> Any:
        variable = self._variables.get(name)
        start = variable.start if variable and variable.start else 1
        return self.setdefault(
            name, int(start) if variable and not variable.is_real else np.float64(start)
        )


def _names_read_by(function: Function, description: Description) -> list[str]:
    """Returns the names that a trial call reads, and the variables that the code spells out."""
    names = _Trial(description)
    # Any fault shows again in the real call.
    with suppress(Exception), np.errstate(all="ignore"):
        function(names, names)
    spelt = map(description.variables.get, _texts_in(getattr(function, "__code__", None)))
    return [*names, *(x.name for x in spelt if x and x.is_a_number)]


def _texts_in(code: Any) -> Iterator[str]:
    for constant in getattr(code, "co_consts", ()):
        yield from [constant] if isinstance(constant, str) else _texts_in(constant)


def _function(role: str, given: Any) -> Function:
    if isinstance(given, str):
        return lambda row, after: after[given]
    if not callable(given):
        raise TenonError(
            f"{role} takes a variable's name or a function (row, after), not {brief(given)}."
        )
    return given


def _mapping(role: str, given: Any, example: str) -> Mapping[str, Any]:
    if not isinstance(given, Mapping):
        raise TenonError(f"{role} takes a mapping, such as {example}, not {brief(given)}.")
    # TOML reads the key `tank.level` as a table within a table.
    nested = {x: _mapping(role, y, example) for x, y in given.items() if isinstance(y, Mapping)}
    flat = {f"{x}.{key}": each for x, inner in nested.items() for key, each in inner.items()}
    return {str(x): y for x, y in given.items() if x not in nested} | flat


def _range(what: str, given: Any) -> tuple[float, float]:
    with suppress(TypeError, ValueError):
        low, high = map(NUMBER.parse, () if isinstance(given, str) else given)
        if low <= high:
            return low, high
    raise TenonError(f"{what} must be (low, high), and both finite, not {brief(given)}.")


def _draw(variable: Variable, given: Any) -> Draw:
    if not variable.is_a_number:
        return lambda rng: str(given)
    given = int(given) if isinstance(given, bool | np.bool_) else given
    is_drawn = isinstance(given, list | tuple | np.ndarray)
    low, high = (
        _range(variable.name, given) if is_drawn else [NUMBER.read(variable.name, given)] * 2
    )
    variable.require_within_bounds(low, high)
    if variable.is_real:
        return lambda rng: rng.uniform(low, high)
    return lambda rng: rng.integers(int(low), int(high), endpoint=True)
