"""Players, which choose an agent's actions with a policy, at random, or with a user's function."""

import copy
import inspect
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from tenon.envs.batch import Turn
from tenon.envs.faults import blame
from tenon.errors import TenonError, warn
from tenon.policy import chain
from tenon.policy.chain import Behaviour, CompiledPolicy
from tenon.policy.policy import Policy
from tenon.policy.state import PolicyState, noise_to_hold
from tenon.replay.trajectory import View, stacked
from tenon.settings.players import Name
from tenon.spaces.actions import ActionSpace, Bounded, Choice
from tenon.spaces.actor_inputs import completed
from tenon.spaces.interface import Interface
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
    noise_hold: int | None = None
    """The maximum number of steps for which the player holds its exploration noise."""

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

    def for_any_size(self) -> "Player":
        """Returns a player that acts alike, for callers whose batch size keeps changing."""
        return self


PlayersBySeed = Callable[[int], Mapping[Name, Player]]
"""A function from an episode's seed to each agent's player in that episode."""


class BehaviourPlayer(Player):
    _spaces: tuple[ObservationSpace, ObservationSpace] | None = None

    def __init__(
        self,
        behaviour: Behaviour,
        actions: ActionSpace,
        deterministic: bool,
        learns: bool = False,
        blank: PolicyState = Player.blank,
        noise_hold: int | None = None,
    ) -> None:
        self.behaviour, self._actions, self.blank = behaviour, actions, blank
        self._deterministic, self.learns, self.noise_hold = deterministic, learns, noise_hold

    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[PolicyState | None], rng: np.random.Generator
    ) -> Sequence[Move]:
        # Each batch size is compiled separately, so batches are padded to a power of two.
        size = 1 << (len(turns) - 1).bit_length()
        states = [None if turn.is_first else x for turn, x in zip(turns, states, strict=True)]
        padded = [*range(len(turns)), *[0] * (size - len(turns))]
        view = stacked([View(*turns[x].view[:2]) for x in padded], size)
        blank = self.blank
        state = PolicyState.joined([(states[x] or blank).taken_over_by(blank) for x in padded])
        starting = np.array([states[x] is None for x in padded])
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
        if self.noise_hold:
            noise = noise_to_hold(state.noise.shape, self.noise_hold, rng)
        return chain.step(self.behaviour, state, view, starting, noise)

    def shown_only(self, part: ObservationSpace, whole: ObservationSpace) -> "BehaviourPlayer":
        """Returns a copy of the player for views that lack leaves which its policy doesn't read."""
        player = copy.copy(self)
        player._spaces = part, whole
        return player

    def for_any_size(self) -> Player:
        if not isinstance(self.behaviour, CompiledPolicy):
            return self
        player = copy.copy(self)
        player.behaviour = self.behaviour.padded
        return player


def policy_player(
    policy: Policy,
    interface: Interface,
    deterministic: bool,
    learns: bool = False,
    noise_hold: int | None = None,
) -> BehaviourPlayer:
    blank, behaviour = PolicyState.blank(interface), CompiledPolicy(policy)
    if noise_hold:
        blank = blank._replace(noise=np.zeros((1, 1 + policy.actor.head.noise_size), np.float32))
    return BehaviourPlayer(behaviour, interface.actions, deterministic, learns, blank, noise_hold)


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

    def __init__(self, function: Callable[..., Any], interface: Interface) -> None:
        self._function, self._reader = function, interface.given_actions
        self._has_state = _reset_of(function) is not None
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
        self._asks_for = [each for each in ("mask", "name", "rng") if each in signature.parameters]
        try:
            signature.bind(None, **dict.fromkeys(self._asks_for))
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
        offered = {"mask": turn.mask, "name": turn.name, "rng": rng}
        try:
            if self._has_state and (state is None or turn.is_first):
                state = state or self._new_state()
                _reset_of(state.rule)()
            rule = self._function if state is None else state.rule
            flat = self._reader.read(
                rule(turn.observation, **{k: offered[k] for k in self._asks_for})
            )
            if turn.view.mask is not None:
                self._reader.require_legal(flat, turn.view.mask)
        except Exception as error:
            who = "the agent" if turn.name is None else turn.name
            raise blame(f"The function that plays {who}", error) from error
        return Move(self._reader.member(flat[0]), state=state)

    def _new_state(self) -> _RuleState:
        if self._holder() is None:
            self._holder = weakref.ref(state := _RuleState(self._function))
            return state
        try:
            rule = copy.deepcopy(self._function)
        except (TypeError, copy.Error):
            rule = self._function
        if rule is self._function and not self._shares_its_state:
            self._shares_its_state = True
            warn(
                "A rule that has a reset is playing several episodes at once, and can't be copied, "
                "so they share its state. Make it an object with __call__ and reset that "
                "copy.deepcopy can copy, or pass num_envs=1."
            )
        return _RuleState(rule)


def _reset_of(rule: Any) -> Any:
    """Returns the rule's `reset` method, or None if it has none that takes no arguments.

    A bound method uses its object's `reset`, unless that object is an environment or an agent.
    """
    owner = getattr(rule, "__self__", rule)
    if owner is not rule and any(hasattr(owner, x) for x in ("observation_space", "_predictor")):
        return None
    try:
        inspect.signature(reset := owner.reset).bind()
    except (AttributeError, TypeError, ValueError):
        return None
    return reset


def turn_in(view: View, row: int, space: ObservationSpace) -> Turn:
    """Returns the `Turn` for one row of a batched environment's view."""
    own = view.rows(slice(row, row + 1))
    mask = None if own.mask is None else own.mask[0]
    return Turn(None, own, space.member(view.observation, row), mask)
