"""The first stages of every network, which turn a normalized view into features.

    leaves of items -> their encoder -+---------------------------------+
                             ^        v (their summary)                 |
    the policy's leaves -> encoder -> memory -> the user's torso -------+-> features
    leaves that only a critic sees -> encoder --------------------------+

The memory's output is concatenated with its input, so whatever needs no memory is learnt as fast as
it would be without one.
"""

from collections.abc import Sequence
from enum import Enum, auto
from typing import Any, cast

import equinox as eqx
import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.nn import encoders, pooling
from tenon.nn.encoders import Encoder, LeafEncoder, encoded
from tenon.nn.items import ItemEncoder, ItemRows
from tenon.nn.own_networks import UserModule
from tenon.nn.recurrent import Recurrent, shortened
from tenon.normalization.observations import ObservationNormalizer
from tenon.replay.trajectory import View
from tenon.settings.algorithm import PolicySettings
from tenon.settings.declaring import decided
from tenon.spaces import varying
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Choices, Image, Leaf

MAX_ONE_HOT = 512
"""A choice with more options than this is embedded."""


class Purpose(Enum):
    POLICY = auto()
    STATE_VALUE = auto()
    """A V(s) critic. It sees everything, and reads the policy's fresh memory from the rollout."""
    ACTION_VALUE = auto()
    """A Q critic. It sees the whole observation, and rebuilds its own memory in each sequence."""


class Trunk(eqx.Module):
    leaves: tuple[LeafEncoder | None, ...]
    """The encoders of the observation's leaves, then the context's. None for a leaf it skips."""
    own_encoder: UserModule | None
    memory: Recurrent | None
    own_torso: UserModule | None
    items: ItemEncoder | None
    item_leaves: tuple[int, ...] = eqx.field(static=True)
    sees: tuple[bool, ...] = eqx.field(static=True)
    """Which leaves the policy sees."""
    borrowed: int = eqx.field(static=True)
    """The number of values that the trunk reads from the policy's memory."""
    purpose: Purpose = eqx.field(static=True)
    size: int = eqx.field(static=True)

    def __init__(
        self,
        purpose: Purpose,
        interface: Interface,
        settings: PolicySettings,
        rng: np.random.Generator,
    ) -> None:
        context = interface.context_leaves if purpose is Purpose.STATE_VALUE else ()
        leaves, self.sees = (
            interface.leaves + context,
            interface.sees + (False,) * len(context),
        )
        self.purpose = purpose
        wanted = [
            settings.encoder is None if x else purpose is not Purpose.POLICY for x in self.sees
        ]
        if interface.signals:
            wanted[len(interface.leaves) - 1] = True
        self.item_leaves = interface.items.leaves if interface.items else ()
        for index in interface.item_places:
            wanted[index] = False
        self.leaves = encoder_for(leaves, settings, rng, wanted).leaves
        self.own_encoder = settings.encoder and _own_encoder(interface, settings, rng)
        size = Encoder(self._part(self.leaves)).size
        size += self.own_encoder.size if self.own_encoder else 0
        self.items = _item_encoder(interface, size, settings, rng) if interface.items else None
        size += self.items.summary_size if self.items else 0

        remembered = settings.memory_size if settings.memory else 0
        self.borrowed = remembered if purpose is Purpose.STATE_VALUE else 0
        self.memory = None
        if settings.memory and not self.borrowed:
            self.memory = Recurrent(settings.memory, size, remembered, interface.memory_width, rng)
        size += remembered

        example = jax.ShapeDtypeStruct((1, size), jnp.float32)
        self.own_torso = settings.torso and UserModule("torso", settings.torso, size, example, rng)
        size = self.own_torso.size if self.own_torso else size
        size += self.items.size if self.items else 0
        self.size = size + Encoder(self._part(self.leaves, seen=False)).size

    @property
    def products(self) -> int:
        stages = jax.tree.leaves((self.own_encoder, self.memory, self.own_torso))
        encoders = (x for x in (*self.leaves, self.items) if x is not None)
        return sum(x.size for x in stages) + sum(x.products for x in encoders)

    def __call__(self, view: View, *further_features: Array) -> Array:
        return jnp.concatenate([self.remembering(view)[0], *further_features], axis=-1)

    def remembering(self, view: View) -> tuple[Array, Array | None]:
        """Returns the features, and the memory after each row."""
        leaves = (view.observation + view.context)[: len(self.leaves)]

        def picked(rows: Array) -> Array:
            return (
                rows
                if view.layout is None or view.layout.picked is None
                else rows[view.layout.picked]
            )

        features = encoded(self._part(self.leaves), self._part(leaves))
        if self.own_encoder is not None:
            # It gets the observation's own leaves, and not the derived one that follows them.
            declared = self._part(leaves)[: sum(self.sees) - len(features)]
            features = [*features, self.own_encoder(declared)]
        of_items = []
        if self.items is not None:
            batches = [leaves[index] for index in self.item_leaves]
            own, summary = self.items(batches, jnp.concatenate(features, -1) if features else None)
            features, of_items = [*features, summary], [picked(own)]
        x = jnp.concatenate(features, axis=-1)
        state = None
        if self.memory is not None:
            x = shortened(x)
            state = self.memory(
                x, view if self.purpose is Purpose.POLICY else view._replace(memory=None)
            )
            x = jnp.concatenate([x, state[:, : self.memory.size]], axis=-1)
        elif self.borrowed:
            x = jnp.concatenate([shortened(x), view.memory[:, : self.borrowed]], axis=-1)
        x = picked(x) if self.own_torso is None else self.own_torso(picked(x))
        unseen = encoded(self._part(self.leaves, seen=False), self._part(leaves, seen=False))
        return jnp.concatenate([*of_items, x, *map(picked, unseen)], axis=-1), state

    def _part(self, by_leaf: Sequence[Any], seen: bool = True) -> tuple[Any, ...]:
        return tuple(x for x, sees in zip(by_leaf, self.sees, strict=True) if sees == seen)


def encoder_for(
    leaves: Sequence[Leaf],
    settings: PolicySettings,
    rng: np.random.Generator,
    wanted: Sequence[bool] | None = None,
) -> Encoder:
    pairs = zip(leaves, [True] * len(leaves) if wanted is None else wanted, strict=True)
    return Encoder(tuple(_leaf_encoder(leaf, settings, rng) if it else None for leaf, it in pairs))


def _leaf_encoder(leaf: Leaf, settings: PolicySettings, rng: np.random.Generator) -> LeafEncoder:
    def inside(index: int) -> Encoder:
        assert isinstance(leaf, varying.Tables)
        return encoder_for(leaf.tables[index].leaves, settings, rng)

    match leaf:
        case Image() if settings.network == "board" and not leaf.is_screen:
            return encoders.BoardEncoder(leaf, rng)
        case Image():
            return encoders.ConvolutionalEncoder(leaf, rng)
        case Choices():
            is_large = max(leaf.sizes) > MAX_ONE_HOT
            return encoders.Embedding(leaf, rng) if is_large else encoders.OneHot(leaf)
        case varying.Text():
            return pooling.TextEncoder(leaf.frames, rng)
        case varying.Elements():
            attends = settings.pooling == "attention"
            return pooling.SetEncoder(inside(0), leaf.frames, attends, settings.ordered, rng)
        case varying.Graph():
            edge, rounds = (
                inside(2) if len(leaf.tables) > 2 else None,
                decided(settings.message_rounds),
            )
            return pooling.GraphEncoder(inside(0), edge, leaf.frames, rounds or 0, rng)
        case varying.Alternatives():
            return pooling.AlternativesEncoder([*map(inside, range(len(leaf.tables)))], leaf.frames)
    return encoders.Flatten(leaf.size)


def _item_encoder(
    interface: Interface, context_size: int, settings: PolicySettings, rng: np.random.Generator
) -> ItemEncoder:
    items = interface.items
    assert items is not None

    def reader(leaf: Leaf) -> ItemRows | pooling.Members:
        if isinstance(leaf, varying.Graph):
            return pooling.Members(
                cast(pooling.GraphEncoder, _leaf_encoder(leaf, settings, rng)), leaf.frames, False
            )
        if isinstance(leaf, varying.Elements):
            inner = encoder_for(leaf.tables[0].leaves, settings, rng)
            return pooling.Members(inner, leaf.frames, settings.ordered)
        options = max(leaf.sizes) if isinstance(leaf, Choices) else 0
        return ItemRows(leaf.frames, options, leaf.size // items.count * (options or 1))

    readers = [reader(interface.leaves[index]) for index in items.leaves]
    return ItemEncoder(readers, items.count, context_size, decided(settings.item_layers), rng)


def _own_encoder(
    interface: Interface, settings: PolicySettings, rng: np.random.Generator
) -> UserModule:
    seen = [
        leaf
        for leaf, sees in zip(interface.leaves, interface.actor_inputs.sees, strict=False)
        if sees
    ]
    raw = tuple(jax.ShapeDtypeStruct((1, *leaf.shape), leaf.dtype) for leaf in seen)
    example = jax.eval_shape(
        ObservationNormalizer.__call__, ObservationNormalizer.of(seen, settings), raw
    )
    space = interface.actor_inputs.space
    return UserModule("encoder", settings.encoder, space.declared, example, rng, space.presented)
