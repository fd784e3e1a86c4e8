"""What chooses an agent's actions: a policy, chance, or a user's function."""

import inspect
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tenon.data.policy_state import PolicyState
from tenon.data.trajectory import View, stacked
from tenon.envs.batch import Turn
from tenon.envs.faults import blame
from tenon.errors import TenonError
from tenon.settings.players import Name
from tenon.spaces.actions import ActionSpace, Bounded, Choice
from tenon.spaces.interface import Interface


class Behaviour(Protocol):
    def __call__(self, view: View, rng: np.random.Generator | None) -> np.ndarray:
        """For each slot `[action, draw, log-probability, memory]`. No `rng` asks for the mode."""


class Move(NamedTuple):
    action: Any
    """A member of the action space."""
    row: Any = None
    """The behaviour's, if the player has one."""
    view: Any = None
    """What the player was shown."""
    state: PolicyState | None = None
    """What it goes on with, if it carries anything."""


class Player(ABC):
    learns = False
    """Whether its agents' transitions go to their learner."""
    blank = PolicyState()
    """What it begins an episode with. Whoever has it play carries that from step to step."""

    @abstractmethod
    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[PolicyState | None], rng: np.random.Generator
    ) -> Sequence[Move]:
        """Each with the state from its agent's last move. None begins an episode."""

    @abstractmethod
    def decide(self, view: View, rng: np.random.Generator) -> np.ndarray:
        """A behaviour's rows, for a batch that is already checked and converted."""


PlayersBySeed = Callable[[int], Mapping[Name, Player]]
"""Each agent's player in the episode with a given seed."""


class BehaviourPlayer(Player):
    def __init__(
        self,
        behaviour: Behaviour,
        actions: ActionSpace,
        deterministic: bool,
        learns: bool = False,
        blank: PolicyState = Player.blank,
    ) -> None:
        self.behaviour, self._actions, self.blank = behaviour, actions, blank
        self._deterministic, self.learns = deterministic, learns

    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[PolicyState | None], rng: np.random.Generator
    ) -> Sequence[Move]:
        # Each size of batch is compiled anew, so there are only powers of two.
        size = 1 << (len(turns) - 1).bit_length()
        padded = [*range(len(turns)), *[0] * (size - len(turns))]
        view = stacked([View(*turns[x].view[:2]) for x in padded], size)
        state = PolicyState.joined([states[x] or self.blank for x in padded])
        starting = np.array([states[x] is None for x in padded])
        seen, rows, state = state.step(lambda shown: self.decide(shown, rng), view, starting)
        actions = self._actions.members(rows[: len(turns), : self._actions.width])
        if state.is_empty:
            return list(map(Move, actions, rows, (turn.view for turn in turns)))
        return [
            Move(actions[x], rows[x], seen.row(x).shown(turn.view), state.row(x))
            for x, turn in enumerate(turns)
        ]

    def decide(self, view: View, rng: np.random.Generator) -> np.ndarray:
        return self.behaviour(view, None if self._deterministic else rng)


def at_random(actions: ActionSpace) -> Player:
    def behaviour(view: View, rng: np.random.Generator | None) -> np.ndarray:
        assert rng is not None
        columns = []
        for part in actions.parts:
            shape = len(view.observation[0]), part.count
            if isinstance(part, Choice):
                legal = True if view.mask is None else view.mask[:, part.mask_columns]
                columns.append((rng.random((*shape, part.options)) + legal).argmax(-1))
            elif isinstance(part, Bounded):
                columns.append(rng.uniform(-1, 1, shape))
            else:
                columns.append(rng.standard_normal(shape))
        return np.hstack(columns).astype(np.float32)

    return BehaviourPlayer(behaviour, actions, deterministic=False)


class FunctionPlayer(Player):
    """Calls `function(observation)`, with those of `mask`, `name` and `rng` that it asks for."""

    def __init__(self, function: Callable[..., Any], interface: Interface) -> None:
        self._function, self._reader = function, interface.given_actions
        self._observations = interface.observations
        try:
            signature = inspect.signature(function)
        except ValueError:
            raise TenonError(
                f"{function!r} doesn't say what it takes. Wrap it in a function of the observation."
            ) from None
        self._asks_for = [each for each in ("mask", "name", "rng") if each in signature.parameters]
        try:
            signature.bind(None, **dict.fromkeys(self._asks_for))
        except TypeError:
            raise TenonError(
                f"A player's function takes {signature}. Have it take the observation, and then "
                "any of mask, name and rng, by those names."
            ) from None

    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[PolicyState | None], rng: np.random.Generator
    ) -> Sequence[Move]:
        return [Move(self._move(turn, rng)) for turn in turns]

    def decide(self, view: View, rng: np.random.Generator) -> np.ndarray:
        """For environments that come as a batch. The function gets its values one by one."""
        rows = []
        for row in range(len(view.observation[0])):
            own = view.rows(slice(row, row + 1))
            seen = self._observations.member(view.observation, row)
            action = self._move(
                Turn(None, own, seen, None if own.mask is None else own.mask[0]), rng
            )
            rows.append(self._reader.rows(self._reader.read(action)))
        return np.concatenate(rows)

    def _move(self, turn: Turn, rng: np.random.Generator) -> Any:
        offered = {"mask": turn.mask, "name": turn.name, "rng": rng}
        try:
            action = self._function(turn.observation, **{k: offered[k] for k in self._asks_for})
            flat = self._reader.read(action)
            if turn.view.mask is not None:
                self._reader.require_legal(flat, turn.view.mask)
        except Exception as error:
            who = "the agent" if turn.name is None else turn.name
            raise blame(f"The function that plays {who}", error) from error
        return self._reader.member(flat[0])
