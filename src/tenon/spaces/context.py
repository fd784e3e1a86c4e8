"""The extra input of a centralized critic: the game's state, or else all agents' observations."""

from collections.abc import Mapping
from functools import cached_property
from typing import Any, Self

import numpy as np
from gymnasium import spaces

from tenon.settings.algorithm import PolicySettings
from tenon.settings.players import Name
from tenon.spaces import description, tree
from tenon.spaces.images import find_images
from tenon.spaces.leaves import Observation
from tenon.spaces.observations import ObservationSpace
from tenon.spaces.varying import Limits


class Context:
    def __init__(self, space: tree.Space, is_state: bool, limits: Limits | None = None) -> None:
        name = "state()" if is_state else "team"
        self.space = ObservationSpace(
            space, find_images(space, PolicySettings(), name), name, limits
        )
        self.is_state = is_state

    @classmethod
    def of_state(cls, declared: tree.Space | None, example: Any) -> Self:
        return cls(_space_around(example) if declared is None else declared, is_state=True)

    @classmethod
    def of_team(cls, observation_spaces: Mapping[Name, tree.Space]) -> Self:
        members = [
            (str(name), spaces.Dict(observation=space, present=spaces.MultiBinary(1)))
            for name, space in observation_spaces.items()
        ]
        return cls(spaces.Dict(members), is_state=False)

    def within(self, limits: Limits | None) -> Self:
        return type(self)(self.space.declared, self.is_state, limits)

    def read_team(self, observations: Mapping[Name, Any]) -> Observation:
        """Builds the context from the observations of the agents that are present."""
        present = {
            str(name): {"observation": observation, "present": 1}
            for name, observation in observations.items()
        }
        return self.space.read(self._all_absent | present)

    @cached_property
    def _all_absent(self) -> Any:
        return self.space.blank()

    def snapshot(self) -> dict[str, Any]:
        return {"space": description.describe(self.space.declared), "is_state": self.is_state}

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> Self:
        return cls(description.rebuild(snapshot["space"]), snapshot["is_state"])

    def __str__(self) -> str:
        return "state()" if self.is_state else "every agent's observation"


def _space_around(example: Any) -> tree.Space:
    if isinstance(example, Mapping):
        return spaces.Dict([(key, _space_around(each)) for key, each in example.items()])
    if isinstance(example, tuple):
        return spaces.Tuple(map(_space_around, example))
    return spaces.Box(-np.inf, np.inf, np.shape(example))
