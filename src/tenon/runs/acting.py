"""Acting on observations that a user hands in."""

from typing import Any

import numpy as np

from tenon.errors import TenonError
from tenon.experience.trajectory import View
from tenon.policy.policy import CompiledPolicy
from tenon.runs.run import Run
from tenon.seeding import Stream, generator
from tenon.spaces.masks import MASK_KEY, MaskOrigin


class Acting:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._interface = run.interface
        self._rng = generator(run.seed, Stream.ACTING)
        self._policy = run.training.learner.policy
        self._compiled = CompiledPolicy(self._policy)

    def one(self, observation: Any, mask: Any, deterministic: bool) -> Any:
        space = self._interface.observations
        seen = space.stack([space.copy(observation)])
        mask = self._mask_for(observation, mask)
        masks = None if mask is None else self._interface.masks.read(mask)[None]
        return self._interface.actions.members(self._decide(View(seen, masks), deterministic))[0]

    def batch(self, observations: Any, size: int, masks: Any, deterministic: bool) -> Any:
        seen = self._interface.observations.read_batch(observations, size)
        masks = self._mask_for(observations, masks)
        masks = None if masks is None else self._interface.masks.read_batch(masks, size)
        actions, rows = self._interface.actions, self._decide(View(seen, masks), deterministic)
        # Stable-Baselines3 takes environment i's action as actions[i].
        return actions.members(rows) if actions.is_nested else actions.batch(rows)

    def _mask_for(self, observation: Any, given: Any) -> Any:
        origin = self._run.mask_origin
        if given is not None or origin is None:
            return given
        if origin is MaskOrigin.OBSERVATION:
            return observation[MASK_KEY]
        raise TenonError(
            f"The agent was trained with masks from {origin.value}, and could choose an illegal "
            "action without one. Pass it as mask= to act, or as action_masks= to predict."
        )

    def _decide(self, view: View, deterministic: bool) -> np.ndarray:
        if view.mask is not None:
            self._interface.masks.require_a_legal_action(view.mask)
        if (policy := self._run.training.learner.policy) is not self._policy:
            self._policy, self._compiled = policy, CompiledPolicy(policy)
        decision = self._compiled(view, None if deterministic else self._rng)
        return decision[:, : self._interface.actions.width]
