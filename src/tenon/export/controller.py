"""All that `act` does, as the inputs, nodes and outputs of a graph."""

import math
from functools import cached_property, partial
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.data.policy_state import PolicyState
from tenon.data.trajectory import View
from tenon.envs.jax_envs.conversion import action_leaves, stored
from tenon.errors import TenonError, brief
from tenon.export.graph import Graph, Tensor
from tenon.export.translation import Translator
from tenon.networks.normalization import narrowed
from tenon.networks.policy import Policy
from tenon.networks.precision import in_32_bits
from tenon.spaces import tree
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import MASK_LEAF, Leaf
from tenon.spaces.masks import MASK_KEY, MaskOrigin

MASK, STATE, NEXT_STATE = "mask", "state", "next_state"


class Controller:
    def __init__(self, policy: Policy, interface: Interface, origin: MaskOrigin | None) -> None:
        self.policy, self.interface = policy, interface
        self.takes_a_mask = origin in (MaskOrigin.INFO, MaskOrigin.METHOD)
        whole, self._blank = interface.observations, PolicyState.blank(interface)
        paths = tree.paths(whole.declared, "observation")
        self.mask_leaves = [leaf for leaf in whole.leaves if leaf.name.startswith(MASK_LEAF)]
        self.inputs: dict[Leaf, str] = {
            leaf: path
            for leaf, path, sees in zip(
                whole.leaves, paths, interface.actor_inputs.sees, strict=True
            )
            if sees or leaf in self.mask_leaves
        }
        self.outputs = list(tree.paths(interface.actions.layout, "action"))
        for leaf in (leaf for leaf in self.inputs if tree.varies(leaf.space)):
            raise TenonError(
                f"{leaf.name} is {brief(leaf.space)}, whose size varies, and an exported policy's "
                "inputs have fixed sizes. Declare it as a Box, or deploy with tenon.load."
            )
        if len({*self.inputs.values(), *self.outputs}) < len(self.inputs) + len(self.outputs):
            raise TenonError("Two leaves' keys make the same path. Rename one, without a slash.")
        sizes = [array.size for array in jax.tree.leaves(self._blank)]
        self.state_size = sum(sizes) + bool(self._blank.frames)
        """A stack of frames also needs a flag, for whether the episode has begun."""

    @cached_property
    def wiring(self) -> tuple[np.ndarray, np.ndarray]:
        """Of a mask inside the observation."""
        whole: Any = self.interface.observations.declared
        return self.interface.masks.wiring(whole[MASK_KEY])

    def graph(self) -> tuple[Graph, dict[str, Tensor]]:
        """With its outputs by name."""
        graph, actions = Graph(), self.interface.actions
        translate = Translator(graph)
        raw = [graph.input(name, x.shape, x.space.dtype) for x, name in self.inputs.items()]
        mask = graph.input(MASK, [actions.mask_size], bool) if self.takes_a_mask else None
        state = graph.input(STATE, [self.state_size], np.float32) if self.state_size else None
        # The networks have 32 bits, and a space's own values may have 64.
        with jax.enable_x64():
            view = translate(self._view, raw, mask)
        row, state = in_32_bits(translate)(self._decide, view, state)
        with jax.enable_x64():
            leaves = translate(partial(action_leaves, actions), row)
        outputs = dict(zip(self.outputs, leaves, strict=True))
        outputs |= {} if state is None else {NEXT_STATE: state}
        return graph, {name: graph.batched(x) for name, x in outputs.items()}

    def columns(self) -> dict[str, Any]:
        """For each input and output that a table had, its columns."""
        if (table := self.interface.table) is None:
            return {}
        leaves = [*self.inputs, *self.interface.actions.leaves]
        ports = zip(leaves, [*self.inputs.values(), *self.outputs], strict=True)
        described = {port: table.described(leaf.name) for leaf, port in ports}  # type: ignore[attr-defined]
        return {port: x for port, x in described.items() if x}

    def _view(self, raw: list[Array], mask: Array | None) -> View:
        whole = self.interface.observations
        given = {leaf: stored(leaf, x[None]) for leaf, x in zip(self.inputs, raw, strict=True)}
        if self.mask_leaves:
            entries, bars = self.wiring
            flat = jnp.concatenate([given[leaf].ravel().astype(int) for leaf in self.mask_leaves])
            mask = flat[entries] != bars
        observation = tuple(given.get(x, np.zeros((1, *x.shape), x.dtype)) for x in whole.leaves)
        observation = narrowed(observation, self.policy.observations.origins())
        return View(observation, None if mask is None else mask[None])

    def _decide(self, view: View, state: Array | None) -> tuple[Array, Array | None]:
        def decide(shown: View) -> Array:
            distribution, memory = self.policy.remembering(shown)
            return jnp.concatenate([distribution.action(distribution.mode()), *memory], axis=-1)

        if state is None:
            return decide(view)[0], None
        starting = state[-1:] == 0 if self._blank.frames else jnp.zeros(1, bool)
        _, rows, after = self._unpacked(state).step(decide, view, starting)
        parts = [x.ravel().astype(jnp.float32) for x in jax.tree.leaves(after)]
        return rows[0], jnp.concatenate([*parts, jnp.ones(1)] if after.frames else parts)

    def _unpacked(self, state: Array) -> Any:
        blanks, structure = jax.tree.flatten(self._blank)
        parts = jnp.split(state, np.cumsum([math.prod(x.shape) for x in blanks]))
        pairs = zip(narrowed(tuple(blanks), (None,) * len(blanks)), parts, strict=False)
        return jax.tree.unflatten(structure, [y.reshape(x.shape).astype(x.dtype) for x, y in pairs])
