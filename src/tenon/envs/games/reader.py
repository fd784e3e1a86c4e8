"""Checking what a game shows its agents, and finding their masks."""

from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from tenon.data.trajectory import View
from tenon.envs.batch import AgentSpec, inconsistent_mask
from tenon.errors import TenonError, warn
from tenon.settings.players import Name
from tenon.spaces.masks import MASK_KEY, MaskOrigin


class ObservationReader:
    """One serves all copies of a game."""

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
        """The view, and the mask as the game gave it."""
        spec = self.specs[name]
        try:
            seen = spec.interface.observations.read(observation)
            if name not in self._has_moved:
                self._origins[name] = spec.mask_origin(info, ask_for_mask() is not None)
                self._has_moved.add(name)
            origin = self._origins[name]
            if origin in (None, MaskOrigin.INFO) and (MASK_KEY in info) == (origin is None):
                raise inconsistent_mask(present=origin is None)
            if origin is None:
                return View(seen, None), None
            given = (
                ask_for_mask() if origin is MaskOrigin.METHOD else _given(observation, info, spec)
            )
            mask = spec.interface.masks.read(given)[None]
            spec.interface.masks.require_a_legal_action(mask)
            if spec.is_strict:
                spec.require_masks_to_agree(observation, info, ask_for_mask())
        except TenonError as error:
            raise TenonError(f"For {name}: {error}") from None
        return View(seen, mask), given

    def at_end(self, name: Name, observation: Any, info: Mapping[str, Any]) -> View:
        """Many games mask everything when it isn't the agent's turn. Then all counts as legal."""
        interface = self.specs[name].interface
        try:
            seen = interface.observations.read(observation)
            if self._origins[name] is None:
                return View(seen, None)
            given = _given(observation, info, self.specs[name])
            mask = np.zeros(interface.masks.size, bool)
            mask = mask if given is None else interface.masks.read(given)
        except TenonError as error:
            raise TenonError(f"For {name}: {error}") from None
        return View(seen, (mask | ~mask.any())[None])

    def warn_once(self, symptom: str, message: str) -> None:
        if symptom not in self._warned_of:
            self._warned_of.add(symptom)
            warn(message)


def _given(observation: Any, info: Mapping[str, Any], spec: AgentSpec) -> Any:
    return (observation if spec.interface.mask_in_observation else info).get(MASK_KEY)
