"""Everything that passes between an agent and its environment."""

from dataclasses import replace
from typing import Any

from tenon.settings.algorithm import A, Algorithm
from tenon.spaces import description, tree
from tenon.spaces.actions import ActionSpace
from tenon.spaces.masks import MASK_KEY, MaskReader
from tenon.spaces.observations import ObservationSpace, Picture
from tenon.spaces.pictures import find_pictures


class Interface:
    def __init__(self, observation: tree.Space, action: tree.Space, settings: Algorithm) -> None:
        self.observations = ObservationSpace(observation, find_pictures(observation, settings))
        self.actions = ActionSpace(action)
        self.masks = MaskReader(self.actions)
        self.mask_in_observation = MASK_KEY in (tree.children(observation) or ())

    def resolve(self, settings: A) -> A:
        """Writes down what was decided about pictures, so that it is shown and saved."""
        layouts = [leaf.layout for leaf in self.observations.leaves if isinstance(leaf, Picture)]
        if not layouts:
            return replace(settings, network="mlp", picture_layout=None)
        layout = layouts[0] if len(set(layouts)) == 1 else tuple(layouts)
        return replace(settings, network="cnn", picture_layout=layout)

    def require_same(self, observation: tree.Space, action: tree.Space) -> None:
        description.require_same("observation", self.observations.declared, observation)
        description.require_same("action", self.actions.declared, action)

    def snapshot(self) -> dict[str, Any]:
        return {
            "observation": description.describe(self.observations.declared),
            "action": description.describe(self.actions.declared),
        }

    @classmethod
    def restore(cls, snapshot: dict[str, Any], settings: Algorithm) -> "Interface":
        observation, action = (
            description.rebuild(snapshot[key]) for key in ("observation", "action")
        )
        return cls(observation, action, settings)
