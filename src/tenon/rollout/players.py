"""What chooses an agent's actions: a policy, chance, or a user's function."""

import copy
import inspect
import weakref
from abc import ABC, abstractmethod
from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from tenon.data.policy_state import PolicyState, noise_to_hold
from tenon.data.trajectory import View, stacked
from tenon.envs.batch import Turn
from tenon.envs.faults import blame
from tenon.errors import TenonError, warn
from tenon.settings.players import Name
from tenon.spaces.actions import ActionSpace, Bounded, Choice
from tenon.spaces.actor_inputs import completed
from tenon.spaces.interface import Interface
from tenon.spaces.observations import ObservationSpace


class Behaviour(Protocol):
    def __call__(self, view: View, rng: Any) -> np.ndarray:
        """For each slot `[action, draw, log-probability, memory]`.

        No `rng` asks for the mode. A policy also takes its uniform numbers ready-drawn.
        """


class Move(NamedTuple):
    action: Any
    """A member of the action space."""
    row: Any = None
    """The behaviour's, if the player has one."""
    view: Any = None
    """What the player was shown."""
    state: Any = None
    """What it goes on with, if it carries anything: a policy's `PolicyState`, or a rule's own."""


class Player(ABC):
    learns = False
    """Whether its agents' transitions go to their learner."""
    is_a_rule = False
    """If so, it takes observations one by one, and gives members of the action space."""
    blank = PolicyState()
    """What it begins an episode with. Whoever has it play carries that from step to step."""
    noise_hold: int | None = None
    """The most steps for which it keeps its exploration noise."""

    @abstractmethod
    def take_turns(
        self, turns: Sequence[Turn], states: Sequence[Any], rng: np.random.Generator
    ) -> Sequence[Move]:
        """Each with the state from its agent's last move, unless it is the first of its episode."""

    @abstractmethod
    def decide(self, view: View, rng: np.random.Generator) -> np.ndarray:
        """A behaviour's rows, for a batch that is already checked and converted."""

    def vet(self, view: View, rows: np.ndarray, active: Sequence[bool] | None) -> None:  # noqa: B027
        """Raises if it may not take these actions in the slots that are active."""

    def decide_for_any_size(self, view: View, rng: np.random.Generator) -> np.ndarray:
        """`decide`, for batches whose sizes keep changing."""
        return self.decide(view, rng)

    def step(
        self, state: PolicyState, view: View, starting: np.ndarray, rng: np.random.Generator
    ) -> tuple[PolicyState, np.ndarray, PolicyState]:
        """`decide` for one step of some episodes. It returns what `PolicyState.step` does."""
        noise: Any = rng
        if self.noise_hold:
            state = state.holding(noise_to_hold(state.noise.shape, self.noise_hold, rng), starting)
            noise = state.noise[:, 1:]
        return state.step(lambda shown: self.decide(shown, noise), view, starting)


PlayersBySeed = Callable[[int], Mapping[Name, Player]]
"""Each agent's player in the episode with a given seed."""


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
        # Each size of batch is compiled anew, so there are only powers of two.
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

    def decide(self, view: View, rng: np.random.Generator) -> np.ndarray:
        return self.behaviour(view, None if self._deterministic else rng)

    def step(self, state: PolicyState, view: View, starting: np.ndarray, rng: Any) -> Any:
        if self._spaces is not None:
            view = view._replace(observation=completed(view.observation, *self._spaces))
        return super().step(state, view, starting, rng)

    def shown_only(self, part: ObservationSpace, whole: ObservationSpace) -> "BehaviourPlayer":
        """For views that lack some leaves, which the policy doesn't read."""
        player = copy.copy(self)
        player._spaces = part, whole
        return player

    def decide_for_any_size(self, view: View, rng: np.random.Generator) -> np.ndarray:
        behaviour = getattr(self.behaviour, "padded", self.behaviour)
        return behaviour(view, None if self._deterministic else rng)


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
    """A rule that has state, in use for one agent of one copy."""

    def __init__(self, rule: Any) -> None:
        self.rule = rule


class FunctionPlayer(Player):
    """Calls `function(observation)`, with those of `mask`, `name` and `rng` that it asks for.

    One that has a `reset` has state. It plays one episode at a time, and copies of it play any
    that are open beside that one.
    """

    is_a_rule = True

    def __init__(self, function: Callable[..., Any], interface: Interface) -> None:
        self._function, self._reader = function, interface.given_actions
        self._has_state = _reset_of(function) is not None
        self._shares_its_state = False
        self._holder: Callable[[], _RuleState | None] = lambda: None
        """Who has the user's own object, if anyone still does."""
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

    def decide(self, view: View, rng: np.random.Generator) -> np.ndarray:
        """For a batch that belongs to no episodes."""
        rows = []
        for row in range(len(view.observation[0])):
            turn = turn_in(view, row, self._observations)._replace(is_first=False)
            move = self._move(turn, _RuleState(self._function), rng)
            rows.append(self._reader.rows(self._reader.read(move.action)))
        return np.concatenate(rows)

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
    """A method's is its object's, unless that is an environment with an expert, or an agent."""
    owner = getattr(rule, "__self__", rule)
    if owner is not rule and any(hasattr(owner, x) for x in ("observation_space", "_predictor")):
        return None
    try:
        inspect.signature(reset := owner.reset).bind()
    except (AttributeError, TypeError, ValueError):
        return None
    return reset


def turn_in(view: View, row: int, space: ObservationSpace) -> Turn:
    """For an environment that comes as a batch."""
    own = view.rows(slice(row, row + 1))
    mask = None if own.mask is None else own.mask[0]
    return Turn(None, own, space.member(view.observation, row), mask)
