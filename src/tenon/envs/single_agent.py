"""Environments with one agent, which acts in all copies at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tenon.data.trajectory import Trajectory, View
from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.faults import blame
from tenon.errors import TenonError, brief
from tenon.settings.players import Name
from tenon.spaces.leaves import MisfitError
from tenon.spaces.tree import Space


class StepResult(NamedTuple):
    """One step's result in each slot."""

    view: View
    reward: Sequence[float]
    terminated: Sequence[bool]
    truncated: Sequence[bool]
    valid: Sequence[bool]
    extras: Any = ()
    """For each slot what `AgentSpec.extras` gives, or nothing if nothing was asked for."""
    lost_life: np.ndarray | None = None
    """Where something ended that is less than an episode."""
    failed: Collection[int] = ()
    """The slots whose environment failed. Their rows aren't valid, and their episodes are over."""

    @property
    def ended(self) -> np.ndarray:
        return np.logical_or(self.terminated, self.truncated)


class SingleAgentBatch(EnvBatch):
    """A slot for each copy, in which episodes follow one another."""

    seeds_each_episode: bool
    """Otherwise a slot's episodes all flow from the seed of the last `reset`."""

    view: View
    """What each slot's next action is chosen on. Its arrays are never written to again."""
    raw: Sequence[tuple[Any, Any]] = ()
    """Each slot's observation and mask as they came, for a player that takes them so."""

    def __init__(self, size: int, spec: AgentSpec) -> None:
        super().__init__(size, {None: spec})
        self.interface = spec.interface

    @abstractmethod
    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> StepResult:
        """Steps each slot, or at least the active ones."""

    @abstractmethod
    def renew(self, next_seed: Callable[[int], int]) -> None:
        """Begins a new episode in each slot where the last step ended one."""

    def step_members(self, members: Mapping[int, Any]) -> StepResult:
        """Steps those slots with members of the action space. Only one that has `raw` can."""
        raise NotImplementedError

    def seen(self, copy: int = 0) -> dict[Name, View]:
        return {None: self.view.rows(slice(copy, copy + 1))}

    def get_state(self) -> list[np.ndarray] | None:
        """All copies' state, if it can be saved. Otherwise their actions have to be repeated."""
        return None

    def set_state(self, state: list[np.ndarray]) -> None:
        """After a reset. Raises a TenonError that says why, if it can't be done."""
        raise TenonError("the saved state is a JAX environment's")

    def as_learnt(self, trajectory: Trajectory, results: Sequence[StepResult]) -> Trajectory:
        """The steps as a learner is to get them."""
        return trajectory

    def _watched(self, result: StepResult) -> StepResult:
        if self.info_watch.awaited:
            rows = zip(result.extras, result.ended, result.valid, strict=True)
            self.info_watch.see((None, extras, ended) for extras, ended, valid in rows if valid)
        return result

    @contextmanager
    def _blaming(self, resetting: bool) -> Iterator[None]:
        try:
            yield
        except MisfitError as error:
            raise blame(self._who(error.row, resetting), error) from None
        except Exception as error:
            raise blame(self._who(None, resetting), error) from error


class BatchedEnv(ABC):
    """An environment that makes all its copies itself, and steps them at once."""

    observation_space: Space
    action_space: Space
    max_episode_steps: int | None = None
    stacks_frames = False
    compiles = False
    """Whether its steps can be a part of a JAX program."""
    arguments: Mapping[str, Any] = {}
    """Those that it was made with though the user left them out, for a checkpoint to keep."""

    @abstractmethod
    def open(self, spec: AgentSpec, copies: int) -> SingleAgentBatch: ...


def reset_result(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and hasattr(result[1], "keys")):
        raise TenonError(f"reset returned {brief(result)}, not (observation, info). Return both.")
    return result[0], result[1]


def wrong_step_result(result: Any) -> TenonError:
    is_miscounted = isinstance(result, tuple | list) and len(result) != 5
    came = f"{len(result)} values, not five" if is_miscounted else brief(result)
    return TenonError(
        f"step returned {came}. Return (observation, reward, terminated, truncated, info), in "
        "that order."
    )
