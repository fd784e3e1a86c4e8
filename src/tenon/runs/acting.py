"""Acting on observations that a user hands in."""

from typing import Any

from tenon.collection.players import Turn
from tenon.errors import TenonError
from tenon.experience.trajectory import View
from tenon.seats.seating import Seating
from tenon.seeding import Stream, generator
from tenon.settings.players import Name
from tenon.spaces.masks import MASK_KEY


class Acting:
    def __init__(self, seating: Seating, seed: int) -> None:
        self._seating = seating
        self._rng = generator(seed, Stream.ACTING)

    def one(self, name: Name, observation: Any, mask: Any, deterministic: bool) -> Any:
        seat = self._seating.seat_of[name]
        view = View(seat.interface.observations.read(observation), None)
        if (mask := self._mask_for(name, observation, mask)) is not None:
            view = view._replace(mask=seat.interface.masks.read(mask)[None])
            seat.interface.masks.require_a_legal_action(view.mask)
        actions, _ = seat.player(deterministic)([Turn(name, view, observation, mask)], self._rng)
        return actions[0]

    def one_or_batch(self, name: Name, observations: Any, masks: Any, deterministic: bool) -> Any:
        seat = self._seating.seat_of[name]
        interface, actions = seat.interface, seat.interface.actions
        if (size := interface.observations.batch_size(observations)) is None:
            return self.one(name, observations, masks, deterministic)
        view = View(interface.observations.read_batch(observations, size), None)
        if (masks := self._mask_for(name, observations, masks)) is not None:
            view = view._replace(mask=interface.masks.read_batch(masks, size))
            interface.masks.require_a_legal_action(view.mask)
        rows = seat.player(deterministic).decide(view, self._rng)[:, : actions.width]
        # Stable-Baselines3 takes environment i's action as actions[i].
        return actions.members(rows) if actions.is_nested else actions.batch(rows)

    def _mask_for(self, name: Name, observation: Any, given: Any) -> Any:
        origin = self._seating.mask_origins[name]
        if given is None and self._seating.seat_of[name].interface.mask_in_observation:
            return observation[MASK_KEY]
        if given is not None or origin is None:
            return given
        raise TenonError(
            f"The agent was trained with masks from {origin.value}, and could choose an illegal "
            "action without one. Pass it as mask= to act, or as action_masks= to predict."
        )
