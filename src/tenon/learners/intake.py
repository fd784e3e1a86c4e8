"""Prepares a collected rollout for learning, and warns about suspicious numbers in it."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from typing import NamedTuple, Self

import numpy as np
from jax.tree_util import Partial

from tenon.learners.health import Health
from tenon.normalization.observations import (
    ByTable,
    ObservationNormalizer,
    Origins,
    Scaler,
    Standardized,
    narrowed,
)
from tenon.normalization.outliers import WILD, wildest
from tenon.policy.policy import Policy
from tenon.replay.trajectory import Trajectory, View
from tenon.settings.control import ACTION_CHANGE, UNREPORTED
from tenon.spaces import bounds
from tenon.spaces.interface import Interface
from tenon.spaces.leaves import Leaf, Numbers, Observation
from tenon.spaces.signals import Derived
from tenon.spaces.varying import Tables

# A robot's first hard contact is real, yet can lie thousands of standard deviations out.
_SURELY_WRONG = 10_000


class Intake(NamedTuple):
    """Subtracts offsets from observations, and clips rewards, before learning.

    It is a pytree, so it can also run inside a compiled rollout.
    """

    origins: Origins
    context_origins: Origins
    reward_bounds: tuple[float, float] | None
    choices: Partial | None = None
    """Replaces applied actions with the policy's choices, if those differ."""

    @classmethod
    def of(
        cls, policy: Policy, reward_bounds: tuple[float, float] | None, choices: Partial | None
    ) -> Self:
        origins = ObservationNormalizer.origins
        return cls(origins(policy.observations), origins(policy.context), reward_bounds, choices)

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
        trajectory = self.choices(trajectory) if self.choices else trajectory
        return trajectory._replace(
            view=stored(trajectory.view),
            next_view=stored(trajectory.next_view),
            reward=reward if self.reward_bounds is None else reward.clip(*self.reward_bounds),
        )


def with_choices(interface: Interface, trajectory: Trajectory) -> Trajectory:
    """Replaces applied actions with the choices that give them, and counts their changes."""
    signals, views = interface.signals, (trajectory.view, trajectory.next_view)
    assert signals is not None
    derived, next_derived = (
        x.observation[-1][:, :, -1] if interface.frames > 1 else x.observation[-1] for x in views
    )
    last, extras = signals.last(derived), trajectory.extras
    if ACTION_CHANGE in extras:
        own = abs(signals.actuators.positions(trajectory.action) - last).sum(-1) * ~trajectory.start
        reported = extras[ACTION_CHANGE]
        extras = {
            **extras,
            ACTION_CHANGE: own.__array_namespace__().where(reported == UNREPORTED, own, reported),
        }
    action = signals.chosen(trajectory.action, derived, next_derived)
    return trajectory._replace(action=action, extras=extras)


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
            found = wildest(batch, spread, WILD)
            if found and not _looks_like_a_code(batch[found[0]]):
                found = wildest(batch, spread, _SURELY_WRONG)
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
        elif isinstance(leaf, Numbers) and batch.size and not isinstance(leaf, Derived):
            yield leaf, scaler, batch
