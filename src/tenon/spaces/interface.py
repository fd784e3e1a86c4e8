"""Everything that passes between an agent and its environment."""

from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

from tenon.errors import TenonError
from tenon.settings.algorithm import PolicySettings
from tenon.settings.declaring import A
from tenon.spaces import description, inferred, tree
from tenon.spaces.actions import ActionSpace
from tenon.spaces.actor_inputs import ActorInputs
from tenon.spaces.context import Context
from tenon.spaces.given import ActionReader
from tenon.spaces.images import find_images
from tenon.spaces.leaves import Image
from tenon.spaces.masks import MASK_KEY, MaskReader
from tenon.spaces.observations import ObservationSpace
from tenon.spaces.sizing import decisions_for
from tenon.spaces.table_record import TableRecord
from tenon.spaces.varying import Limits, Varying

_LIMITS = ("max_elements", "max_edges", "max_text_bytes")
_STATES = {None: 0, "gru": 1, "lstm": 2}


class SpacePair(NamedTuple):
    observation: tree.Space
    action: tree.Space

    def is_same(self, other: "SpacePair") -> bool:
        return all(map(description.is_same, self, other))

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> "SpacePair":
        return cls(*(description.rebuild(snapshot[name]) for name in cls._fields))


class Interface:
    def __init__(
        self,
        observation: tree.Space,
        action: tree.Space,
        settings: PolicySettings,
        context: Context | None = None,
        *,
        pads: bool = True,
    ) -> None:
        """Unless it `pads`, leaves whose size varies are left unread."""
        self.spaces = SpacePair(observation, action)
        seen = [observation, context.space.declared] if context else [observation]
        self._sizes = sizes = decisions_for(seen, settings)
        limits = Limits(*(sizes[name] for name in _LIMITS)) if pads else None
        images = find_images(observation, settings)
        self.observations = ObservationSpace(observation, images, limits=limits)
        self.actor_inputs = ActorInputs(self.observations, settings.hidden_keys)
        self.frames = frames = settings.frame_stack or 1
        self.leaves = tuple(
            x.stacked(frames) if frames > 1 else x for x in self.observations.leaves
        )
        """As networks and buffers get them."""
        self.has_varying_leaves = any(isinstance(leaf, Varying) for leaf in self.leaves)
        self.memory_width = settings.memory_size * _STATES[settings.memory]
        self._images = [leaf for leaf in self.observations.leaves if isinstance(leaf, Image)]
        self.has_screen = any(image.is_screen for image in self._images)
        if settings.subtract_background and not self._images:
            raise TenonError("subtract_background can't apply without an image. Leave it out.")
        self.info_keys = tuple(dict.fromkeys((*settings.info_keys, *settings.totalled_keys)))
        self.actions = ActionSpace(action)
        self.masks = MaskReader(self.actions)
        self.mask_in_observation = MASK_KEY in (tree.children(observation) or ())
        self.context = context and context.within(limits)
        self.context_leaves = self.context.space.leaves if self.context else ()
        self.table: TableRecord | None = None

    def name_columns(self, table: TableRecord | None) -> None:
        """Has messages and exports speak of a table's columns."""
        self.table = table
        for leaf in (*self.observations.leaves, *self.given_actions.leaves):
            columns = table.columns.get(leaf.name, []) if table else []
            leaf.columns = columns if len(columns) == leaf.size and len(leaf.shape) < 2 else ()

    @cached_property
    def given_actions(self) -> ActionReader:
        return ActionReader(self.actions)

    @property
    def bytes_per_view(self) -> int:
        leaves = self.observations.leaves + self.context_leaves
        return sum(leaf.size * leaf.host_dtype.itemsize for leaf in leaves) + self.actions.mask_size

    def resolve(self, settings: A) -> A:
        """Writes down what was decided about the leaves, so that it is shown and saved."""
        layouts = [leaf.layout for leaf in self._images]
        decisions: dict[str, Any] = {"network": "mlp", "picture_layout": None}
        if layouts:
            layout = layouts[0] if len(set(layouts)) == 1 else tuple(layouts)
            decisions = {"network": "cnn", "picture_layout": layout}
        return replace(settings, **decisions, **self._sizes)

    def require_same(self, spaces: SpacePair, whose: str = "") -> None:
        """A table can't tell an environment's bounds, so an agent that knows one's is let off."""
        serves = inferred.serves_as_observation, inferred.serves_as_action
        for name, ours, theirs, also in zip(
            spaces._fields, self.spaces, spaces, serves, strict=True
        ):
            description.require_same(whose + name, ours, theirs, also if self.table else None)

    def snapshot(self) -> dict[str, Any]:
        spaces = {name: description.describe(each) for name, each in self.spaces._asdict().items()}
        return spaces | {
            "context": self.context and self.context.snapshot(),
            "table": self.table and self.table._asdict(),
        }

    @classmethod
    def restore(cls, snapshot: dict[str, Any], settings: PolicySettings) -> "Interface":
        context = snapshot["context"] and Context.restore(snapshot["context"])
        interface = cls(*SpacePair.restore(snapshot), settings, context)
        if table := snapshot.get("table"):
            interface.name_columns(TableRecord(**table))
        return interface
