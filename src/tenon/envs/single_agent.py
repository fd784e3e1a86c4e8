"""Environments with one agent, which acts in all copies at once."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple, Protocol

import numpy as np

from tenon.data.policy_state import PolicyState, recalled
from tenon.data.trajectory import Trajectory, Update, View, assembled, stacked
from tenon.envs.batch import AgentSpec, EnvBatch, EpisodeResults
from tenon.envs.faults import OLD_GYM, blame
from tenon.errors import TenonError, brief
from tenon.rollout.action_log import Journal
from tenon.rollout.players import Player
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
    lost_life: np.ndarray | None = None
    """Where something ended that is less than an episode."""

    @property
    def renews(self) -> np.ndarray:
        """Where the next step may be an episode's first."""
        return np.logical_or(self.terminated, self.truncated) | np.logical_not(self.valid)


class Move(NamedTuple):
    """One step of the slots that are `active`."""

    active: np.ndarray
    view: View
    action: np.ndarray
    outcome: StepResult


class Rollout(NamedTuple):
    played: Trajectory
    learnt: Trajectory
    """The same steps, as a learner is to get them."""
    carried: PolicyState
    """What the player goes on with."""
    results: Any = None
    """Of the update that was made along with it."""


class Bookmark(Protocol):
    """What brings a source back to the end of its last whole rollout."""

    def record(self, trajectory: Trajectory) -> None: ...

    def snapshot(self) -> dict[str, Any]: ...


class SingleAgentBatch(EnvBatch):
    """A slot for each copy, in which episodes follow one another."""

    seeds_each_episode: bool
    """Otherwise a slot's episodes all flow from the seed of the last `reset`."""

    view: View
    """What each slot's next action is chosen on. Its arrays are never written to again."""

    def __init__(self, size: int, spec: AgentSpec) -> None:
        super().__init__(size, {None: spec})
        self.interface = spec.interface

    @abstractmethod
    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> StepResult:
        """Steps each slot, or at least the active ones."""

    @abstractmethod
    def renew(self, next_seed: Callable[[int], int]) -> None:
        """Begins a new episode in each slot where the last step ended one."""

    def roll(
        self,
        player: Player,
        length: int,
        starting: np.ndarray,
        carried: PolicyState,
        rng: np.random.Generator,
        next_seed: Callable[[int], int],
        update: Update | None,
    ) -> Rollout:
        """Steps all slots `length` times. Only a source that `compiles` takes an update."""
        assert update is None
        width = self.interface.actions.width
        views, seen, decisions, outcomes = [], [], [], list[StepResult]()
        for _ in range(length):
            views.append(view := self.view)
            if not carried.is_empty:
                seen.append(carried.seeing(view, outcomes[-1].renews if outcomes else starting))
                view = seen[-1].shown(view)
            decisions.append(decision := player.decide(view, rng))
            if seen:
                carried, _ = seen[-1].after(decision)
            outcomes.append(self.step(decision[:, :width]))
            self.renew(next_seed)
        next_views, *columns, _ = zip(*outcomes, strict=True)
        view, next_view = (stacked(each, length, self.size) for each in (views, next_views))
        all_seen = PolicyState.joined(seen or [carried], np.stack)
        later, decided = all_seen.after(np.array(decisions))
        played = assembled(starting, view, decided, width, next_view, map(np.array, columns))
        learnt = self._as_learnt(recalled(played, all_seen, later), outcomes)
        return Rollout(played, learnt, carried)

    def seen(self) -> dict[Name, View]:
        return {None: self.view.rows(slice(1))}

    def bookmark(self) -> Bookmark:
        """Just after a reset."""
        return Journal(self)

    def return_to(self, place: dict[str, Any]) -> Bookmark:
        """Goes to a bookmark's snapshot, or raises a TenonError that says why it can't."""
        if "journal" not in place:
            raise TenonError("the saved state is a JAX environment's")
        return Journal.replay(place["journal"], self, place["seeds"])

    def _as_learnt(self, trajectory: Trajectory, outcomes: Sequence[StepResult]) -> Trajectory:
        return trajectory

    @contextmanager
    def _blaming(self, resetting: bool) -> Iterator[None]:
        try:
            yield
        except MisfitError as error:
            raise blame(self._who(error.row, resetting), error) from None
        except Exception as error:
            raise blame(self._who(None, resetting), error) from error

    def moves(
        self, count: int, player: Player, rng: np.random.Generator, most_steps: int
    ) -> Iterator[Move]:
        """Plays the episodes that have just begun in the first `count` slots."""
        active = np.arange(self.size) < count
        carried = player.blank.repeated(self.size)
        for time in range(most_steps):
            seen = carried.seeing(view := self.view, np.full(self.size, time == 0))
            decided, outcome = self._moved(player, seen.shown(view), active.tolist(), rng)
            carried, decided = seen.after(decided)
            yield Move(active, view, decided[:, : self.interface.actions.width], outcome)
            active = active & ~np.logical_or(outcome.terminated, outcome.truncated)
            if not active.any():
                break

    def _moved(
        self, player: Player, shown: View, active: list[bool], rng: np.random.Generator
    ) -> tuple[np.ndarray, StepResult]:
        decided = player.decide(shown, rng)
        return decided, self.step(decided[:, : self.interface.actions.width], active)

    def play_out(
        self, count: int, players: Mapping[Name, Player], rng: np.random.Generator, most_steps: int
    ) -> EpisodeResults:
        total, length = np.zeros(self.size), np.zeros(self.size, int)
        self.watcher()
        for active, _, _, outcome in self.moves(count, players[None], rng, most_steps):
            total += np.where(active, outcome.reward, 0)
            length += active
            self.watcher()
        unfinished = int((active & ~np.logical_or(outcome.terminated, outcome.truncated)).sum())
        return EpisodeResults(
            {None: total[:count].tolist()}, {None: length[:count].tolist()}, unfinished
        )


class BatchedEnv(ABC):
    """An environment that makes all its copies itself, and steps them at once."""

    observation_space: Space
    action_space: Space
    max_episode_steps: int | None = None
    stacks_frames = compiles = False
    arguments: Mapping[str, Any] = {}
    """Those that it was made with though the user left them out, for a checkpoint to keep."""

    @abstractmethod
    def open(self, spec: AgentSpec, copies: int) -> SingleAgentBatch: ...


def reset_result(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and hasattr(result[1], "keys")):
        raise TenonError(f"reset returned {brief(result)}, not (observation, info). {OLD_GYM}")
    return result[0], result[1]


def wrong_step_result(result: Any) -> TenonError:
    came = f"{len(result)} values" if isinstance(result, tuple | list) else brief(result)
    return TenonError(f"step returned {came}, not five. {OLD_GYM}")
