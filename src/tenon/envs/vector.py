"""Steps Gymnasium's vector environments, in any of their three autoreset modes."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np
from gymnasium.vector import AutoresetMode, VectorEnv

from tenon.envs.batch import AgentSpec, read_reward
from tenon.envs.costs import with_cost_in_info
from tenon.envs.single_agent import SingleAgentBatch, StepResult, reset_result, wrong_step_result
from tenon.errors import TenonError
from tenon.replay.trajectory import View
from tenon.spaces.leaves import MisfitError, Observation, each_row
from tenon.spaces.masks import MASK_KEY, MASK_METHOD, MaskOrigin, given_mask


class VectorBatch(SingleAgentBatch):
    seeds_each_episode = False

    def __init__(self, env: VectorEnv[Any, Any, Any], spec: AgentSpec) -> None:
        super().__init__(env.num_envs, spec)
        self._env = env
        self.mask_origin: MaskOrigin | None = None
        # The attribute comes first, because some environments share one metadata dictionary.
        mode = getattr(env.unwrapped, "autoreset_mode", None) or env.metadata.get("autoreset_mode")
        self._mode = AutoresetMode(mode or AutoresetMode.NEXT_STEP)
        self._everywhere = np.ones(self.size, bool)
        self._resetting = ~self._everywhere
        """True for each slot whose next step only resets it, and so is not a transition."""

    def reset(self, seeds: Sequence[int]) -> None:
        with self._blaming(resetting=True):
            # Not every vector environment accepts a list of seeds. Gymnasium's count up from one.
            observations, info = reset_result(self._env.reset(seed=seeds[0]))
            self.mask_origin = self.specs[None].mask_origin(info, self._has_mask_method())
            self.mask_origins[None] = self.mask_origin
            self.view = self._read(observations, info, self._everywhere, self._everywhere)
        self._resetting = ~self._everywhere

    def step(self, actions: np.ndarray, active: Sequence[bool] | None = None) -> StepResult:
        self._steps += 1
        with self._blaming(resetting=False):
            result = with_cost_in_info(self._env.step(self.interface.actions.batch(actions)))
            if len(result) != 5:
                raise wrong_step_result(result)
            observations, rewards, terminated, truncated, info = result
            valid = ~self._resetting
            rewards = each_row(read_reward, np.where(valid, np.ravel(rewards), 0.0).tolist())
            terminated = np.array(terminated, bool) & valid
            truncated = np.array(truncated, bool) & valid & ~terminated
            ended = terminated | truncated

            extras = self._extras(info, valid, ended)
            live = self._everywhere if self._mode is AutoresetMode.SAME_STEP else ~ended
            before = self.view
            reached = self.view = self._read(
                observations, info, live, self._everywhere, terminated & ~live
            )
            if self._mode is AutoresetMode.NEXT_STEP:
                self._resetting = ended
            elif ended.any() and self._mode is AutoresetMode.SAME_STEP:
                reached = self._with_final_states(info, ended, truncated, before)
            elif ended.any():
                observations, info = reset_result(self._env.reset(options={"reset_mask": ended}))
                self.view = self._read(observations, info, self._everywhere, ended)
        flags = terminated.tolist(), truncated.tolist(), valid.tolist()
        return self._watched(StepResult(reached, rewards, *flags, extras))

    def renew(self, next_seed: Callable[[int], int]) -> None:
        """Does nothing. `step` handles resets, as a vector environment can't idle a slot."""

    def _read(
        self, observations: Any, info: Any, live: np.ndarray, told: np.ndarray, terminal: Any = None
    ) -> View:
        """Returns the view. `told` marks the slots that `info` covers; others keep their masks."""
        self._info = info
        observation = self._observation(observations, terminal)
        origin, reader = self.mask_origin, self.interface.masks
        given = given_mask(origin, observations, info, self._call_mask_method, live=False)
        if origin is None:
            masks = None
        elif origin is MaskOrigin.INFO:
            masks = self._masks_in(info, required=told & live)
            if not told.all():
                masks = np.where(told[:, None], masks, self.view.mask)
        else:
            masks = reader.read_batch(given, self.size)
        self.interface.require_an_action(observation, masks, live)
        return View(observation, masks)

    def _observation(self, observations: Any, terminal: np.ndarray | None) -> Observation:
        """Converts observations. An invalid terminal one, such as NaN, becomes the one before."""
        space = self.interface.observations
        arrays = space.copy(observations, (self.size,))
        try:
            observation = space.convert(arrays)
        except MisfitError:
            if terminal is None or not terminal.any() or self.specs[None].needs_goals:
                raise
            for array, earlier in zip(arrays, self._arrays, strict=True):
                array[terminal] = earlier[terminal]
            observation = space.convert(arrays)
        self._arrays: list[np.ndarray] = arrays
        return observation

    def _masks_in(self, info: Any, required: np.ndarray) -> np.ndarray:
        def read(slot: int) -> np.ndarray:
            own = _info_of(info, [MASK_KEY], slot)
            mask = given_mask(MaskOrigin.INFO, None, own, self._call_mask_method, required[slot])
            return self.interface.masks.read_unless_over(mask, required[slot])

        return np.array(each_row(read, range(self.size)))

    def _extras(self, info: Any, valid: np.ndarray, ended: np.ndarray) -> Any:
        def read(slot: int) -> Any:
            if not valid[slot]:
                return [0.0] * len(spec.info_keys)
            own = info.get("final_info", info) if ended[slot] else info
            # Other entries may not be per slot, so only their names are kept, for messages.
            named = {x: None for x in own if not str(x).startswith("_")}
            by_slot = (x for x in named if getattr(own[x], "shape", ())[:1] == (self.size,))
            keys = by_slot if spec.reads_all_info else spec.info_keys
            others = {x: None for x in named if x not in spec.info_keys}
            return spec.extras(others | _info_of(own, keys, slot))

        spec = self.specs[None]
        return each_row(read, range(self.size)) if spec.has_extras else ()

    def _with_final_states(
        self, info: Any, ended: np.ndarray, truncated: np.ndarray, before: View
    ) -> View:
        """Returns the current view, with the final state in each slot that was just reset."""
        if "final_obs" not in info:
            raise TenonError(
                "An episode ended under same-step autoreset, but info has no 'final_obs'. "
                "Return it, or declare the right metadata['autoreset_mode']."
            )
        space, reader = self.interface.observations, self.interface.masks
        finals = {
            slot: _slot_of(info["final_obs"], slot) for slot in np.flatnonzero(ended).tolist()
        }
        observation = tuple(batch.copy() for batch in self.view.observation)
        masks = None
        if self.mask_origin is not None:
            # `action_masks()` already describes the new episode, so a final state with no mask of
            # its own allows every action.
            final_masks = self._masks_in(info.get("final_info", {}), ~self._everywhere)
            masks = np.where(ended[:, None], final_masks, self.view.mask)
        for slot, final in finals.items():
            if final is None and truncated[slot]:
                raise MisfitError(
                    slot,
                    "A truncated episode's last observation is None or missing. Return it, since "
                    "the value of what would have followed is estimated from it.",
                )
            if final is None:
                self.specs[None].allow_no_observation(terminated=True)
            for batch, earlier in zip(observation, before.observation, strict=True):
                batch[slot] = earlier[slot]
            if final is None:
                continue
            try:
                for batch, row in zip(observation, space.stack([space.copy(final)]), strict=True):
                    batch[slot] = row[0]
                if masks is not None and self.mask_origin is MaskOrigin.OBSERVATION:
                    masks[slot] = reader.read(final[MASK_KEY])
            except TenonError as error:
                if truncated[slot] or self.specs[None].needs_goals:
                    raise MisfitError(slot, str(error)) from None
        return View(observation, masks)

    def _has_mask_method(self) -> bool:
        core = self._env.unwrapped
        # Asking a subprocess for a missing attribute would crash it.
        inside = hasattr(core, "call") and all(core.call("has_wrapper_attr", MASK_METHOD))
        return inside or hasattr(core, MASK_METHOD)

    def _call_mask_method(self) -> Any:
        core: Any = self._env.unwrapped
        if not hasattr(core, MASK_METHOD):
            # `call` also returns the value of an attribute that isn't a method.
            return list(core.call(MASK_METHOD))
        masks = getattr(core, MASK_METHOD)
        return list(masks() if callable(masks) else masks)


def _info_of(info: Any, keys: Iterable[str], slot: int) -> dict[str, Any]:
    """Returns one slot's entries of a batched `info`, for those of `keys` that it had."""
    present = (x for x in keys if x in info and (f"_{x}" not in info or info[f"_{x}"][slot]))
    return {key: _slot_of(info[key], slot) for key in present}


def _slot_of(batched: Any, slot: int) -> Any:
    """Returns one slot's part of an `info` entry, without the `_key` flags of batching."""
    if not isinstance(batched, Mapping):
        return batched[slot]
    flags = {f"_{key}" for key in batched}
    return {key: _slot_of(value, slot) for key, value in batched.items() if key not in flags}
