"""The interface between an agent and its environment: observations, actions, masks and budget."""

import copy
from functools import cached_property
from typing import Any, Literal, NamedTuple

import numpy as np

from tenon.errors import TenonError
from tenon.settings.algorithm import PolicySettings
from tenon.settings.budget import Budget
from tenon.settings.control import ACTION_CHANGE, Control
from tenon.settings.declaring import assuming
from tenon.spaces import description, inferred, tree
from tenon.spaces.actions import ActionSpace, has_many_whole_numbers
from tenon.spaces.actor_inputs import ActorInputs
from tenon.spaces.budget import Capacity, Loads, require_room, require_within
from tenon.spaces.carried import Carried
from tenon.spaces.context import Context
from tenon.spaces.familiarity import Experience
from tenon.spaces.given import ActionReader
from tenon.spaces.images import find_images
from tenon.spaces.items import Items, item_leaves, items_in_an_action
from tenon.spaces.leaves import MASK_LEAF, Image, Observation
from tenon.spaces.masks import MASK_KEY, MaskReader
from tenon.spaces.observations import ObservationSpace
from tenon.spaces.readings import Readings
from tenon.spaces.signals import Signals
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
    baseline: Any = None
    """The `Baseline` that runs the user's rule, if there is one. The seat sets it."""

    def __init__(
        self,
        observation: tree.Space,
        action: tree.Space,
        settings: PolicySettings,
        context: Context | None = None,
        *,
        pads: bool = True,
        budget: Budget | None = None,
        carried: Carried = Carried(),  # noqa: B008
        table: TableRecord | None = None,
        control: Control = Control(),  # noqa: B008
        pairs: list[list[int]] | Literal["auto"] | None = "auto",
    ) -> None:
        """With `pads=False`, observation leaves of varying size aren't read.

        A saved interface passes the `pairs` of its `Signals`, or None if it had no signals.
        """
        self.spaces, settings = SpacePair(observation, action), assuming(settings)
        seen = [observation, context.space.declared] if context else [observation]
        of_items = item_leaves(observation, settings.items)
        varies = any(
            tree.varies(x)
            for name, x in tree.leaves(observation, "observation")
            if name in of_items
        )
        self._sizes = sizes = decisions_for(
            seen, settings, items_in_an_action(action) if varies else 0
        )
        limits = Limits(*(sizes[name] for name in _LIMITS)) if pads else None
        images = find_images(observation, settings, others=of_items)
        self.observations = ObservationSpace(observation, images, limits=limits)
        self.actor_inputs = ActorInputs(self.observations, settings.hidden_keys)
        self.frames = frames = settings.frame_stack or 1
        self.has_varying_leaves = any(isinstance(x, Varying) for x in self.observations.leaves)
        self.memory_width = settings.memory_size * _STATES[settings.memory]
        self._images = [leaf for leaf in self.observations.leaves if isinstance(leaf, Image)]
        self.has_screen = any(image.is_screen for image in self._images)
        if settings.subtract_background and not self._images:
            raise TenonError("subtract_background can't apply without an image. Leave it out.")
        self.info_keys = tuple(dict.fromkeys((*settings.info_keys, *settings.totalled_keys)))
        self._is_ordinal = settings.is_ordinal(has_many_whole_numbers(action))
        self.actions = ActionSpace(action, self._is_ordinal)
        self.items = self.actions.items = self._items(of_items, control) if of_items else None
        self.has_whole_actions = any(tree.is_whole_numbers(x.space) for x in self.actions.leaves)
        self._standardizes = settings.normalize_observations
        self.budget, self.carried = budget, carried
        self.actions.rescalings = carried.rescalings
        if budget is not None:
            self.actions.loads = Loads.of(budget, self.actions)
            # Look up the capacity in the policy's inputs, since the policy needs it to act.
            if (capacity := Capacity.of(budget, self.actor_inputs.space)).leaf is None:
                blank = self.observations.read(self.observations.blank())
                require_room(self.actions.loads, capacity.read(blank), None, True)
        self.masks = MaskReader(self.actions)
        self.mask_in_observation = MASK_KEY in (tree.children(observation) or ())
        self.context = context and context.within(limits)
        self.context_leaves = self.context.space.leaves if self.context else ()
        self.table: TableRecord | None = None
        if table is not None:
            self.name_columns(table)

        self.control = control
        self.readings = Readings(self.observations.leaves, self.actor_inputs.sees)
        self.signals = self._signals(pairs, ACTION_CHANGE in settings.totalled_keys)
        derived = (self.signals.leaf,) if self.signals else ()
        self.leaves = tuple(
            x.stacked(frames) if frames > 1 else x for x in (*self.observations.leaves, *derived)
        )
        """What networks and buffers get: the observation's leaves and any derived, all stacked."""
        self.sees = self.actor_inputs.sees + (True,) * len(derived)
        """Whether the policy sees each of those."""
        actuators = self.signals.actuators.size if self.signals else 0
        self.experience = Experience(self.readings.size, actuators)

    def __getstate__(self) -> dict[str, Any]:
        # A worker gets the interface, and has no use for these.
        return vars(self) | {"baseline": None, "control": Control(), "experience": None}

    def __copy__(self) -> "Interface":
        vars(other := object.__new__(Interface)).update(vars(self))
        return other

    def _items(self, names: list[str], control: Control) -> Items:
        if control:
            raise TenonError(
                f"items can't go with {' or '.join(control.config())}, whose inputs are as many as "
                "the items. Leave one out."
            )
        items = Items.of(names, leaves := self.observations.leaves, self.actions)
        for index in items.leaves:
            if not self.actor_inputs.sees[index]:
                raise TenonError(
                    f"{leaves[index].name} is in both items and critic_only. Choose one."
                )
            leaves[index].has_items = True
        return items

    @property
    def item_places(self) -> list[int]:
        """The leaves whose size depends on the number of items, which only those may read."""
        leaves = enumerate(self.observations.leaves if self.items else ())
        return [n for n, leaf in leaves if leaf.has_items or leaf.name.startswith(MASK_LEAF)]

    def _signals(self, pairs: Any, totals_changes: bool) -> Signals | None:
        control = self.control
        if pairs == "auto":
            # Without bounded floats to count, action_change can only be a key of the user's info.
            can_count = self.actions.has_continuous and not self.actions.has_unbounded
            can_count &= not (self.actions.has_alternatives or self.has_whole_actions)
            is_needed = control or (totals_changes and can_count)
            pairs = self.readings.paired(control.setpoints or {}) if is_needed else None
        if self.budget is not None and control:
            raise TenonError(
                f"budget can't go with {' or '.join(control.config())}, since no action may be "
                "within both. Leave one out, and put it into limits or the reward."
            )
        return None if pairs is None else Signals(self.readings, self.given_actions, control, pairs)

    def features(self, observation: Observation, origins: Any = ()) -> np.ndarray:
        """Returns the features that familiarity is judged by, for rows of `leaves`."""
        newest = tuple(x[:, -1] for x in observation) if self.frames > 1 else observation
        readings = self.readings(newest, origins)
        return self.signals.features(readings, newest[-1]) if self.signals else readings

    def note(self, observation: Observation, rows: np.ndarray, origins: Any = ()) -> None:
        """Adds these rows of `leaves` to what the policy has trained on."""
        picked, ranks = self.experience.picks(len(rows))
        if len(picked):
            # Only the readings are copied, since the other leaves may be large images.
            wanted = {0, *self.readings.leaves, *([len(observation) - 1] if self.signals else ())}
            chosen = [x[rows[picked]] if n in wanted else x[:0] for n, x in enumerate(observation)]
            self.experience.add(self.features(tuple(chosen), origins), ranks)

    @cached_property
    def capacity(self) -> Capacity | None:
        return None if self.budget is None else Capacity.of(self.budget, self.observations)

    def require_an_action(self, observation: Observation, masks: Any, live: Any = True) -> None:
        """Checks that each row allows some action, except final states, where `live` is false."""
        if self.items is not None and self.items.varying:
            present = self.items.present(observation)
            self.items.require_one_to_pick(present, live)
            masks = self.items.masked(masks, present)
        if masks is not None:
            self.masks.require_a_legal_action(masks, live)
        if self.capacity is not None:
            require_room(self.actions.loads, self.capacity.read(observation), masks, live)

    def require_within_budget(self, observation: Observation, rows: np.ndarray) -> None:
        if self.capacity is not None:
            require_within(self.actions.loads, self.capacity.read(observation)[: len(rows)], rows)

    def for_acting_in(self, space: tree.Space) -> "Interface":
        """Returns this interface without the critic-only keys that `space` lacks."""
        ours, theirs = (tree.children(x) or {} for x in (self.spaces.observation, space))
        if not (absent := [x for x in self.actor_inputs.hidden_keys if x not in map(str, theirs)]):
            return self
        fewer = copy.copy(self)
        kept = inferred.keyed([(key, each) for key, each in ours.items() if str(key) not in absent])
        fewer.observations = self.observations.only(kept)
        fewer.spaces = self.spaces._replace(observation=kept)
        vars(fewer).pop("capacity", None)
        return fewer

    def take_bounds_of(self, space: tree.Space) -> None:
        """Adopts the bounds of an observation space that `require_same` has accepted."""
        theirs = dict(tree.leaves(space, "observation"))
        # With images present, grids keep their bounds, which decide whether they are images.
        free = (x for x in self.observations.leaves if not self._images or len(x.shape) < 2)
        moved = [x for x in free if _differs_in_bounds(x.space, theirs[x.name])]
        if any(not description.is_same(leaf.space, theirs[leaf.name]) for leaf in moved):
            names = {leaf.name for leaf in moved}
            for leaf in (x for x in self.observations.leaves + self.leaves if x.name in names):
                leaf.space = theirs[leaf.name]
            own = (leaf.space for leaf in self.observations.leaves)
            self.spaces = self.spaces._replace(
                observation=tree.with_leaves(self.spaces.observation, own)
            )

    def name_columns(self, table: TableRecord | None) -> None:
        """Attaches a table's column names to the leaves, for messages and exports."""
        self.table = table
        for leaf in (*self.observations.leaves, *self.given_actions.leaves):
            columns = table.columns.get(leaf.name, []) if table else []
            leaf.columns = columns if len(columns) == leaf.size and len(leaf.shape) < 2 else ()

    @property
    def columns(self) -> dict[str, list[str]]:
        """The column of each element, for the leaves whose elements have names."""
        leaves = *self.observations.leaves, *self.given_actions.leaves
        return {leaf.name: list(leaf.columns) for leaf in leaves if leaf.columns}

    def take_columns_of(self, source: "Interface") -> None:
        """Copies column names from the `start_from` agent, unless this interface has its own."""
        if source.table is None:
            return
        if self.table is not None:
            self.table.require_same_choices(source.table)
            return
        self.name_columns(source.table)
        # A resized leaf loses its names, since the new elements' positions are unknown.
        self.name_columns(source.table._replace(columns=self.columns, options={}))

    @cached_property
    def given_actions(self) -> ActionReader:
        return ActionReader(self.actions)

    @property
    def bytes_per_view(self) -> int:
        leaves = self.observations.leaves + self.context_leaves
        return sum(leaf.size * leaf.host_dtype.itemsize for leaf in leaves) + self.actions.mask_size

    @property
    def decisions(self) -> dict[str, Any]:
        """The values of the settings that the spaces have decided."""
        layouts = [leaf.layout for leaf in self._images]
        layout = layouts[0] if len(set(layouts)) == 1 else tuple(layouts) or None
        ordinal = self._is_ordinal if self.has_whole_actions else None
        network = "cnn" if layouts else "mlp"
        return {"network": network, "picture_layout": layout, "ordinal": ordinal, **self._sizes}

    def require_same(self, spaces: SpacePair, whose: str = "") -> None:
        """Checks that `spaces` match this interface's.

        Spaces that were inferred from a table may differ in their bounds, which a table can't show.
        """
        also = [_differs_in_bounds] if self._standardizes else []
        also += [inferred.serves_as_observation] if self.table else []
        description.require_same(f"{whose}observation", self.spaces[0], spaces[0], also)
        also = [inferred.serves_as_action] if self.table else []
        description.require_same(f"{whose}action", self.spaces[1], spaces[1], also)

    def snapshot(self) -> dict[str, Any]:
        spaces = {name: description.describe(each) for name, each in self.spaces._asdict().items()}
        return spaces | {
            "context": self.context and self.context.snapshot(),
            "table": self.table and self.table._asdict(),
            "budget": self.budget and self.budget.config(),
            "carried": self.carried.snapshot(),
            "control": self.control.config(),
            "pairs": self.signals and self.signals.pairs,
        }

    @classmethod
    def restore(cls, snapshot: dict[str, Any], settings: PolicySettings) -> "Interface":
        context = snapshot["context"] and Context.restore(snapshot["context"])
        budget, carried = Budget.of(snapshot["budget"] or {}), snapshot["carried"]
        spaces = SpacePair.restore(snapshot)
        return cls(
            *spaces,
            settings,
            context,
            budget=budget,
            carried=Carried.restore(carried),
            control=Control(**snapshot["control"]),
            pairs=snapshot["pairs"],
            table=snapshot["table"] and TableRecord(**snapshot["table"]),
        )


def _differs_in_bounds(ours: tree.Space, theirs: tree.Space) -> bool:
    """Returns whether the spaces differ at most in bounds, which standardized values ignore."""
    if any(tree.varies(x) or tree.is_discrete(x) or tree.is_binary(x) for x in (ours, theirs)):
        return False
    return (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
