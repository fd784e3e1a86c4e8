"""Runs a batch of JAX environments, either step by step from the host or in a compiled rollout."""

import hashlib
from collections.abc import Callable, Sequence
from contextlib import suppress
from functools import cached_property
from operator import itemgetter
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.envs.batch import LARGEST_REWARD, AgentSpec, read_reward
from tenon.envs.jax_envs.brax import Brax
from tenon.envs.jax_envs.functions import Ends, EnvState, JaxFunctions, Numbers, where
from tenon.envs.jax_envs.gymnax import Gymnax
from tenon.envs.jax_envs.protocol import is_brax, is_gymnax
from tenon.envs.single_agent import BatchedEnv, SingleAgentBatch, StepResult
from tenon.errors import TenonError
from tenon.replay.trajectory import Trajectory, View
from tenon.spaces import tree
from tenon.spaces.leaves import MisfitError, each_row
from tenon.spaces.masks import MASK_METHOD


class JaxEnv(BatchedEnv):
    compiles = True

    def __init__(self, given: Any) -> None:
        adapter = Gymnax if is_gymnax(given) else Brax if is_brax(given) else None
        self._env = env = given if adapter is None else adapter(given)
        for space in ("observation_space", "action_space"):
            if not hasattr(env, space):
                raise TenonError(f"{type(env).__name__} has no {space}. Give it a Gymnasium space.")
        self.observation_space, self.action_space = env.observation_space, env.action_space
        for name, whole in (("observation", env.observation_space), ("action", env.action_space)):
            for leaf, _ in (each for each in tree.leaves(whole, name) if tree.varies(each[1])):
                raise TenonError(
                    f"The size of {leaf} varies, and a JAX environment's arrays can't. Declare a "
                    "Box of the largest size, beside a MultiBinary of the rows that are in use."
                )
        self.max_episode_steps = getattr(env, "max_episode_steps", None)
        self.compute_reward = getattr(env, "compute_reward", None)
        self.compute_terminated = getattr(env, "compute_terminated", None)

    def open(self, spec: AgentSpec, copies: int) -> "JaxBatch":
        return JaxBatch(self._env, JaxFunctions(self._env, spec, self), spec, copies)


def _renewed(
    functions: JaxFunctions, keys: Array, chosen: Array, place: EnvState | None
) -> EnvState:
    return functions.reset(keys) if place is None else where(chosen, functions.reset(keys), place)


def _stepped(
    functions: JaxFunctions, keys: Array, active: Array, place: EnvState, actions: Array
) -> tuple[EnvState, Ends, Numbers]:
    reached, ends, info = functions.step(keys, place, actions)
    return where(active, reached, place), Ends(*(jnp.where(active, x, False) for x in ends)), info


def _gradients(functions: JaxFunctions, keys: Array, place: EnvState, actions: Array) -> Any:
    """Returns the sizes of the gradients of the next state and of the reward."""

    def total(values: Any) -> Any:
        return sum(
            jnp.abs(x).sum()
            for x in jax.tree.leaves(values)
            if jnp.issubdtype(x.dtype, jnp.floating)
        )

    def state(actions: Array) -> Array:
        return jnp.zeros(()) + total(functions.step(keys, place, actions)[0].state)

    def reward(given: tuple[EnvState, Array]) -> Array:
        return functions.step(keys, *given)[1].reward.sum()

    return total(jax.grad(state)(actions)), total(
        jax.grad(reward, allow_int=True)((place, actions))
    )


_NO_APG = "APG needs that. Use PPO or SAC."
_slopes = jax.jit(_gradients, static_argnums=0)
_renew, _step = (jax.jit(function, static_argnums=0) for function in (_renewed, _stepped))


class JaxBatch(SingleAgentBatch):
    seeds_each_episode = True
    compiles = True
    _title = "The JAX environment"

    def __init__(self, env: Any, functions: JaxFunctions, spec: AgentSpec, copies: int) -> None:
        super().__init__(copies, spec)
        self.functions = functions
        self._has_mask_method = hasattr(env, MASK_METHOD)
        self._keys = np.zeros((copies, 2), np.uint32)
        """Each environment's key for steps from the host: its seed and the steps since then."""
        self._ended = np.zeros(copies, bool)

    def reset(self, seeds: Sequence[int]) -> None:
        self._keys[:] = 0
        self._keys[: len(seeds), 0], self._ended = seeds, np.zeros(self.size, bool)
        with self._blaming(resetting=True):
            self.mask_origins[None] = self.specs[None].mask_origin({}, self._has_mask_method)
            self._stand_at(_renew(self.functions, self._keys.copy(), self._ended, None))
            # Trace `step` now, so that an error in it doesn't surface inside a larger program.
            shapes = _step.eval_shape(*self._arguments_of_a_step())
            # `info` has the same keys at every step, so a key that is missing now never appears.
            extras = self.specs[None].extras(dict.fromkeys(shapes[2], 0.0))
            self.info_watch.see([(None, extras, True)])
            self.info_watch.conclude()

    @cached_property
    def digest(self) -> bytes:
        """A hash of the traced code and constants, such as a maze drawn by the constructor."""
        given = self._arguments_of_a_step()
        programs = _renew.lower(*given[:3], None), _step.lower(*given)
        return hashlib.sha256("".join(each.as_text() for each in programs).encode()).digest()

    def _arguments_of_a_step(self) -> tuple[Any, ...]:
        """Returns arguments for tracing `_step`. Only their shapes matter."""
        actions = np.zeros((self.size, self.interface.actions.width), np.float32)
        return self.functions, self._keys, self._ended, self.state, actions

    def require_gradients(self) -> None:
        """Raises unless gradients pass from an action to the state, and on to the reward."""
        middle = np.random.default_rng(0).uniform(
            -0.5, 0.5, (self.size, self.functions.action_width)
        )
        try:
            slopes = _slopes(self.functions, self._keys, self.state, middle.astype(np.float32))
        except (ValueError, TypeError, NotImplementedError) as error:
            raise TenonError(
                f"JAX can't differentiate the environment's step: {error} {_NO_APG}"
            ) from error
        for what, slope in zip(("state", "reward"), slopes, strict=True):
            if slope == 0:
                raise TenonError(
                    f"The environment's {what} has no gradient. It may pass through stop_gradient, "
                    f"or come from comparisons. {_NO_APG}"
                )

    def renew(self, next_seed: Callable[[int], int]) -> None:
        if self._ended.any():
            for slot in np.flatnonzero(self._ended).tolist():
                self._keys[slot] = next_seed(slot), 0
            chosen, self._ended = self._ended, np.zeros(self.size, bool)
            with self._blaming(resetting=True):
                self._stand_at(_renew(self.functions, self._keys.copy(), chosen, self.state))

    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> StepResult:
        self._steps += 1
        self._keys[:, 1] += 1
        moving = np.ones(self.size, bool) if active is None else np.array(active)
        with self._blaming(resetting=False):
            keys = self._keys.copy()
            place, ends, info = _step(self.functions, keys, moving, self.state, actions)
            reward, terminated, truncated = (np.asarray(x).tolist() for x in ends)
            self._ended = np.logical_or(terminated, truncated)
            self._stand_at(place, live=moving & ~self._ended)
            rewards, extras = each_row(read_reward, reward), self._extras(info)
        return StepResult(self.view, rewards, terminated, truncated, moving.tolist(), extras)

    def _extras(self, info: Numbers) -> Any:
        if not (spec := self.specs[None]).has_extras:
            return ()
        columns = {key: np.asarray(x).tolist() for key, x in info.items()}
        by_slot = [{key: x[slot] for key, x in columns.items()} for slot in range(self.size)]
        return each_row(spec.extras, by_slot)

    def accept(self, shown: Trajectory, place: EnvState) -> Trajectory:
        """Checks and converts a compiled rollout, and continues from its final state."""
        trajectory = self._checked(jax.tree.map(np.asarray, shown))
        self._steps += len(trajectory.valid)
        with self._blaming(resetting=True):
            self._stand_at(place)
        return trajectory

    def get_state(self) -> list[np.ndarray]:
        return [np.asarray(_data(leaf)) for leaf in jax.tree.leaves(self.state)]

    def set_state(self, state: list[np.ndarray]) -> None:
        ours, structure = jax.tree.flatten(self.state)
        if [(x.shape, x.dtype) for x in state] != [(x.shape, x.dtype) for x in map(_data, ours)]:
            raise TenonError("the saved state is another environment's")
        self._stand_at(jax.tree.unflatten(structure, map(_like, ours, state)))

    def _stand_at(self, place: EnvState, live: Any = True) -> None:
        self.view, self.state = self._read(jax.tree.map(np.asarray, place.shown), live), place

    def _read(self, shown: View, live: Any) -> View:
        observation = self.interface.observations.convert(shown.observation)
        if (mask := shown.mask) is not None:
            for row in np.flatnonzero(((mask != 0) & (mask != 1)).any(1)).tolist():
                raise MisfitError(row, f"A mask's entries are 0 or 1, but {mask[row]} came.")
            mask = mask != 0
        self.interface.require_an_action(observation, mask, live)
        return View(observation, mask)

    def _checked(self, shown: Trajectory) -> Trajectory:
        """Returns the checked rollout. Raises at the first bad step, which may cause the rest."""
        live = ~(shown.terminated | shown.truncated)

        def read(view: View, live: np.ndarray) -> View:
            flat = jax.tree.map(lambda x: x.reshape(live.size, *x.shape[live.ndim :]), view)
            checked = self._read(flat, live.ravel())
            return jax.tree.map(lambda x: x.reshape(*live.shape, *x.shape[1:]), checked)

        with suppress(MisfitError):
            if (np.abs([shown.reward, *shown.extras.values()]) < LARGEST_REWARD).all():
                view = read(shown.view, shown.valid)
                return shown._replace(view=view, next_view=read(shown.next_view, live))
        for time in range(len(live)):
            row = jax.tree.map(itemgetter(time), shown)
            with self._blaming(resetting=True):
                read(row.view, row.valid)
            self._steps += 1
            with self._blaming(resetting=False):
                read(row.next_view, live[time])
                each_row(read_reward, row.reward.tolist())
                self._extras(row.extras)
        raise AssertionError("a rollout's fault is in one of its steps")


def _is_key(array: Array) -> bool:
    return jnp.issubdtype(array.dtype, jax.dtypes.prng_key)


def _data(array: Array) -> Array:
    return jax.random.key_data(array) if _is_key(array) else array


def _like(ours: Array, data: np.ndarray) -> Array:
    if _is_key(ours):
        return jax.random.wrap_key_data(jax.device_put(data), impl=jax.random.key_impl(ours))
    return jax.device_put(data)
