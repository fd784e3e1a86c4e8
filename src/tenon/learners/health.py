"""Checks that detect a failing run, and warn once about each symptom."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Any

import jax.numpy as jnp
import numpy as np
from jax import Array

from tenon.errors import TenonError, warn
from tenon.policy.policy import Policy

_MOST_FAILED_UPDATES = 5
_MOST_POOR_CRITICS = 3
_FEW_MOVES = 256
_RESTLESS_KL = 0.25
_MOST_RESTLESS_UPDATES = 10


def has_diverged(value: Array, squared_error: Array, policy: Policy, settings: Any) -> Array:
    """Returns whether a critic's scaled mean value or error exceeds any possible return."""
    # The floors leave room for an entropy bonus and for an untrained critic's guesses.
    horizon = 1 / jnp.clip(1 - settings.gamma, 1e-4, 0.01)
    largest = jnp.maximum(policy.rewards.largest_reward / policy.reward_scale(settings), 0.05)
    return jnp.maximum(jnp.abs(value) / 10, jnp.sqrt(squared_error)) > largest * horizon


@dataclass
class Health:
    failed_updates: int = 0
    poor_critics: int = 0
    restless_updates: int = 0
    warned: list[str] = field(default_factory=list)
    returns: list[list[float]] = field(default_factory=list)
    """The history of returns that `training/stalls.py` keeps."""

    def accepted(self, results: Mapping[str, Any]) -> dict[str, float] | None:
        """Returns an update's metrics as Python numbers, or None if it must be dropped.

        It raises if too many updates in a row aren't finite.
        """
        metrics = {name: np.asarray(value).item() for name, value in results.items()}
        finite = metrics.pop("finite")
        remedy = "Lower learning_rate, and leave normalization and max_grad_norm on."
        self.failed_updates = 0 if finite else self.failed_updates + 1
        if self.failed_updates >= _MOST_FAILED_UPDATES:
            raise TenonError(
                f"{self.failed_updates} updates running gave NaN or inf. The agent keeps its "
                f"weights from before them. {remedy}"
            )
        if not finite:
            self.warn_once("non-finite", f"An update gave NaN or inf and was dropped. {remedy}")
        return metrics if finite else None

    def watch_values(self, diverged: bool) -> None:
        if diverged:
            self.warn_once(
                "values",
                "The value estimates have diverged: they or their errors are larger than any "
                "return can be. Lower learning_rate, and leave normalization on.",
            )

    def watch_offline_values(self, value: float, least: float, most: float) -> bool:
        """Returns whether the logged rewards could add up to `value`, and warns if not.

        Offline, no new steps will ever correct a wrong value.
        """
        # The upper margin is tighter: a policy exploits overestimates, whereas the minimum of two
        # critics normally underestimates.
        if (span := most - least) and not least - span <= value <= most + 0.1 * span:
            self.warn_once(
                "values",
                f"The value estimates have diverged: they average {value:.4g}, and the log's "
                f"rewards can only add up to between {least:.4g} and {most:.4g}. Don't use this "
                "policy. Lower gamma or learning_rate, and raise TD3's cloning_weight or lower "
                "IQL's expectile.",
            )
            return False
        return True

    def watch_narrow_values(self, value: float, real: float, spread: float) -> bool:
        """Returns whether `value` is plausible for a log whose actions never varied, or warns.

        `real` and `spread` are the mean and the standard deviation of the log's returns.
        """
        if value <= real + 0.25 * spread + 0.05 * abs(real):
            return True
        self.warn_once(
            "unsupported values",
            f"The critics expect a return of {value:.4g} where the logged controller got "
            f"{real:.4g}. Its actions never varied, so the log can't support that: the critics "
            "are wrong or still learning, and it is no sign of a better policy. held_out_value is "
            "left out of the reports while this lasts.",
        )
        return False

    def watch_step_size(self, rate: float, width: int) -> None:
        """Warns of too high a learning rate for bounded networks, which go flat, not diverge."""
        if rate * math.sqrt(width) > 0.5:
            self.warn_once(
                "step size",
                f"At a learning_rate of {rate:g}, one step can change a unit's {width:,} weights "
                "by half their length, and the networks stop responding to their inputs. Lower "
                "learning_rate.",
            )

    def watch_critic(self, explained_variance: float, squared_error: float) -> None:
        # Where returns hardly vary, even a small error makes the explained variance negative.
        poor = explained_variance < -1 and squared_error > 0.5
        self.poor_critics = self.poor_critics + 1 if poor else 0
        if self.poor_critics >= _MOST_POOR_CRITICS:
            self.warn_once(
                "critic",
                f"For {self.poor_critics} iterations the critic has predicted returns far worse "
                "than a constant would. Lower learning_rate, and leave normalization on.",
            )

    def watch_fit(self, error_before: float, error_after: float) -> None:
        # Scaled returns have a spread near 1, and a healthy fit may overshoot by as much, once.
        if error_after > max(2 * error_before, 2.0):
            self.warn_once(
                "fit",
                f"Fitting the critic raised its error on the same steps, from {error_before:.2g} "
                f"to {error_after:.2g}. Lower learning_rate.",
            )

    def watch_policy(self, kl: float, entropy_before: float, entropy: float, width: int) -> None:
        """Warns of large KL steps and of entropy collapse.

        `width` is the number of elements in an action. Both entropy and KL grow with it.
        """
        if kl > 0.5 + 0.1 * width:
            self.warn_once(
                "kl",
                f"KL spike: one update moved the policy by a KL of {kl:.3g}, where 0.01 to 0.1 is "
                "usual. Lower learning_rate, or limit the update with max_kl.",
            )
        self.restless_updates = self.restless_updates + 1 if kl > _RESTLESS_KL else 0
        if self.restless_updates >= _MOST_RESTLESS_UPDATES:
            self.warn_once(
                "restless",
                f"Each of the last {self.restless_updates} updates moved the policy by a KL above "
                f"{_RESTLESS_KL}, where 0.01 to 0.1 is usual. Such steps undo each other, and "
                "the return stalls. Lower learning_rate, or set max_kl=0.05.",
            )
        if entropy_before - entropy > 0.5 * width:
            self.warn_once(
                "entropy",
                f"Entropy collapsed from {entropy_before:.3g} to {entropy:.3g} in one update, so "
                "the policy has stopped exploring. Lower learning_rate, or raise entropy_bonus.",
            )

    def watch_rollout(self, real: int, size: int) -> None:
        if real < min(size / 10, _FEW_MOVES):
            self.warn_once(
                "padding",
                f"An update had only {real} moves, in a rollout sized for {size:,}, since few of "
                "the seat's possible agents are in play. Raise rollout_steps.",
            )

    def watch_goal_rewards(self, disagreement: tuple[float, float] | None) -> None:
        if disagreement is not None:
            self.warn_once(
                "goal reward",
                f"A step paid {disagreement[0]:g}, where compute_reward gives {disagreement[1]:g}. "
                "hindsight keeps that difference under any goal, as suits the cost of a crash. If "
                "it depends on the goal, as when a wrapper scales rewards, mend compute_reward.",
            )

    def warn_once(self, symptom: str, message: str) -> None:
        if symptom not in self.warned:
            self.warned.append(symptom)
            warn(message)
