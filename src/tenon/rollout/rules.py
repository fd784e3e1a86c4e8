"""A player that calls a user's rule, with one copy for each episode if it has state."""

import copy
import inspect
import weakref
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np

from tenon.envs.batch import Turn
from tenon.envs.faults import blame
from tenon.errors import TenonError, warn
from tenon.policy.state import PolicyState
from tenon.replay.trajectory import View
from tenon.rollout.players import Move, Player
from tenon.spaces.interface import Interface
from tenon.spaces.observations import ObservationSpace


class _RuleState:
    """Holds a stateful rule while it plays for one agent in one environment."""

    def __init__(self, rule: Any) -> None:
        self.rule = rule


class FunctionPlayer(Player):
    """A player that calls `function(observation)`, plus `mask`, `name` or `rng` if it takes them.

    A function with a `reset` method is stateful. The user's object plays one episode at a time, and
    deep copies of it play any concurrent episodes.
    """

    is_a_rule = True

    def __init__(self, function: Callable[..., Any], interface: Interface, title: str = "") -> None:
        self._function, self._reader, self._title = function, interface.given_actions, title
        self.has_state = _reset_of(function) is not None
        self._shares_its_state = False
        self._holder: Callable[[], _RuleState | None] = lambda: None
        """A weak reference to the state that is using the user's own object, if any."""
        self._observations = interface.observations
        try:
            signature = inspect.signature(function)
        except ValueError:
            raise TenonError(
                f"{function!r} doesn't say what it takes. Wrap it in a function of the observation."
            ) from None
        self.asks_for = [each for each in ("mask", "name", "rng") if each in signature.parameters]
        try:
            signature.bind(None, **dict.fromkeys(self.asks_for))
        except TypeError:
            raise TenonError(
                f"A player's function takes {signature}. Have it take the observation, and then "
                "any of mask, name and rng, by those names."
            ) from None

    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[Any], rng: np.random.Generator
    ) -> Sequence[Move]:
        return [self._move(turn, state, rng) for turn, state in zip(turns, states, strict=True)]

    def step(self, state: PolicyState, view: View, starting: np.ndarray, rng: Any) -> Any:
        """Calls the function on each row of a batch, outside any episode."""
        rows = []
        for row in range(len(view.observation[0])):
            turn = turn_in(view, row, self._observations)._replace(is_first=False)
            move = self._move(turn, _RuleState(self._function), rng)
            rows.append(self._reader.rows(self._reader.read(move.action)))
        return state, np.concatenate(rows), state

    def _move(self, turn: Turn, state: _RuleState | None, rng: np.random.Generator) -> Move:
        flat, state = self.asked(turn, state, rng, self._reader.read)
        return Move(self._reader.member(flat[0]), state=state)

    def asked(
        self,
        turn: Turn,
        state: Any,
        rng: np.random.Generator,
        read: Callable[[Any], np.ndarray],
        position: Any = None,
    ) -> tuple[np.ndarray, Any]:
        """Returns the rule's action, which `read` checks and flattens, and the rule's state.

        A `reset` that takes `action` gets the `position`, which is None if it is unknown.
        """
        offered = {"mask": turn.mask, "name": turn.name, "rng": rng}
        try:
            if self.has_state and (state is None or turn.is_first):
                state = state or self._new_state()
                takes_it = "action" in inspect.signature(reset := _reset_of(state.rule)).parameters
                reset(**{"action": position} if takes_it else {})
            rule = self._function if state is None else state.rule
            flat = read(rule(turn.observation, **{k: offered[k] for k in self.asks_for}))
            if turn.view.mask is not None:
                self._reader.require_legal(flat, turn.view.mask)
        except Exception as error:
            who = "the agent" if turn.name is None else turn.name
            raise blame(self._title or f"The function that plays {who}", error) from error
        return flat, state

    def _new_state(self) -> _RuleState:
        if self._holder() is None:
            self._holder = weakref.ref(state := _RuleState(self._function))
            return state
        rule = apart(self._function)
        if rule is self._function and not self._shares_its_state:
            self._shares_its_state = True
            warn(
                "A rule that has a reset is playing several episodes at once, and can't be copied, "
                "so they share its state. Make it an object with __call__ and reset that "
                "copy.deepcopy can copy, or pass num_envs=1."
            )
        return _RuleState(rule)


class ClippedRule(FunctionPlayer):
    """Plays a rule in a fitted model, whose bounds may be no more than the log's range."""

    def __init__(self, player: FunctionPlayer) -> None:
        vars(self).update(vars(player))
        self._moves = self._clipped = 0

    @property
    def clipped_share(self) -> float:
        return self._clipped / max(self._moves, 1)

    def _move(self, turn: Turn, state: _RuleState | None, rng: np.random.Generator) -> Move:
        flat, state = self.asked(turn, state, rng, self._read)
        return Move(self._reader.member(flat[0]), state=state)

    def _read(self, action: Any) -> np.ndarray:
        self._moves += 1
        with suppress(TenonError):
            return self._reader.read(action, clips=True)
        self._clipped += 1
        return self._reader.read_any(action)


def apart(rule: Any) -> Any:
    """Returns a copy of the rule that has a state of its own, or the rule if it can't be copied."""
    try:
        return copy.deepcopy(rule) if _reset_of(rule) else rule
    except (TypeError, copy.Error):
        return rule


def _reset_of(rule: Any) -> Any:
    """Returns the rule's `reset` method, or None if it has none that needs at most `action`.

    A bound method uses its object's `reset`, unless that object is an environment or an agent.
    """
    owner = getattr(rule, "__self__", rule)
    if owner is not rule and any(hasattr(owner, x) for x in ("observation_space", "_predictor")):
        return None
    try:
        signature = inspect.signature(reset := owner.reset)
        signature.bind(**dict.fromkeys(signature.parameters.keys() & {"action"}))
    except (AttributeError, TypeError, ValueError):
        return None
    return reset


def turn_in(view: View, row: int, space: ObservationSpace) -> Turn:
    """Returns the `Turn` for one row of a batched environment's view."""
    own = view.rows(slice(row, row + 1))
    mask = None if own.mask is None else own.mask[0]
    return Turn(None, own, space.member(view.observation, row), mask)
