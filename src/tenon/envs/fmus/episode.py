"""Simulates a task's episodes in one instance of its FMU."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from tenon.envs.fmus.description import Variable
from tenon.envs.fmus.inputs import TIME
from tenon.envs.fmus.instance import FMUError, Instance, Port
from tenon.envs.fmus.stepping import CoSimulation, ModelExchange
from tenon.envs.fmus.task import Task
from tenon.errors import TenonError

_TRIAL_STEPS, _MOST_SUBSTEPS = 32, 4096
_ACCURACY = 0.002
"""How far halving an Euler step may move a variable, as a share of its range in the trial."""


class Values(dict[str, float]):
    """The variables at one time. They are those that the task's functions read in a trial."""

    def __missing__(self, name: str) -> float:
        raise TenonError(
            f"A function reads {name!r}, which it didn't in a trial call, so that wasn't fetched "
            "from the FMU. Check the name, and read it at the top of the function."
        )


class Simulation:
    """An episode at a time. `values` holds the variables at the present step."""

    def __init__(self, task: Task) -> None:
        self._task = task
        self._instance: Instance = (
            ModelExchange(task.description, task.period / (task.substeps or 1))
            if task.exchanges
            else CoSimulation(task.description, task.substeps or 1)
        )
        # An array is written whole, so its constant elements have to be written with the others.
        arrays = {x.declared for x in (*task.bounds, *task.driven)}
        self._constant = [x for x in task.draws if x.declared in arrays and x not in task.bounds]
        self._written = [*task.bounds, *task.driven, *self._constant]
        self._inputs = Port(self._instance, self._written)
        self._outputs = Port(self._instance, task.read)
        self._action_names = [x.name for x in task.bounds]
        self._names = [*self._action_names, *(x.name for x in task.read), TIME, *task.tabled]
        self.values = Values()
        self.steps = 0

    @property
    def is_usable(self) -> bool:
        return not self._instance.has_failed_fatally

    def begin(self, rng: np.random.Generator) -> None:
        """Draws an episode, and simulates its warm-up."""
        task = self._task
        starts = {variable: draw(rng) for variable, draw in task.draws.items()}
        low, high = task.start_times
        first = low + task.period * rng.integers(int((high - low) / task.period + 1e-9) + 1)
        times = first + task.period * np.arange(task.warmup_steps + task.episode_steps + 1)
        held = [x.name for x in task.driven if x.declared.variability != "continuous"]
        table = task.table.at(times, held) if task.table else np.zeros((len(times), 0))
        self._rows = np.column_stack([times, table]).tolist()
        driven = table[:, [task.tabled.index(x.name) for x in task.driven]]
        constant = np.tile([starts[x] for x in self._constant], (len(times), 1))
        self._driven = np.hstack([driven, constant]).tolist()
        action = [
            float(np.clip(starts.get(x, x.start or 0), *bounds))
            for x, bounds in task.bounds.items()
        ]
        action = self.typed(action)
        starts |= zip(self._written, action + self._driven[0], strict=True)
        try:
            self._instance.begin(first, starts)
            self._see(action, 0)
        except FMUError:
            raise
        # FMPy raises a plain Exception if it can't make an instance.
        except Exception as error:
            raise self._instance.failure(f"to start{_with(starts.items())}", error) from None
        for _ in range(task.warmup_steps):
            if self.step(action):
                raise self._instance.failure("in the warm-up", RuntimeError("it asked to stop"))

    def step(self, action: list[float]) -> bool:
        """Applies the action for one period, and returns whether the FMU asks to stop."""
        step, time = self.steps, self.values[TIME]
        inputs = action + self._driven[step]
        for name, value in zip(self._action_names, action, strict=True):
            self.values[name] = value
        try:
            stops = self._instance.advance(time, self._task.period, self._inputs, inputs)
            self._see(action, step + 1)
        except Exception as error:
            given = zip(self._written, inputs, strict=True)
            raise self._instance.failure(f"at {time:g} s{_with(given)}", error) from None
        return stops

    def typed(self, action: list[float]) -> list[float]:
        """Returns the action with its whole numbers as integers, which a function can index by."""
        return [
            x if y.is_real else round(x) for x, y in zip(action, self._task.bounds, strict=True)
        ]

    def close(self) -> None:
        self._instance.close()

    def find_substeps(self) -> int:
        """Halves an Euler step until that no longer changes a trial, and keeps the shorter one."""
        instance, before = self._instance, None
        assert isinstance(instance, CoSimulation)
        while instance.substeps <= _MOST_SUBSTEPS:
            now = self._trial()
            if _agree(before, now):
                return instance.substeps
            before, instance.substeps = now, 2 * instance.substeps
        # If every trial has failed, its error says more than the one below.
        self.begin(np.random.default_rng(0))
        raise TenonError(
            f"{self._task.description.path.name} takes Euler steps, and {_MOST_SUBSTEPS:,} in a "
            "period aren't enough for its results to settle. Pass model_exchange=True, export it "
            "with --fmiFlags=s:cvode, or choose a step_size."
        )

    def _trial(self) -> np.ndarray | None:
        """Returns the variables under fixed random actions, for as long as the FMU bears those."""
        task, rng, rows = self._task, np.random.default_rng(0), []
        low, high = np.transpose(list(task.bounds.values()))
        try:
            self.begin(rng)
            for _ in range(min(_TRIAL_STEPS, task.episode_steps)):
                rows.append(list(self.values.values()))
                if self.step(self.typed(rng.uniform(low, high, len(low)).tolist())):
                    break
            rows.append(list(self.values.values()))
        except FMUError:
            if not self.is_usable:
                raise
        return np.array(rows) if len(rows) > 1 and np.isfinite(rows).all() else None

    def _see(self, action: list[float], step: int) -> None:
        values = action + self._outputs.read() + self._rows[step]
        self.values, self.steps = Values(zip(self._names, values, strict=False)), step


def _agree(coarse: np.ndarray | None, fine: np.ndarray | None) -> bool:
    if coarse is None or fine is None or len(coarse) != len(fine):
        return False
    return bool((abs(fine - coarse) <= _ACCURACY * np.ptp(fine, axis=0) + 1e-9 * abs(fine)).all())


def _with(values: Iterable[tuple[Variable, Any]]) -> str:
    listed = [f"{x.name}={y if isinstance(y, str) else format(y, 'g')}" for x, y in values]
    return f", with {', '.join(listed[:20])}" if listed else ""
