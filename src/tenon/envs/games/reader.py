"""Checks a game's observations and finds its action masks."""

from collections.abc import Callable, Mapping
from contextlib import suppress
from typing import Any

from tenon.envs.batch import AgentSpec
from tenon.errors import TenonError, warn
from tenon.replay.trajectory import View
from tenon.settings.players import Name
from tenon.spaces.masks import MaskOrigin, given_mask


class ObservationReader:
    """Converts observations and masks to views. One reader serves all games in a shard."""

    def __init__(
        self, specs: Mapping[Name, AgentSpec], origins: dict[Name, MaskOrigin | None]
    ) -> None:
        self.specs = specs
        self._origins = origins
        self._has_moved: set[Name] = set()
        self._warned_of: set[str] = set()

    def at_turn(
        self, name: Name, observation: Any, info: Mapping[str, Any], ask_for_mask: Callable[[], Any]
    ) -> tuple[View, Any]:
        """Returns an acting agent's view, and its mask as the game gave it."""
        spec = self.specs[name]
        try:
            seen = spec.interface.observations.read(observation)
            if name not in self._has_moved:
                self._origins[name] = spec.mask_origin(info, ask_for_mask() is not None)
                self._has_moved.add(name)
            given = given_mask(self._origins[name], observation, info, ask_for_mask, live=True)
            mask = None if self._origins[name] is None else spec.interface.masks.read(given)[None]
            spec.interface.require_an_action(seen, mask)
            if spec.is_strict and mask is not None:
                spec.require_masks_to_agree(observation, info, ask_for_mask())
        except TenonError as error:
            raise TenonError(f"For {name}: {error}") from None
        return View(seen, mask), given

    def at_end(self, name: Name, observation: Any, info: Mapping[str, Any]) -> View:
        """Returns an agent's final view.

        Many games mask every action outside the agent's turn. Such a mask counts as allowing all.
        """
        interface, given = self.specs[name].interface, None
        try:
            seen = interface.observations.read(observation)
            if self._origins[name] is None:
                return View(seen, None)
            origin = MaskOrigin.OBSERVATION if interface.mask_in_observation else MaskOrigin.INFO
            with suppress(KeyError):
                given = given_mask(origin, observation, info, lambda: None, live=False)
            mask = interface.masks.read_unless_over(given, live=False)
        except TenonError as error:
            raise TenonError(f"For {name}: {error}") from None
        return View(seen, (mask | ~mask.any())[None])

    def warn_once(self, symptom: str, message: str) -> None:
        if symptom not in self._warned_of:
            self._warned_of.add(symptom)
            warn(message)
