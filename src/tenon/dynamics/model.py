"""`DynamicsModel`, the public model of a plant."""

import os
from collections.abc import Callable, Mapping, Sequence
from contextlib import suppress
from functools import cached_property
from typing import Any, Self

import numpy as np

from tenon.datasets.demonstrations.demonstrations import Demonstrations, functions_of
from tenon.dynamics import file, logged_controller
from tenon.dynamics.columns import Columns
from tenon.dynamics.fitted import Fitted, fit
from tenon.dynamics.functions import Function, UnusableFunctionError
from tenon.dynamics.needs import PolicyNeeds
from tenon.dynamics.objective import Objective, costs_in
from tenon.dynamics.rows import Rows
from tenon.dynamics.simulator import Simulator
from tenon.dynamics.spaces import columns_of
from tenon.errors import TenonError, brief, needing, one_line, warn
from tenon.settings.values import PATH, SEED, count

PathLike = str | os.PathLike[str]
StepFunction = Callable[[Mapping[str, Any], Mapping[str, Any]], Any]


class DynamicsModel:
    """A model of a plant, fitted to its log. Pass it as `env`, and print it for its report.

    Make one with `fit` or `load`. Evaluations in it use members of its ensemble and stretches of
    the log that training in it never gets.
    """

    def __init__(
        self, fitted: Fitted, functions: Mapping[str, Any], costs: Mapping[str, Any]
    ) -> None:
        self._fitted, self._given = fitted, (dict(functions), dict(costs))
        self._objective = Objective.of(fitted.plant, fitted.support, *self._given, fitted.learnt)
        self._name = "<a DynamicsModel>"
        """What runs call it: the file that it was loaded from, if any."""
        self._simulators: dict[bool, Simulator] = {}

    @classmethod
    def fit(
        cls,
        log: Demonstrations,
        *,
        disturbances: Sequence[str] = (),
        reward: StepFunction | None = None,
        costs: Mapping[str, StepFunction] | None = None,
        terminated: StepFunction | None = None,
        episode_steps: int | None = None,
        seed: int = 0,
        start_from: "DynamicsModel | None" = None,
    ) -> Self:
        """Fits a model to a log of numbers and choices.

        Args:
            disturbances: The observed columns or keys that actions don't affect, such as setpoints
                and the weather. They are replayed from the log.
            reward: A function of `(row, after)`, as in `Demonstrations.from_table`. The default is
                the log's own function. Without one, the reward is learnt from its logged values.
            costs: Such functions by name. Each is a key of `info`, for `limits` and comparisons.
            terminated: Like `reward`.
            episode_steps: The length of an episode in the model. The default is that of the logged
                ones, and at most 500.
            start_from: An earlier model. Its log is added to this one, and fitting goes on from its
                weights, with its disturbances, history and functions.
        """
        if not isinstance(start_from, DynamicsModel | None):
            raise TenonError(f"start_from takes a DynamicsModel, not {brief(start_from)}.")
        earlier = start_from._fitted if start_from else None
        columns = columns_of(log)
        columns = earlier.plant.columns.continued_by(columns) if earlier else columns
        rows, named = Rows.of(log, columns), costs_in(costs)
        functions, earlier_costs = start_from._given if start_from else ({}, {})
        functions = functions | _usable(functions_of(log), rows, columns)
        functions, named = functions | _given(reward, terminated), earlier_costs | named
        if start_from:
            start_from._require_functions(functions | named, "to fit")
        for name, function in (functions | named).items():
            # A fault should show now, and not after minutes of fitting.
            Function.tried(name, function, rows, columns)
        steps = None if episode_steps is None else count(2).read("episode_steps", episode_steps)
        replayed = _disturbances(disturbances, columns)
        fitted = fit(
            rows, columns, replayed, functions, named, steps, SEED.read("seed", seed), earlier
        )
        for warning in fitted.report.warnings:
            warn(warning)
        return cls(fitted, functions, named)

    @classmethod
    def load(
        cls,
        path: PathLike,
        *,
        reward: StepFunction | None = None,
        costs: Mapping[str, StepFunction] | None = None,
        terminated: StepFunction | None = None,
    ) -> Self:
        """Loads a model. A file holds no code, so pass its functions again, or others instead."""
        model = cls(file.read(PATH.read("path", path)), _given(reward, terminated), costs_in(costs))
        model._name = os.fspath(path) if str(path).lower().endswith(".tenon") else model._name
        return model

    def save(self, path: PathLike) -> None:
        """Saves the model to one file, atomically. The file holds the log too."""
        file.write(PATH.read("path", path), self._fitted)

    @property
    def observation_space(self) -> Any:
        return self._fitted.plant.columns.spaces.observation

    @property
    def action_space(self) -> Any:
        return self._fitted.plant.columns.spaces.action

    @property
    def episode_steps(self) -> int:
        return self._fitted.episode_steps

    def simulate(self, log: Demonstrations, warmup: int = 50) -> list[Any]:
        """Returns each episode's observations as predicted from its actions and disturbances.

        Each is `[step, ...]` in raw units, or a Dict of such arrays. The first `warmup` steps are
        the log's own. The rest are the mean of the members' free runs, without noise.
        """
        plant, warmup = self._fitted.plant, count(1).read("warmup", warmup)
        columns = plant.columns.continued_by(columns_of(log))
        return list(map(columns.observation, plant.free_runs(Rows.of(log, columns), warmup)))

    def plot(self, path: PathLike) -> None:
        """Draws the report's errors and step responses, as PNG, SVG or PDF."""
        if (out := PATH.read("path", path)).suffix.lower() not in (".png", ".svg", ".pdf"):
            raise TenonError(f"A plot's name must end in .png, .svg or .pdf, and is {out}.")
        with needing("plot", "Drawing a model's report"):
            from tenon.dynamics.drawing import draw
        plant = self._fitted.plant
        draw(self._fitted.report, [plant.columns.names[x] for x in plant.structure.predicted], out)

    def __str__(self) -> str:
        fitted = self._fitted
        return fitted.report.text(fitted.plant, fitted.learnt, fitted.episode_steps)

    def __repr__(self) -> str:
        plant = self._fitted.plant
        readings = plant.columns.listed(plant.structure.predicted)
        return one_line(
            f"<tenon.DynamicsModel of {readings}, from {len(plant.rows.steps):,} steps>"
        )

    @cached_property
    def _policy_needs(self) -> PolicyNeeds:
        reward = self._objective.reward
        return PolicyNeeds.of(self._fitted.plant, reward.on_the_host if reward else None)

    def _require_functions(self, given: Mapping[str, Any], how: str) -> None:
        if missing := [x for x in self._fitted.needs if x not in given]:
            raise TenonError(
                f"The model had functions, and a file holds no code. Pass "
                f"{', '.join(missing)} again, {how}."
            )

    def _simulator(self, judges: bool) -> Simulator:
        fitted, (functions, costs) = self._fitted, self._given
        self._require_functions(
            functions | costs, "to DynamicsModel.load, or as --part NAME=FILE.py:name"
        )
        if self._objective.reward is None:
            raise TenonError(
                "The model has no reward, since its log had none. Pass a function as reward to "
                "DynamicsModel.fit or load, or as --part reward=FILE.py:name."
            )
        if judges not in self._simulators:
            self._simulators[judges] = fitted.simulator(self._objective, judges)
        return self._simulators[judges]

    def _play_as_logged(self, keys: np.ndarray) -> logged_controller.Played:
        return logged_controller.played(self._simulator(True), self._fitted.feedback, keys)


def _given(reward: Any, terminated: Any) -> dict[str, Any]:
    return {x: y for x, y in {"reward": reward, "terminated": terminated}.items() if y is not None}


def _usable(functions: Mapping[str, Any], rows: Rows, columns: Columns) -> dict[str, Any]:
    """Returns the log's functions that a model can run. The others' values are learnt."""
    usable = {}
    for name, function in functions.items():
        with suppress(UnusableFunctionError):
            Function.tried(name, function, rows, columns)
            usable[name] = function
    return usable


def _disturbances(given: Any, columns: Columns) -> list[int]:
    names = [given] if isinstance(given, str | int) else given
    if not isinstance(names, Sequence | set):
        raise TenonError(f"disturbances takes a list of names, not {brief(given)}.")
    names = (f"observation[{x}]" if isinstance(x, int) else x for x in names)
    found = sorted(
        {int(x) for name in names for x in columns.find(name, "disturbances names").flat}
    )
    if actions := [x for x in found if x >= columns.observed]:
        raise TenonError(f"disturbances names the action {columns.listed(actions)}. Leave it out.")
    return found
