"""Steps JAX environments inside a compiled program, from flat actions to the policy's input."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.envs.batch import AgentSpec
from tenon.envs.jax_envs.conversion import action_leaves, stored
from tenon.envs.jax_envs.protocol import JaxEnvironment
from tenon.errors import TenonError, brief
from tenon.replay.trajectory import View
from tenon.spaces import tree
from tenon.spaces.leaves import Image, Leaf
from tenon.spaces.masks import MASK_KEY, MASK_METHOD

Numbers = dict[str, Array]
"""The scalars in a step's `info`."""


class EnvState(NamedTuple):
    state: Any
    shown: View
    """The observation and mask before conversion. Only the host can check their values."""


class Ends(NamedTuple):
    reward: Array
    terminated: Array
    truncated: Array


class JaxFunctions:
    """Resets and steps a batch of JAX environments, as pure functions.

    Equal environments share their compiled programs, and so do those with the same `token`.
    """

    def __init__(self, env: JaxEnvironment, spec: AgentSpec, token: object) -> None:
        self._env, self._interface, self._needs_goals = env, spec.interface, spec.needs_goals
        self.action_width = spec.interface.actions.width
        kinds = tuple(map(type, spec.interface.observations.leaves))
        # An environment that doesn't compare by value may have changed since it was compiled.
        self._identity = type(env), env if _is_a_value(env) else token, kinds, spec.needs_goals

    def __hash__(self) -> int:
        return hash(self._identity)

    def __eq__(self, other: object) -> bool:
        return isinstance(other, JaxFunctions) and self._identity == other._identity

    def reset(self, keys: Array) -> EnvState:
        def one(key: Array) -> EnvState:
            return self._place(*_parts(self._env.reset(_key(key)), "reset", "state", "observation"))

        return jax.vmap(one)(keys)

    def step(self, keys: Array, place: EnvState, actions: Array) -> tuple[EnvState, Ends, Numbers]:
        def one(key: Array, before: EnvState, row: Array) -> tuple[EnvState, Ends, Numbers]:
            result, info = _with_info(self._env.step(_key(key), before.state, self.member(row)))
            after, observation, *ends = _parts(
                result, "step", "state", "observation", *Ends._fields
            )
            reward, terminated, truncated = map(_one_number, Ends._fields, ends)
            terminated, reached = terminated.astype(bool), self._place(after, observation)
            _require_same_form(before.state, reached.state)
            reached = reached._replace(shown=self._usable(reached.shown, terminated, before.shown))
            cut = truncated.astype(bool) & ~terminated
            return reached, Ends(reward.astype(jnp.float32), terminated, cut), info

        return jax.vmap(one)(keys, place, actions)

    def view(self, shown: View) -> View:
        """Converts an observation and mask to the policy's input, as `spaces` does on the host."""
        leaves = zip(self._interface.observations.leaves, shown.observation, strict=True)
        mask = None if shown.mask is None else shown.mask != 0
        return View(tuple(stored(leaf, values) for leaf, values in leaves), mask)

    def member(self, row: Array) -> Any:
        """Converts a flat action as `ActionSpace.members` does, but in JAX's dtypes."""
        actions = self._interface.actions
        return tree.join(actions.declared, iter(action_leaves(actions, row)))

    def _usable(self, shown: View, terminated: Array, before: View) -> View:
        """Replaces an invalid terminal observation or mask with the previous one.

        Nothing bootstraps from a terminal state, but a NaN would survive being multiplied by zero.
        """

        def kept(fits: list[Array], ours: Any, earlier: Any) -> Any:
            is_kept = ~terminated | jnp.stack([each.all() for each in fits]).all()
            return jax.tree.map(
                lambda a, b: jnp.where(is_kept, a, b.astype(a.dtype)), ours, earlier
            )

        observation, mask = shown.observation, shown.mask
        # Hindsight replay needs the achieved goal of the real terminal observation.
        if not self._needs_goals:
            pairs = zip(self._interface.observations.leaves, observation, strict=True)
            observation = kept([leaf.fits(x) for leaf, x in pairs], observation, before.observation)
        if mask is not None:
            mask = kept([(mask == 0) | (mask == 1)], mask, before.mask)
        return View(observation, mask)

    def _place(self, state: Any, observation: Any) -> EnvState:
        space, mask = self._interface.observations, None
        values = tree.split(space.declared, observation, space.name)
        if self._interface.mask_in_observation:
            mask = self._mask(observation[MASK_KEY])
        elif hasattr(self._env, MASK_METHOD):
            mask = self._mask(getattr(self._env, MASK_METHOD)(state))
        return EnvState(
            jax.tree.map(_strongly_typed, state),
            View(tuple(map(_shown, space.leaves, values)), mask),
        )

    def _mask(self, given: Any) -> Array:
        actions = self._interface.actions
        entries = jnp.concatenate([jnp.zeros(0), *_in_declared_order(actions.declared, given)])
        if len(entries) == (needed := self._interface.masks.needed(actions.layout, "action")).sum():
            entries = entries if needed.all() else jnp.ones(len(needed)).at[needed].set(entries)
        if len(entries) != actions.mask_size:
            raise TenonError(
                f"The mask needs {actions.mask_size} entries of 0 or 1, one for each option, but "
                f"{len(entries)} came."
            )
        return entries


def where(chosen: Array, first: EnvState, second: EnvState) -> EnvState:
    """Returns each environment's state from `first` if it is chosen, and else from `second`."""

    def one(a: Array, b: Array) -> Array:
        return jnp.where(chosen.reshape(-1, *[1] * (a.ndim - 1)), a, b)

    return jax.tree.map(one, first, second)


def _key(words: Array) -> Array:
    return jax.random.wrap_key_data(words, impl="threefry2x32")


def _parts(result: Any, method: str, *names: str) -> Any:
    if not (isinstance(result, tuple | list) and len(result) == len(names)):
        raise TenonError(f"A JAX environment's {method} must return ({', '.join(names)}).")
    return result


def _with_info(result: Any) -> tuple[Any, Numbers]:
    if not (isinstance(result, tuple | list) and len(result) == 6):
        return result, {}
    if not isinstance(info := result[5], Mapping):
        raise TenonError(
            f"The sixth thing that step returns is info, a mapping, not {brief(info)}."
        )
    arrays = ((key, x) for key, x in info.items() if isinstance(x, Array | float | int | np.number))
    numbers = {str(key): jnp.reshape(x, ()) for key, x in arrays if jnp.size(x) == 1}
    return result[:5], {key: x.astype(jnp.float32) for key, x in numbers.items()}


def _one_number(name: str, value: Any) -> Array:
    if (array := jnp.asarray(value)).size != 1:
        raise TenonError(f"The {name} has the shape {array.shape}. Return one value.")
    return array.reshape(())


def _strongly_typed(value: Any) -> Array:
    array = jnp.asarray(value)
    return array.astype(array.dtype) if array.weak_type else array


def _require_same_form(before: Any, after: Any) -> None:
    def form(state: Any) -> dict[str, str]:
        leaves = jax.tree.leaves_with_path(state)
        return {jax.tree_util.keystr(path): f"{x.dtype}{list(x.shape)}" for path, x in leaves}

    was, now = form(before), form(after)
    for path in was | now:
        if was.get(path) != now.get(path):
            raise TenonError(
                f"state{path} is {was.get(path, 'absent')} from reset, and "
                f"{now.get(path, 'absent')} from step. Give it one shape and dtype in both."
            )


def _shown(leaf: Leaf, value: Any) -> Array:
    array = jnp.asarray(value)
    if array.shape != leaf.shape and not array.size == leaf.size == 1:
        raise TenonError(leaf.complaint(f"an array of shape {array.shape}"))
    # Casting to a narrow dtype could hide invalid values from the check, so values stay floats.
    # Images are too large for that.
    is_compact = isinstance(leaf, Image) and leaf.dtype == array.dtype
    real = jax.dtypes.canonicalize_dtype(jnp.promote_types(leaf.host_dtype, jnp.float32))
    return array.reshape(leaf.shape).astype(leaf.dtype if is_compact else real)


def _in_declared_order(space: tree.Space, mask: Any) -> list[Array]:
    if isinstance(mask, Mapping):
        inner = tree.children(space) or {}
        return [
            x for key in inner if key in mask for x in _in_declared_order(inner[key], mask[key])
        ]
    if isinstance(mask, tuple | list):
        inner = tree.children(space) or {}
        return [
            x for i, own in enumerate(mask) for x in _in_declared_order(inner.get(i, space), own)
        ]
    return [] if mask is None else [jnp.ravel(mask)]


def _is_a_value(env: Any) -> bool:
    """Returns whether `env` is hashable and compares by value, like a frozen dataclass."""
    try:
        hash(env)
    except TypeError:
        return False
    return any("__eq__" in vars(kind) for kind in type(env).__mro__[:-1])
