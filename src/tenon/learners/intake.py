"""Prepares a collected rollout for learning, and warns about suspicious numbers in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.learners.health import DROWNING, Health
from tenon.normalization.moments import pooled_axes
from tenon.normalization.observations import (
    ByTable,
    ObservationNormalizer,
    Origins,
    Scaler,
    Standardized,
    narrowed,
)
from tenon.normalization.outliers import WILD, Bulk
from tenon.policy.policy import Policy
from tenon.replay.trajectory import Trajectory, View
from tenon.spaces import bounds
from tenon.spaces.leaves import Leaf, Numbers, Observation
from tenon.spaces.varying import Tables

# A goal or a crash is often deliberately worth a thousand ordinary steps.
_DROWNING_SPREADS = 10_000
# A robot's first hard contact is real, yet can lie thousands of standard deviations out.
_SURELY_WRONG = 10_000


class Intake(NamedTuple):
    """Subtracts offsets from observations, and clips rewards, before learning.

    It is a pytree, so it can also run inside a compiled rollout.
    """

    origins: Origins
    context_origins: Origins
    reward_bounds: tuple[float, float] | None

    @classmethod
    def of(cls, policy: Policy, reward_bounds: tuple[float, float] | None) -> Self:
        origins = ObservationNormalizer.origins
        return cls(origins(policy.observations), origins(policy.context), reward_bounds)

    @property
    def has_origins(self) -> bool:
        return any(origin is not None for origin in self.origins + self.context_origins)

    def __call__(self, trajectory: Trajectory) -> Trajectory:
        def stored(view: View) -> View:
            context = narrowed(view.context, self.context_origins)
            return view._replace(
                observation=narrowed(view.observation, self.origins), context=context
            )

        reward = trajectory.reward
        return trajectory._replace(
            view=stored(trajectory.view),
            next_view=stored(trajectory.next_view),
            reward=reward if self.reward_bounds is None else reward.clip(*self.reward_bounds),
        )


def anchored(policy: Policy, trajectory: Trajectory) -> Policy:
    view, valid = trajectory.view, trajectory.valid
    observations = policy.observations.anchored(_rows(view.observation, valid))
    context = policy.context.anchored(_rows(view.context, valid))
    return replace(policy, observations=observations, context=context)


def watch_observations(
    trajectory: Trajectory, leaves: Sequence[Leaf], policy: Policy, health: Health
) -> None:
    rows = _rows(trajectory.view.observation, trajectory.valid)
    for leaf, scaler, batch in _numbers(leaves, policy.observations.leaves, rows):
        if isinstance(scaler, Standardized) and scaler.is_robust:
            spread = np.sqrt(np.abs(np.asarray(scaler.moments.variance)[0]))
            found = _wildest(batch, spread, WILD)
            if found and not _looks_like_a_code(batch[found[0]]):
                found = _wildest(batch, spread, _SURELY_WRONG)
            if found:
                index, usual = found
                value, place = batch[index], list(index[1 + (leaf.frames > 1) :])
                health.warn_once(
                    f"wild {leaf.name}",
                    f"{leaf.name}{place or ''}{leaf.column_at(place)} read {value!s}, where it is "
                    f"usually {usual}. The policy is shown it, compressed, and the statistics "
                    "leave it out. If it stands for a missing value, repeat the last good one "
                    "instead, with a flag.",
                )
        symptom, newest = f"outside {leaf.name}", batch[:, -1] if leaf.frames > 1 else batch
        if symptom not in health.warned and (complaint := bounds.outside(leaf, newest)):
            health.warn_once(symptom, complaint)


def watch_rewards(reward: np.ndarray, valid: np.ndarray, health: Health) -> None:
    reward = reward[valid]
    if not _wildest(reward, np.zeros(()), WILD, by_size=True):
        return
    health.has_rare_rewards = True
    if found := _wildest(reward, np.zeros(()), _DROWNING_SPREADS, by_size=True):
        health.warn_once(
            DROWNING,
            f"A reward of {reward[found[0]]:g} came, where they are usually {found[1]}. It may be "
            "a real risk, so it is learnt from as it is, and will drown the others. If it is not, "
            "clip it with reward_bounds=(low, high).",
        )


def _looks_like_a_code(value: float) -> bool:
    """Returns whether the value looks like a code for "missing", such as -999 or 65535."""
    return bool(abs(value) >= 99 and value == round(value))


def _rows(observation: Observation, valid: np.ndarray) -> Observation:
    if valid.all():
        return tuple(x.reshape(valid.size, *x.shape[2:]) for x in observation)
    return tuple(x[valid] for x in observation)


def _numbers(
    leaves: Sequence[Leaf], scalers: Sequence[Scaler], rows: Observation
) -> Iterator[tuple[Numbers, Scaler, np.ndarray]]:
    for leaf, scaler, batch in zip(leaves, scalers, rows, strict=True):
        if isinstance(leaf, Tables) and isinstance(scaler, ByTable):
            for table, own, members in zip(
                leaf.tables, scaler.tables, leaf.contents(batch), strict=True
            ):
                yield from _numbers(table.leaves, own.leaves, members)
        elif isinstance(leaf, Numbers) and batch.size:
            yield leaf, scaler, batch


def _wildest(
    batch: np.ndarray, spread: np.ndarray, times: float, by_size: bool = False
) -> tuple[Any, str] | None:
    """Returns an outlier's index and a description of the usual range, or None.

    A value among otherwise constant ones may be a rare flag. It counts as an outlier only with
    `by_size`, which compares it with the size of the constant.
    """
    axes = pooled_axes(spread.shape)
    width = batch.max(axes, keepdims=True) - batch.min(axes, keepdims=True).astype(float)
    if not (width > times * spread).any():
        return None
    bulk = Bulk.of(batch.astype(float), np.ones(len(batch), bool), axes)
    if by_size and not bulk.radius.any():
        (far,) = np.nonzero(np.abs(batch - bulk.middle) > times * np.abs(bulk.middle))
        return ((far[0],), f"{bulk.middle[0]:g}") if len(far) and bulk.middle.any() else None
    is_wild = bulk.is_wild(batch, spread, times) & (bulk.radius > 0)
    if not is_wild.any():
        return None
    index = tuple(map(int, np.argwhere(is_wild)[0]))
    middle, radius = (np.broadcast_to(x, batch.shape)[index] for x in bulk)
    digits = 3 + max(int(np.log10(abs(middle) / radius + 1)), 0)
    return index, f"from {middle - radius:.{digits}g} to {middle + radius:.{digits}g}"
