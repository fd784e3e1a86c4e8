"""Environments with one agent, which acts in all copies at once."""

from abc import abstractmethod
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.collection.faults import OLD_GYM
from tenon.collection.players import Player
from tenon.collection.stage import Played, Role, Stage
from tenon.errors import TenonError, brief
from tenon.experience.trajectory import View
from tenon.settings.players import Name
from tenon.spaces.masks import MaskOrigin


class Outcome(NamedTuple):
    """One step's result in each slot."""

    view: View
    reward: Sequence[float]
    terminated: Sequence[bool]
    truncated: Sequence[bool]
    valid: Sequence[bool]


class Move(NamedTuple):
    """One step of the slots that are `active`."""

    active: np.ndarray
    view: View
    action: np.ndarray
    outcome: Outcome


class Source(Stage):
    """A slot for each copy, in which episodes follow one another."""

    seeds_each_episode: bool
    """Otherwise a slot's episodes all flow from the seed of the last `reset`."""

    view: View
    """What each slot's next action is chosen on. Its arrays are never written to again."""

    def __init__(self, size: int, role: Role) -> None:
        super().__init__(size, {None: role})
        self.interface = role.interface
        self.mask_origin: MaskOrigin | None = None

    @abstractmethod
    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> Outcome:
        """Steps each slot, or at least the active ones."""

    @abstractmethod
    def renew(self, next_seed: Callable[[int], int]) -> None:
        """Begins a new episode in each slot where the last step ended one."""

    def moves(
        self, count: int, player: Player, rng: np.random.Generator, most_steps: int
    ) -> Iterator[Move]:
        """Plays the episodes that have just begun in the first `count` slots."""
        active = np.arange(self.size) < count
        for _ in range(most_steps):
            view = self.view
            action = player.decide(view, rng)[:, : self.interface.actions.width]
            outcome = self.step(action, active.tolist())
            yield Move(active, view, action, outcome)
            active = active & ~np.logical_or(outcome.terminated, outcome.truncated)
            if not active.any():
                break

    def play_out(
        self, count: int, players: Mapping[Name, Player], rng: np.random.Generator, most_steps: int
    ) -> Played:
        total, length = np.zeros(self.size), np.zeros(self.size, int)
        for active, _, _, outcome in self.moves(count, players[None], rng, most_steps):
            total += np.where(active, outcome.reward, 0)
            length += active
        unfinished = int((active & ~np.logical_or(outcome.terminated, outcome.truncated)).sum())
        return Played({None: total[:count].tolist()}, {None: length[:count].tolist()}, unfinished)

    def _find_mask_origin(self, info: Any, has_method: bool) -> None:
        self.mask_origin = self.mask_origins[None] = self.roles[None].mask_origin(info, has_method)


def reset_result(result: Any) -> tuple[Any, Any]:
    if not (isinstance(result, tuple | list) and len(result) == 2 and hasattr(result[1], "keys")):
        raise TenonError(f"reset returned {brief(result)}, not (observation, info). {OLD_GYM}")
    return result[0], result[1]


def wrong_step_result(result: Any) -> TenonError:
    came = f"{len(result)} values" if isinstance(result, tuple | list) else brief(result)
    return TenonError(f"step returned {came}, not five. {OLD_GYM}")
