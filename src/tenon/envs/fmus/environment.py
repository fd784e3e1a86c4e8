"""`FMU`, the public environment that a Functional Mock-up Unit simulates."""

import copy
import os
from collections.abc import Callable, Mapping, Sequence
from dataclasses import fields, replace
from operator import itemgetter
from typing import TYPE_CHECKING, Any, Self

import gymnasium
import numpy as np

from tenon.errors import TenonError, brief, nearest, needing
from tenon.settings.values import PATH

if TYPE_CHECKING:
    from tenon.envs.fmus.episode import Simulation
    from tenon.envs.fmus.task import Options

Function = str | Callable[[Mapping[str, float], Mapping[str, float]], Any]
REQUIRED = "observations", "actions", "reward", "period", "episode_steps"


class FMU(gymnasium.Env[np.ndarray, Any]):
    """An environment that an FMU simulates, in FMI 2 or 3. An agent makes its own copies of it.

    An FMU holds code, which runs from the first `reset` on. Times are in seconds, or are text such
    as `"15min"`. Every other number is in the unit that the FMU declares.

    Args:
        path: The `.fmu` file.
        observations: The names of the variables that make up the observation, which is a vector.
            They may also be columns of `inputs`, or `"time"`.
        actions: The inputs that make up the action, each with its `(low, high)`, or with None for
            the FMU's own bounds.
        reward: A variable's name, or a function `(row, after)`. `row` maps names to their values as
            the step's action is chosen, and holds that action. `after` has those at its end.
        period: The time from one action to the next.
        episode_steps: The number of steps after which an episode is truncated.
        parameters: Values for parameters, start values and constant inputs. A pair `(low, high)`
            is drawn uniformly for each episode, and a function is called with a NumPy generator.
        inputs: A table of values over time, as a file, a DataFrame, or a mapping with the key
            `"time"`. The FMU's inputs follow the columns of their names.
        reading: Options of `from_table` for such a file: `time`, `time_unit`, `day_first`,
            `decimal`, `sheet` and `encoding`.
        costs: Like `reward`, by name. They go into `info`, where `limits` finds them.
        terminated: Like `reward`. It says whether the episode has ended in a failure or a success.
        warmup: How long to simulate before the first observation, rounded up to whole periods.
        start_time: The time at which the warm-up begins, or `(low, high)` to draw it. By default it
            is drawn from the span of `inputs`, or is the FMU's own.
        step_size: The simulator's longest step, if that is to be shorter than `period`.
        model_exchange: Whether FMPy's solver integrates the model, where it has its own too.
    """

    def __init__(
        self,
        path: str | os.PathLike[str],
        *,
        observations: Sequence[str],
        actions: Mapping[str, Sequence[float] | None],
        reward: Function,
        period: float | str,
        episode_steps: int,
        parameters: Mapping[str, Any] | None = None,
        inputs: Any = None,
        reading: Mapping[str, Any] | None = None,
        costs: Mapping[str, Function] | None = None,
        terminated: Function | None = None,
        warmup: float | str | None = None,
        start_time: float | Sequence[float] | None = None,
        step_size: float | str | None = None,
        model_exchange: bool | None = None,
    ) -> None:
        given = dict(locals())
        with needing("fmu", "An FMU"):
            from tenon.envs.fmus.description import Description
            from tenon.envs.fmus.task import Options
        self.path = PATH.read("path", path)
        self._description = Description(self.path.absolute())
        self._set_the_task(Options(**{x.name: given[x.name] for x in fields(Options)}))

    def _set_the_task(self, options: "Options") -> None:
        from tenon.envs.fmus.task import Task

        self.options, self._task = options, Task(self._description, options)
        self._simulation: Simulation | None = None
        self._is_playing = False
        self.table, self._max_episode_steps = self._task.record(), self._task.episode_steps
        shape = (len(self._task.observed),)
        self.observation_space = gymnasium.spaces.Box(-np.inf, np.inf, shape, np.float64)
        self.action_space = self._task.action_space()
        self._keys, self._observed = list(self._task.action_names), itemgetter(*self._task.observed)

    @property
    def needs_a_process(self) -> bool:
        """Whether the FMU allows only one instance in a process."""
        return self._description.is_alone_in_a_process

    def copy(self, **changes: Any) -> Self:
        """Returns a new environment for the same FMU, with these arguments replaced whole."""
        require_known(changes)
        other = copy.copy(self)
        if changes:
            other._set_the_task(replace(self.options, **changes))
        return other

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_simulation": None, "_is_playing": False, "_np_random": None}

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[np.ndarray, dict[str, Any]]:
        from tenon.envs.fmus.episode import Simulation

        super().reset(seed=seed)
        # Only loading its library again clears the global variables of such an FMU.
        if self._simulation and (self.needs_a_process or not self._simulation.is_usable):
            self.close()
        if self._simulation is None:
            self._simulation = Simulation(self._task)
        if self._task.substeps is None:
            self._task.substeps = self._simulation.find_substeps()
        self._is_playing = False
        self._simulation.begin(self.np_random)
        self._is_playing = True
        return np.array(self._observed(self._simulation.values), float, ndmin=1), {}

    def step(self, action: Any) -> tuple[np.ndarray, float, bool, bool, dict[str, Any]]:
        task, simulation = self._task, self._simulation
        if simulation is None or not self._is_playing:
            raise TenonError("The FMU has no episode under way. Call reset first.")
        if len(self._keys) > 1:
            applied = [x for key in self._keys for x in np.asarray(action[key]).tolist()]
        else:
            applied = action.tolist() if isinstance(action, np.ndarray) else list(action)
        if len(applied) != len(task.bounds):
            raise TenonError(f"The action {brief(action)} is not in {self.action_space}.")
        row, self._is_playing = simulation.values, False
        stops = simulation.step(applied)
        after = simulation.values
        ends = stops or bool(task.terminated and task.terminated(row, after))
        is_over = simulation.steps == task.warmup_steps + task.episode_steps
        info = {x: float(cost(row, after)) for x, cost in task.costs.items()} if task.costs else {}
        observation = np.array(self._observed(after), float, ndmin=1)
        self._is_playing = not (ends or is_over)
        return observation, float(task.reward(row, after)), ends, is_over and not ends, info

    def close(self) -> None:
        simulation, self._simulation = self._simulation, None
        if simulation is not None:
            simulation.close()

    def __repr__(self) -> str:
        return f"<an FMU of {self.path.name}>"

    __str__ = __repr__


def require_known(arguments: Mapping[str, Any]) -> None:
    known = [name for name in FMU.__init__.__annotations__ if name not in ("path", "return")]
    for name in (name for name in arguments if name not in known):
        raise TenonError(f"An FMU takes no argument {brief(name)}.{nearest(name, known)}")
