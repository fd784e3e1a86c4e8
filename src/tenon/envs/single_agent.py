"""The interface to a batch of single-agent environments, which all step at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import AgentSpec, EnvBatch
from tenon.envs.faults import blame
from tenon.errors import TenonError, brief
from tenon.replay.trajectory import Trajectory, View
from tenon.settings.players import Name
from tenon.spaces.leaves import MisfitError
from tenon.spaces.tree import Space


class StepResult(NamedTuple):
    """The result of one step, with an entry for each slot."""

    view: View
    reward: Sequence[float]
    terminated: Sequence[bool]
    truncated: Sequence[bool]
    valid: Sequence[bool]
    extras: Any = ()
    """The result of `AgentSpec.extras` for each slot. It is empty if none were requested."""
    lost_life: np.ndarray | None = None
    """True for each slot that lost a life, which only the learner treats as an episode's end."""
    failed: Collection[int] = ()
    """The slots whose environment failed. Their rows aren't valid, and their episodes are over."""

    @property
    def ended(self) -> np.ndarray:
        return np.logical_or(self.terminated, self.truncated)


class SingleAgentBatch(EnvBatch):
    """A batch with one slot per environment. Each slot runs one episode after another."""

    seeds_each_episode: bool
    """Whether each episode gets a seed. If not, all follow from the last `reset`'s seed."""

    view: View
    """The input for choosing each slot's next action. Its arrays are never modified later."""
    raw: Sequence[tuple[Any, Any]] = ()
    """Each slot's unconverted observation and mask, for a player that takes raw values."""

    def __init__(self, size: int, spec: AgentSpec) -> None:
        super().__init__(size, {None: spec})
        self.interface = spec.interface

    @abstractmethod
    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> StepResult:
        """Steps the active slots. An implementation may step the others too."""

    @abstractmethod
    def renew(self, next_seed: Callable[[int], int]) -> None:
        """Begins a new episode in each slot where the last step ended one."""

    def step_members(self, members: Mapping[int, Any]) -> StepResult:
        """Steps the given slots with members of the action space. Needs a batch with `raw`."""
        raise NotImplementedError

    def seen(self, copy: int = 0) -> dict[Name, View]:
        return {None: self.view.rows(slice(copy, copy + 1))}

    def get_state(self) -> list[np.ndarray] | None:
        """Returns all environments' state, or None if resuming must replay their actions."""
        return None

    def set_state(self, state: list[np.ndarray]) -> None:
        """Restores a saved state after a reset, or raises a TenonError that says why not."""
        raise TenonError("the saved state is a JAX environment's")

    def as_learnt(self, trajectory: Trajectory, results: Sequence[StepResult]) -> Trajectory:
        """Returns the trajectory in the form that the learner should get."""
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
    """An environment that creates its own parallel instances and steps them all at once."""

    observation_space: Space
    action_space: Space
    max_episode_steps: int | None = None
    stacks_frames = False
    compiles = False
    """Whether its steps can run inside a JAX program."""
    is_fitted = False
    """Whether it is a model that was fitted to a log."""
    arguments: Mapping[str, Any] = {}
    """The arguments it was created with, including defaults, for checkpoints to store."""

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
