"""Expresses everything that `act` does as the inputs, nodes and outputs of a graph."""

from functools import cached_property
from itertools import zip_longest
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.acting.soundness import is_allowed
from tenon.distributions.budgeted import unpacked
from tenon.distributions.mixed import MixedStrategy
from tenon.envs.jax_envs.conversion import action_leaves, stored
from tenon.errors import TenonError, brief, one_line
from tenon.export import validity
from tenon.export.graph import Graph, Tensor
from tenon.export.translation import Translator
from tenon.normalization.observations import narrowed
from tenon.policy import chain
from tenon.policy.policy import Policy
from tenon.policy.state import Links, PolicyState
from tenon.replay.trajectory import View
from tenon.runtime.precision import in_32_bits
from tenon.spaces import tree
from tenon.spaces.actions import Choice
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import MASK_LEAF, Leaf
from tenon.spaces.masks import MASK_KEY, MaskOrigin
from tenon.spaces.signals import UNKNOWN

BASELINE, MASK, STATE, NEXT_STATE, STATUS = "baseline", "mask", "state", "next_state", "status"
NOISE, PROBABILITIES = "noise", "probabilities"


class Controller:
    def __init__(
        self,
        policy: Policy,
        interface: Interface,
        origin: MaskOrigin | None,
        strategy: MixedStrategy | None = None,
    ) -> None:
        """With a `strategy`, it draws its choices by noise that it is given."""
        self.policy, self.interface, self._strategy = policy, interface, strategy
        self._choices = [x for x in interface.actions.parts if strategy and isinstance(x, Choice)]
        self.noise_size = sum(part.count for part in self._choices)
        self.takes_a_mask = origin in (MaskOrigin.INFO, MaskOrigin.METHOD)
        whole, self._blank = interface.observations, PolicyState.blank(interface)
        self._links = Links.of(interface)._replace(origins=policy.observations.origins())
        self.baseline_size = 0 if self._blank.advice is None else self._blank.advice.size
        paths = map(one_line, tree.paths(whole.declared, "observation"))
        self.mask_leaves = [leaf for leaf in whole.leaves if leaf.name.startswith(MASK_LEAF)]
        self.inputs: dict[Leaf, str] = {
            leaf: path
            for leaf, path, sees in zip(
                whole.leaves, paths, interface.actor_inputs.sees, strict=True
            )
            if sees or leaf in self.mask_leaves
        }
        self.outputs = list(map(one_line, tree.paths(interface.actions.layout, "action")))
        for leaf in (leaf for leaf in self.inputs if tree.varies(leaf.space)):
            raise TenonError(
                f"{leaf.name} is {brief(leaf.space)}, whose size varies, and an exported policy's "
                "inputs have fixed sizes. Declare it as a Box, or deploy with tenon.load."
            )
        if len({*self.inputs.values(), *self.outputs}) < len(self.inputs) + len(self.outputs):
            raise TenonError("Two leaves' keys make the same path. Rename one, without a slash.")
        self._notes_the_start = bool(self._blank.frames) or self._blank.kept is not None
        self.state_size = sum(x.size for x in _parts(self._blank)) + self._notes_the_start
        """The state's length. Its last number may say whether the episode has begun."""

    @property
    def further_outputs(self) -> list[str]:
        """The outputs besides the action, the state and the status."""
        return [PROBABILITIES] * bool(self.noise_size)

    @cached_property
    def columns(self) -> dict[str, list[str]]:
        """The user's name for each element, for the inputs and outputs that have them."""
        named = self.interface.columns
        return {port: named[leaf.name] for leaf, port in self._ports if leaf.name in named}

    @property
    def _ports(self) -> list[tuple[Any, str]]:
        """The leaves of the observation and the action, each with its input or output."""
        return [
            *self.inputs.items(),
            *zip(self.interface.actions.leaves, self.outputs, strict=True),
        ]

    @cached_property
    def wiring(self) -> tuple[np.ndarray, np.ndarray]:
        """The result of `MaskReader.wiring` for the action mask inside the observation."""
        whole: Any = self.interface.observations.declared
        return self.interface.masks.wiring(whole[MASK_KEY])

    @cached_property
    def largest_entries(self) -> np.ndarray:
        """The largest valid value of each entry of an action mask inside the observation.

        In Gymnasium's form for a MultiBinary, 0 and 1 each forbid an option, and 2 allows both.
        """
        (entries, bars), size = self.wiring, sum(leaf.size for leaf in self.mask_leaves)
        return 1 + np.isin(np.arange(size), entries[bars == 1])

    def graph(self) -> tuple[Graph, dict[str, Tensor]]:
        """Returns the graph and its outputs by name, of which the status is the last."""
        graph, actions = Graph(), self.interface.actions
        translate = Translator(graph)
        raw = [graph.input(name, x.shape, x.space.dtype) for x, name in self.inputs.items()]
        mask = graph.input(MASK, [actions.mask_size], bool) if self.takes_a_mask else None
        size = self.baseline_size
        advice = graph.input(BASELINE, [size], np.float32) if size else None
        noise = graph.input(NOISE, [self.noise_size], np.float32) if self.noise_size else None
        state = graph.input(STATE, [self.state_size], np.float32) if self.state_size else None
        # The networks use 32 bits, but the spaces' own values may have 64.
        with jax.enable_x64():
            view, is_valid = translate(self._view, raw, mask)
        inputs = view, advice, noise, state, is_valid
        row, chances, state, status = in_32_bits(translate)(self._decide, *inputs)
        with jax.enable_x64():
            leaves = translate(self._action, row)
        outputs = dict(zip(self.outputs, leaves, strict=True))
        outputs |= {} if chances is None else {PROBABILITIES: chances}
        outputs |= {} if state is None else {NEXT_STATE: state}
        return graph, {name: graph.batched(x) for name, x in (outputs | {STATUS: status}).items()}

    def notes(self) -> dict[str, Any]:
        """Returns what to say of the inputs and outputs, such as their columns in a table."""
        notes: dict[str, Any] = self.interface.control.config()
        if self.noise_size:
            notes[NOISE] = "A new uniform random number from 0 to 1 for each choice, at every call."
            notes[PROBABILITIES] = "Each option's chance, in the order of a flat action mask."
        if (signals := self.interface.signals) is not None:
            size = signals.actuators.size
            notes[STATE] = (
                f"It begins with the last value of: {', '.join(signals.actuators.names)}. "
                f"Overwrite that after an override. To start there, set state[{size}] to 1."
            )
        if (table := self.interface.table) is None:
            return notes
        described = {port: table.described(leaf.name) for leaf, port in self._ports}
        return notes | {port: x for port, x in described.items() if x}

    def _view(self, raw: list[Array], mask: Array | None) -> tuple[View, Array]:
        """Returns what the policy is shown, and whether the observation is valid."""
        whole, pairs = self.interface.observations, list(zip(self.inputs, raw, strict=True))
        given = {leaf: stored(leaf, x[None]) for leaf, x in pairs}
        checks = [validity.is_observation(leaf, x) for leaf, x in pairs]
        if self.mask_leaves:
            entries, bars = self.wiring
            flat = jnp.concatenate([given[leaf].ravel().astype(int) for leaf in self.mask_leaves])
            mask = flat[entries] != bars
            checks.append(flat <= self.largest_entries)
        observation = tuple(given.get(x, np.zeros((1, *x.shape), x.dtype)) for x in whole.leaves)
        view = View(observation, None if mask is None else mask[None])
        # The state is float32, so frames lose their offsets before they are stacked.
        view = chain.without_offsets(view, self.policy.observations.origins())
        return view, validity.all_of(checks)

    def _decide(
        self,
        view: View,
        advice: Array | None,
        noise: Array | None,
        state: Array | None,
        is_valid: Array,
    ) -> tuple[Array, Array | None, Array | None, Array]:
        """Returns the action row, the options' probabilities, the next state and the status."""
        carried, starting, checks = self._blank, jnp.zeros(1, bool), [is_valid]
        if state is not None:
            carried, is_a_state = self._unpacked(state)
            starting = state[-1:] == 0 if self._notes_the_start else starting
            checks.append(is_a_state)

        if (signals := self._links.signals) is not None:
            last, own = signals.last(carried.kept), signals.actuators
            is_unknown = starting & (signals.start(carried.kept) == UNKNOWN)
            checks.append(
                is_unknown[:, None] | ((last >= own.low[None]) & (last <= own.high[None]))
            )
        if advice is not None and (signals := self._links.signals):
            checks.append(jnp.isfinite(advice))
            advice = jnp.clip(advice, signals.actuators.low, signals.actuators.high)
            carried = carried._replace(advice=advice[None])
        if noise is not None:
            checks.append((noise >= 0) & (noise <= 1))
        others: list[Any] = []

        def behaviour(view: View, noise: Array | None) -> Array:
            row, *others[:] = self._guarded(view, noise, checks)
            return row

        seen, row, after = chain.step(behaviour, carried, view, starting, noise, self._links)
        chances, is_sound = others
        if state is not None:
            state = jnp.where(is_sound, self._packed(after), state)
        status = jnp.asarray(validity.SOUND)
        if (record := self.interface.experience.record) is not None:
            features = self.interface.features(seen.shown(view).observation, self._links.origins)
            status = jnp.where(record.is_familiar(features)[0], status, validity.UNFAMILIAR)
        status = jnp.where(is_sound, status, validity.INVALID)
        if self._links.signals is not None:
            # An invalid input may have spoilt the positions that the fallback moved from.
            row = jnp.where(jnp.isfinite(row), row, 0)
        return row[0], chances, state, status.astype(jnp.int32)

    def _guarded(
        self, view: View, noise: Array | None, of_the_inputs: list[Array]
    ) -> tuple[Array, Array | None, Array]:
        """Returns the row `[action, memory]`, any probabilities, and whether all checks pass.

        An invalid input gets the action that the head chooses for outputs of zero. That action
        obeys the mask and the budget, if they allow any action.
        """
        shown, outputs, distribution, memory = chain.forward(self.policy, view)
        at_zero = self.policy.actor.head(jnp.zeros_like(outputs), shown.mask)
        row, fallback = (each.action(each.mode()) for each in (distribution, at_zero))
        chances = None
        if noise is not None:
            row, chances = self._drawn(distribution, noise)
        actions, checks = self.interface.actions, [*of_the_inputs, jnp.isfinite(outputs)]
        if self._blank.frames:
            # A frame that overflowed only at a later position would be stuck in the stack for good.
            checks.append(validity.is_moderate(shown.observation))
        # This check also fails if the mask or the budget allows no action at all.
        checks.append(is_allowed(actions, row, *unpacked(shown.mask, actions.loads)))
        is_sound = validity.all_of([*checks, *(validity.is_state(None, x) for x in memory)])
        row = jnp.where(is_sound, row, jnp.where(jnp.isfinite(fallback), fallback, 0))
        chances = None if chances is None else jnp.where(is_sound, chances, 0)
        return jnp.concatenate([row, *memory], axis=-1), chances, is_sound

    def _drawn(self, policy: Any, noise: Array) -> tuple[Array, Array]:
        """Returns the mixed strategy's action, and its probabilities in the order of the mask."""
        assert self._strategy is not None
        flat = jnp.concatenate([x.ravel() for x in self._strategy.probabilities(policy)])
        order = np.concatenate([part.mask_columns.ravel() for part in self._choices]).argsort()
        return policy.action(self._strategy.draw(policy, noise[None])), flat[order]

    def _action(self, row: Array) -> list[Array]:
        actions = self.interface.actions
        leaves = action_leaves(actions, validity.convertible(row) if actions.has_unbounded else row)
        return list(map(validity.within_dtype, actions.leaves, leaves))

    def _packed(self, state: PolicyState) -> Array:
        parts = [x.ravel().astype(jnp.float32) for x in _parts(state)]
        return jnp.concatenate([*parts, jnp.ones(1)] if self._notes_the_start else parts)

    def _unpacked(self, state: Array) -> tuple[PolicyState, Array]:
        """Inverts `_packed`. Also returns whether the state is one that `_packed` could produce."""
        blank = self._blank
        blanks, has_kept = _parts(blank), blank.kept is not None
        parts = jnp.split(state, np.cumsum([x.size for x in blanks]))
        leaves = [None] * has_kept + list(self.interface.leaves if blank.frames else ())
        is_valid = validity.all_of(
            validity.is_state(leaf, x) for leaf, x in zip_longest(leaves, parts) if x.size
        )
        pairs = zip(narrowed(tuple(blanks), (None,) * len(blanks)), parts, strict=False)
        arrays = iter(y.reshape(x.shape).astype(x.dtype) for x, y in pairs)
        kept = next(arrays) if has_kept else None
        frames = tuple(next(arrays) for _ in blank.frames)
        return PolicyState(frames, next(arrays, None), kept=kept), is_valid


def _parts(state: PolicyState) -> list[Array]:
    """Returns the arrays that an export's state holds. Users may write to the first."""
    return [x for x in (state.kept, *state.frames, state.memory) if x is not None]
