"""PID control of the Lagrange multipliers that enforce `limits` (Stooke et al., 2020).

The paper's gains depend on the cost's unit and on the episode length. Here the error is divided by
its own recent size, and time is counted in *periods*. In one period, each parallel environment
plays about one episode.
"""

import math
from dataclasses import astuple, dataclass, replace
from typing import Any, Self

import jax
import numpy as np

from tenon.algorithms.lagrangian import Lagrangian
from tenon.learners.health import Health
from tenon.nn.layers import on_device
from tenon.normalization.rewards import ReturnScale
from tenon.policy.policy import Policy
from tenon.replay.episode_totals import RECENT, UNLIMITED_EPISODE_STEPS, InfoTotals
from tenon.replay.trajectory import Trajectory
from tenon.runtime.arrays import from_arrays, to_arrays
from tenon.settings.algorithm import RLSettings

# This is in scaled units. Beyond it, the reward has no practical influence.
_LARGEST_MULTIPLIER = 100.0
_PERIODS_TO_FORGET = 10.0
_DAMPING, _LEAST_GAIN = 0.6, 0.05
_PERIODS_OF_PATIENCE = 40.0


@dataclass
class Controller:
    """The PID controller of one limit. It sets log(1 + λ), so that λ can reach 50 quickly."""

    integral: float = 0.0
    largest: float = 0.0
    """The largest absolute error so far."""
    size: float = 0.0
    """The size of the recent errors, as a decaying maximum."""
    smoothed: float = 0.0
    """A moving average of the error, which lags by about one period."""
    gain: float = 1.0
    """A factor that falls when the error changes sign (Kesten, 1958), and recovers in between."""
    mark: float = math.inf
    waited: float = 0.0
    """The periods for which the error has stayed above half of `mark`."""

    def step(self, total: float, bound: float, periods: float, settings: RLSettings) -> float:
        """Advances the controller by `periods`, and returns the new multiplier."""
        error = total - bound
        if not self.largest:
            self.smoothed = error
        self.largest = max(self.largest, abs(error))
        # Without a floor, ever smaller errors would swing the multiplier as far as large ones did.
        floor = min(self.largest, abs(bound) or self.largest / 10)
        self.size = max(abs(error), floor, self.size * math.exp(-periods / _PERIODS_TO_FORGET))
        share, rise = (x / (self.size or 1) for x in (error, max(error - self.smoothed, 0)))
        before, self.smoothed = self.smoothed, self.smoothed + periods * (error - self.smoothed)
        growth = _DAMPING if before * self.smoothed < 0 else math.exp(periods / _PERIODS_TO_FORGET)
        self.gain = min(max(self.gain * growth, _LEAST_GAIN), 1) if settings.damp_limits else 1
        share, rise = self.gain * share, self.gain * rise
        if error <= 0 or error < self.mark / 2:
            self.mark, self.waited = error if error > 0 else math.inf, 0.0
        self.mark, self.waited = max(self.mark, error), self.waited + periods

        proportional, integral, derivative = settings.limit_gains
        most = math.log1p(_LARGEST_MULTIPLIER)
        self.integral = min(max(self.integral + integral * share * periods, 0), most)
        control = proportional * share + self.integral + derivative * rise
        return math.expm1(min(max(control, 0), most))


@dataclass
class Window:
    """The costs of the last period. Their rate shows a change long before episode totals do."""

    rollouts: np.ndarray
    """One row per rollout, newest first: each cost's sum, the episodes ended and the steps."""
    length: float = 0.0
    """The estimated length of an episode."""
    is_cut: bool = False
    """Whether `length` is the cutoff for endless episodes rather than a measured length."""

    def add(
        self, rollout: np.ndarray, totals: InfoTotals, least: int, cut: int
    ) -> tuple[np.ndarray, float]:
        """Adds a rollout, and returns an episode's expected totals and the steps in a period.

        A period has at least `least` steps. Episodes that no longer end count as `cut` steps long.
        """
        self.rollouts = np.concatenate([rollout[None], self.rollouts])
        lengths, playing = totals.recent[:, -1], totals.open[totals.open[:, -1] > 0, -1]
        # A period spans whole episodes, since all environments may be at the same point in theirs.
        cycle = (self.length or playing.mean()) * len(playing)
        period = max(cycle * math.ceil(least / cycle), rollout[-1])
        steps = self.rollouts[:, -1]
        shares = np.clip((period - steps.cumsum()) / steps + 1, 0, 1)
        *costs, endings, counted = shares @ self.rollouts
        self.rollouts = self.rollouts[steps.cumsum() - steps < 2 * period]
        if endings >= max(RECENT, 4 * len(playing)):
            self.length = counted / endings
        elif len(lengths):
            self.length = lengths[-max(len(playing), round(endings)) :].mean()
        self.is_cut = bool(not endings and self.length <= cut < playing.mean())
        if self.is_cut:
            self.length = cut
        return np.array(costs) / counted * (self.length or playing.mean()), period


_fold = jax.jit(Lagrangian.folded)


class LimitKeeper:
    """Keeps a learner's multipliers, and the scales of its costs."""

    time_limit: int | None = None
    """The environment's time limit, if it declares one."""

    def __init__(self, lagrangian: Any, least_period: int) -> None:
        self.lagrangian, self._least_period = lagrangian, least_period
        self.controllers = {key: Controller() for key in lagrangian.keys}
        self._window = Window(np.zeros((0, len(self.controllers) + 2)))
        self._so_far = np.zeros((len(self.controllers), 0), np.float32)

    def add(
        self, trajectory: Trajectory, totals: InfoTotals, settings: RLSettings, health: Health
    ) -> None:
        """Updates the scales and multipliers. `totals` must already include the trajectory."""
        assert settings.limits is not None
        valid, keys = trajectory.valid, self.lagrangian.keys
        if self._so_far.shape[1] != valid.shape[1]:
            self._so_far = np.zeros((len(keys), valid.shape[1]), np.float32)
        costs = trajectory._replace(view=None, next_view=None)  # type: ignore[arg-type]
        scales, self._so_far = _fold(self._bare, costs, self._so_far, settings.gamma)

        endings = (trajectory.terminated | trajectory.truncated) & valid
        sums = [trajectory.extras[key][valid].sum(dtype=float) for key in keys]
        rollout = np.array([*sums, endings.sum(), valid.sum()])
        # Evaluation uses the same cutoff, so training enforces the limit as it is judged.
        cut = max(UNLIMITED_EPISODE_STEPS, self.time_limit or 0)
        expected, period = self._window.add(rollout, totals, self._least_period, cut)
        multipliers = []
        for (key, bound), total in zip(settings.limits.items(), expected.tolist(), strict=True):
            controller = self.controllers[key]
            # An episode that is still open may yet earn what a bound below 0 asks for.
            is_known = self._window.length or bound >= 0
            steering = total if is_known else bound, bound, rollout[-1] / period
            multipliers.append(controller.step(*steering, settings))
            if controller.waited > _PERIODS_OF_PATIENCE:
                health.warn_once(f"limit {key}", _unmet(key, total, bound, controller, period))
        if self._window.is_cut:
            health.warn_once("endless", _endless(cut))
        placed = on_device(np.array(multipliers))
        self.lagrangian = replace(self.lagrangian, multipliers=placed, scales=scales)

    def metrics(self, policy: Policy, settings: Any) -> dict[str, float]:
        """Returns each multiplier as a price: the reward given up per unit of cost."""
        rewards = policy.rewards if settings.normalize_rewards else None
        prices = np.asarray(_prices(self._bare, rewards)).tolist()
        return {f"multiplier/{key}": x for key, x in zip(self.controllers, prices, strict=True)}

    @property
    def _bare(self) -> Lagrangian:
        """The Lagrangian without its critics, as each array passed to a program costs time."""
        return Lagrangian(self.lagrangian.keys, self.lagrangian.multipliers, self.lagrangian.scales)

    def begin_a_new_task(self) -> None:
        self._window = Window(self._window.rollouts[:0])

    def take_over_from(self, other: Self) -> None:
        """Copies `other`'s controllers, so that an inherited policy stays held to its limits."""
        for key in self.controllers.keys() & other.controllers.keys():
            self.controllers[key] = replace(other.controllers[key])

    def snapshot(self) -> dict[str, Any]:
        return {
            "lagrangian": to_arrays(self.lagrangian),
            "window": (self._window.rollouts, float(self._window.length)),
            "so_far": np.asarray(self._so_far),
        }

    def restore(self, snapshot: dict[str, Any]) -> None:
        self.lagrangian = from_arrays(self.lagrangian, snapshot["lagrangian"])
        self._window, self._so_far = Window(*snapshot["window"]), snapshot["so_far"]

    @property
    def saved_controllers(self) -> np.ndarray:
        """The controllers as an array. They are saved with the policy, even with `policy_only`."""
        return np.array(list(map(astuple, self.controllers.values())), float)

    @saved_controllers.setter
    def saved_controllers(self, saved: np.ndarray) -> None:
        controllers = (Controller(*row) for row in saved.tolist())
        self.controllers = dict(zip(self.controllers, controllers, strict=True))


@jax.jit
def _prices(lagrangian: Lagrangian, rewards: ReturnScale | None) -> jax.Array:
    return lagrangian.multipliers / lagrangian.cost_scales * (rewards.scale() if rewards else 1)


def _unmet(key: str, total: float, bound: float, controller: Controller, period: float) -> str:
    return (
        f"The limit on {key} isn't being met: an episode's total is {total:.4g}, exploration "
        f"included, and the bound is {bound:g}. That gap hasn't halved in "
        f"{controller.waited * period:,.0f} steps, and the reward counts for ever less. Evaluate "
        "the agent to see its total without exploration. If that is too high, raise the bound, "
        "or check that the actions can lower this cost."
    )


def _endless(cut: int) -> str:
    return (
        f"No episode has ended in {cut:,} steps. Limits bound an episode's total, so until one "
        f"ends they apply to each {cut:,} steps, which is where an evaluation cuts an episode. If "
        "the bounds are meant for another length, such as a day, truncate episodes there."
    )
