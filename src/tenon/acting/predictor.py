"""Implements `act`, `predict` and `inspect`, which take observations from the user."""

from functools import partial
from typing import Any

import numpy as np

from tenon.acting import familiarity
from tenon.acting.inspection import inspected
from tenon.acting.soundness import require_sound
from tenon.envs.batch import Turn
from tenon.errors import TenonError, brief, warn
from tenon.policy import chain
from tenon.policy.critic import QCritic
from tenon.policy.state import PolicyState
from tenon.replay.trajectory import View
from tenon.seats.seating import Seating
from tenon.seeding import Stream, generator
from tenon.settings import core
from tenon.settings.players import Name
from tenon.spaces.actor_inputs import ActorInputs
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import MisfitError, each_row
from tenon.spaces.masks import MASK_KEY
from tenon.spaces.signals import GIVEN

_CARRIED = ("memory", "kept", "rules")
"""The fields of a `PolicyState` that `predict` hands back, after the frames."""


class Predictor:
    def __init__(self, seating: Seating, seed: int, positions: dict[Name, np.ndarray]) -> None:
        self._seating = seating
        self._rng = generator(seed, Stream.ACTING)
        self.states: dict[Name, Any] = {}
        """Each agent's player state, kept from one `act` to the next."""
        self.positions = positions
        self._just_placed: set[Name] = set()
        """The agents whose positions `reset` has given, and no action has moved from yet."""
        self.warned: set[str] = set()

    def reset(self, name: Name, action: Any) -> None:
        interface = self._seating.seat_of[name].interface
        if action is not None and interface.signals is None:
            raise TenonError(
                "reset takes action only for an agent that sees its last action, as one with "
                "max_change or baseline does. Leave it out."
            )
        self.positions.pop(name, None)
        self._just_placed.discard(name)
        if action is not None and interface.signals:
            reader = interface.given_actions
            rows = reader.rows(reader.read(action, clips=True))
            self.positions[name] = interface.signals.actuators.positions(rows)
            self._just_placed.add(name)
        self.states.pop(name, None)

    def act(
        self, name: Name, observation: Any, mask: Any, deterministic: bool | None, noise: Any = None
    ) -> Any:
        """Returns an action. `noise` gives the uniform numbers that would otherwise be drawn."""
        seat, source = self._seating.seat_of[name], self._rng if noise is None else noise[None]
        player = seat.player(deterministic)
        turn = self._turn(name, observation, mask)._replace(is_first=name not in self.states)
        # A NaN that is cast to an integer action is reported below.
        with np.errstate(invalid="ignore"):
            (move,) = player.take_turns([turn], [self._state(name)], source)
        if hasattr(seat, "policy"):
            memory = move.state and move.state.memory
            require_sound(seat.interface, turn.view, move.row[None], memory)
            self._watch(seat.interface, move.view)
        self.states[name] = move.state
        if (signals := seat.interface.signals) is not None:
            self.positions[name] = signals.last(move.state.kept)
            self._just_placed.discard(name)
        return move.action

    def inspect(self, name: Name, observation: Any, mask: Any, has_critics: bool) -> dict[str, Any]:
        seat: Any = self._seating.seat_of[name]
        if not hasattr(seat, "policy"):
            raise TenonError(f"That agent is played by {seat}, and has no network to inspect.")
        interface, settings = seat.interface, core(seat.settings)
        view = self._turn(name, observation, mask).view
        critic = getattr(seat.learner.state, "critic", None) if hasattr(seat, "learner") else None
        # `act` never receives the inputs that only the critic sees.
        has_a_past = interface.frames > 1 and settings.hidden_keys
        is_shown_all = all(key in map(str, observation) for key in settings.hidden_keys)
        has_own_memory = isinstance(critic, QCritic) and settings.memory
        if interface.context or has_own_memory or has_a_past or not (has_critics and is_shown_all):
            critic = None
        elif settings.hidden_keys:
            view = view._replace(observation=interface.observations.read(observation))
        player, starting = seat.player(True), np.array([name not in self.states])
        state = self._state(name) or player.blank
        if player.baseline is not None:
            # The rule must not notice a step that may not be taken.
            state = player.baseline.advised(player.baseline.on_trial(state), view, starting)
        seen = state.seeing(view, starting, player.links)
        shown = seen.shown(view)

        def applied(rows: np.ndarray) -> np.ndarray:
            if interface.signals is None:
                return rows
            each = seen._replace(kept=np.repeat(seen.kept, len(rows), axis=0))
            return chain.applied(rows, each, view, player.links)[0]

        # GAIL's values are in the units of its learned rewards, so they are omitted.
        units = settings if settings is seat.settings else None
        found = inspected(seat.policy, critic, units, interface.actions, shown, applied)
        return found | {"familiar": familiarity.complaint(interface, shown) is None}

    def predict(
        self,
        name: Name,
        observations: Any,
        masks: Any,
        state: Any,
        starts: Any,
        deterministic: bool,
    ) -> tuple[Any, Any]:
        seat = self._seating.seat_of[name]
        interface, player = seat.interface, seat.player(deterministic)
        is_a_list = interface.actor_inputs.is_a_list(observations)
        size = len(observations) if is_a_list else interface.actor_inputs.batch_size(observations)
        if size == 0:
            none = np.zeros((0, interface.actions.width), np.float32)
            return [] if interface.actions.is_nested else interface.actions.batch(none), state
        if size is None:
            if player.blank.is_empty:
                if starts is not None and _starting(starts, 1)[0]:
                    self.states.pop(name, None)
                return self.act(name, observations, masks, deterministic), state
            view = self._turn(name, observations, masks).view
        else:
            try:
                view = self._batch(name, observations, masks, size, is_a_list)
            except MisfitError as error:
                raise TenonError(f"In row {error.row} of the batch: {error}") from None
        actions, carried, starting = interface.actions, player.blank, np.ones(size or 1, bool)
        if not carried.is_empty:
            if state is None and starts is None and interface.control.max_change:
                self._note_a_call_without_state()
            carried = _carried(state, PolicyState.joined([carried] * len(starting)))
            starting = _starting(starts, len(starting)) | (state is None)
        if name in self._just_placed and name in self.positions and interface.signals:
            given = np.repeat(self.positions[name], len(starting), axis=0)
            carried = carried._replace(kept=interface.signals.moved_to(carried.kept, given, GIVEN))
        seen, rows, carried = player.for_any_size().step(carried, view, starting, self._rng)
        if hasattr(seat, "policy"):
            require_sound(interface, view, rows, carried.memory)
            self._watch(interface, seen.shown(view))
        self._just_placed.discard(name)
        rows, state = rows[:, : actions.width], state if carried.is_empty else _arrays(carried)
        if size is None:
            return actions.members(rows)[0], state
        # Stable-Baselines3 takes environment i's action as actions[i].
        return actions.members(rows) if actions.is_nested else actions.batch(rows), state

    def _state(self, name: Name) -> Any:
        """Returns the state for the agent's next `act`, or None if it begins with nothing known."""
        interface = self._seating.seat_of[name].interface
        if name not in self.positions or interface.signals is None:
            return self.states.get(name)
        state = self.states.get(name) or PolicyState.blank(interface)
        kept = interface.signals.moved_to(state.kept, self.positions[name], GIVEN)
        return state._replace(kept=kept)

    def _note_a_call_without_state(self) -> None:
        if "first call" in self.warned:
            self._warn_once(
                "no state",
                "predict got no state, so it begins an episode, whose first action max_change "
                "doesn't bound. Pass the state that it last returned, or episode_start=True.",
            )
        self.warned.add("first call")

    def _watch(self, interface: Interface, shown: View) -> None:
        if "unfamiliar" not in self.warned and (said := familiarity.complaint(interface, shown)):
            self._warn_once("unfamiliar", said)

    def _warn_once(self, symptom: str, message: str) -> None:
        if symptom not in self.warned:
            self.warned.add(symptom)
            warn(message)

    def _turn(self, name: Name, observation: Any, mask: Any) -> Turn:
        interface = self._seating.seat_of[name].interface
        try:
            view = View(interface.actor_inputs.read(observation), None)
        except TenonError as error:
            if not _is_a_batch(interface.actor_inputs, observation):
                raise
            raise TenonError(
                f"{error} This takes one observation. Pass a batch to predict."
            ) from None
        if (mask := self._mask_for(name, observation, mask)) is not None:
            view = view._replace(mask=interface.masks.read(mask)[None])
        interface.require_an_action(view.observation, view.mask)
        return Turn(name, view, observation, mask)

    def _batch(self, name: Name, observations: Any, masks: Any, size: int, is_a_list: bool) -> View:
        interface = self._seating.seat_of[name].interface
        if is_a_list:
            view = View(interface.actor_inputs.read_list(observations), None)
        else:
            view = View(interface.actor_inputs.read_batch(observations, size), None)
        if is_a_list and masks is None and interface.mask_in_observation:
            masks = each_row(partial(self._mask_for, name, given=None), observations)
        if (masks := self._mask_for(name, observations, masks)) is not None:
            view = view._replace(mask=interface.masks.read_batch(masks, size))
        interface.require_an_action(view.observation, view.mask)
        return view

    def _mask_for(self, name: Name, observation: Any, given: Any) -> Any:
        origin = self._seating.mask_origins[name]
        if given is None and self._seating.seat_of[name].interface.mask_in_observation:
            if MASK_KEY not in observation:
                raise TenonError(f"The observation has no {MASK_KEY!r}. Add it, or pass the mask.")
            return observation[MASK_KEY]
        if given is not None or origin is None:
            return given
        raise TenonError(
            f"The agent was trained with masks from {origin.value}, and could choose an illegal "
            "action without one. Pass it as mask= to act, or as action_masks= to predict."
        )


def _is_a_batch(inputs: ActorInputs, given: Any) -> bool:
    try:
        return inputs.is_a_list(given) or inputs.batch_size(given) is not None
    except TenonError:
        return False


def _arrays(carried: PolicyState) -> tuple[np.ndarray, ...]:
    """Returns the state as `predict` returns it: arrays with one row per environment."""
    parts = *carried.frames, *(getattr(carried, name) for name in _CARRIED)
    return tuple(np.array(x) for x in parts if x is not None)


def _carried(state: Any, blank: PolicyState) -> PolicyState:
    if state is None:
        return blank
    shapes = [array.shape for array in _arrays(blank)]
    if not isinstance(state, tuple | list) or list(map(np.shape, state)) != shapes:
        raise TenonError(
            f"state is {brief(state)}, and needs arrays of the shapes {shapes}. Pass what predict "
            "last returned for these environments, or None to begin."
        )
    if not all(np.isfinite(x).all() for x in state[: len(state) - (blank.rules is not None)]):
        raise TenonError(
            "state holds a NaN or an infinity. Pass what predict last returned, or None to begin."
        )
    arrays = [np.asarray(x, like.dtype) for x, like in zip(state, _arrays(blank), strict=True)]
    count, names = len(blank.frames), (x for x in _CARRIED if getattr(blank, x) is not None)
    others: dict[str, Any] = dict(zip(names, arrays[count:], strict=True))
    return blank._replace(frames=tuple(arrays[:count]), **others)


def _starting(starts: Any, size: int) -> np.ndarray:
    if starts is not None and np.size(starts) not in (1, size):
        raise TenonError(f"episode_start is {brief(starts)}. Pass a flag for each of {size} rows.")
    return np.broadcast_to(np.ravel(starts).astype(bool), size)
