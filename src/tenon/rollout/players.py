"""Players, which choose an agent's actions."""

import copy
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import Turn
from tenon.policy import chain
from tenon.policy.chain import Behaviour
from tenon.policy.state import Links, PolicyState
from tenon.replay.trajectory import View, stacked
from tenon.settings.players import Name
from tenon.spaces.actions import ActionSpace, Bounded, Choice
from tenon.spaces.actor_inputs import completed
from tenon.spaces.observations import ObservationSpace


class Move(NamedTuple):
    action: Any
    """A member of the action space."""
    row: Any = None
    """The row that the player's `Behaviour` returned, if it has one."""
    view: Any = None
    """The view that the player was given."""
    state: Any = None
    """The state for the player's next move, if any: a policy's `PolicyState`, or a rule's state."""


class Player(ABC):
    learns = False
    """Whether the transitions of this player's agents are sent to their learner."""
    is_a_rule = False
    """True if the player takes one observation at a time and returns action-space members."""
    blank = PolicyState()
    """The player's state at the start of an episode. The caller carries it from step to step."""
    links = Links()
    baseline: Any = None
    """The `Baseline` that its actions are corrections to, if any."""
    rating: float | None = None
    """The rating of a snapshot in self-play."""
    note_result: Callable[[float, float], None] | None = None
    """Takes the mean rating of the snapshots in a game, and the player's return minus theirs."""

    @abstractmethod
    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[Any], rng: np.random.Generator
    ) -> Sequence[Move]:
        """Returns a move for each turn. `states` come from the agents' previous moves, if any."""

    @abstractmethod
    def step(
        self, state: PolicyState, view: View, starting: np.ndarray, rng: np.random.Generator
    ) -> tuple[PolicyState, np.ndarray, PolicyState]:
        """Acts on a batch that is already checked and converted, and returns as `chain.step`."""

    def vet(self, view: View, rows: np.ndarray, active: Sequence[bool] | None) -> None:  # noqa: B027
        """Raises if the player isn't allowed to take these actions in the active slots."""

    def foreseeing(self, state: PolicyState, reached: View, skipped: Any) -> PolicyState:
        """Returns the state with all that a learner needs to see the view that a step reached.

        Nothing is computed for the rows that are `skipped`, such as terminal ones.
        """
        return state

    def for_any_size(self) -> "Player":
        """Returns a player that acts alike, for callers whose batch size keeps changing."""
        return self


PlayersBySeed = Callable[[int], Mapping[Name, Player]]
"""A function from an episode's seed to each agent's player in that episode."""


class BehaviourPlayer(Player):
    _spaces: tuple[ObservationSpace, ObservationSpace] | None = None

    def __init__(self, behaviour: Behaviour, actions: ActionSpace, deterministic: bool) -> None:
        self.behaviour, self._actions, self._deterministic = behaviour, actions, deterministic

    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[PolicyState | None], rng: np.random.Generator
    ) -> Sequence[Move]:
        # Each batch size is compiled separately, so batches are padded to a power of two.
        size = 1 << (len(turns) - 1).bit_length()
        padded = [*range(len(turns)), *[0] * (size - len(turns))]
        view = stacked([View(*turns[x].view[:2]) for x in padded], size)
        blank = self.blank
        state = PolicyState.joined([(states[x] or blank).taken_over_by(blank) for x in padded])
        starting = np.array([turns[x].is_first or states[x] is None for x in padded])
        seen, rows, state = self.step(state, view, starting, rng)
        actions = self._actions.members(rows[: len(turns), : self._actions.width])
        if state.is_empty:
            return list(map(Move, actions, rows, (turn.view for turn in turns)))
        return [
            Move(actions[x], rows[x], seen.row(x).shown(turn.view), state.row(x))
            for x, turn in enumerate(turns)
        ]

    def step(self, state: PolicyState, view: View, starting: np.ndarray, rng: Any) -> Any:
        if self._spaces is not None:
            view = view._replace(observation=completed(view.observation, *self._spaces))
        noise = None if self._deterministic else rng
        if self.links.noise is not None:
            noise = self.links.noise.draw(state.noise.shape, rng)
        if self.baseline is not None:
            state = self.baseline.advised(state, view, starting)
        return chain.step(self.behaviour, state, view, starting, noise, self.links)

    def shown_only(self, part: ObservationSpace, whole: ObservationSpace) -> "BehaviourPlayer":
        """Returns a copy of the player for views that lack leaves which its policy doesn't read."""
        player = copy.copy(self)
        player._spaces = part, whole
        return player


def at_random(actions: ActionSpace) -> Player:
    def behaviour(view: View, rng: np.random.Generator | None) -> np.ndarray:
        assert rng is not None
        columns, mask = [], view.mask
        if actions.items and actions.items.varying:
            mask = actions.items.masked(mask, actions.items.present(view.observation))
        for part in actions.parts:
            shape = len(view.observation[0]), part.count
            if isinstance(part, Choice):
                legal = True if mask is None else mask[:, part.mask_columns]
                columns.append((rng.random((*shape, part.options)) + legal).argmax(-1))
            elif isinstance(part, Bounded):
                columns.append(rng.uniform(-1, 1, shape))
            else:
                columns.append(rng.standard_normal(shape))
        return np.hstack(columns).astype(np.float32)

    return BehaviourPlayer(behaviour, actions, deterministic=False)
