"""Suggests the settings for slow simulators when a run mostly waits for its environment."""

from pathlib import Path

from tenon.errors import quoted
from tenon.learners.additions import Metrics
from tenon.settings.algorithm import RLSettings
from tenon.settings.config import read_config
from tenon.settings.declaring import decided
from tenon.settings.off_policy import OffPolicySettings
from tenon.training.run import Run

RECIPE = Path(__file__).parents[1] / "slow-simulator.toml"

SECONDS_TO_TELL = 60.0
_SLOW_STEP = 0.02
"""Seconds per step. With faster steps, the recipe's updates would take most of the time."""
_MOSTLY = 0.75


def suggest_the_recipe(run: Run, metrics: Metrics) -> None:
    steps, seconds, waited = run.pace
    if not steps or waited < max(SECONDS_TO_TELL, _SLOW_STEP * steps, _MOSTLY * seconds):
        return
    recipe, (seat, *others) = read_config(RECIPE), run.trainer.seats
    algorithm, own = recipe.pop("alg").upper(), seat.settings
    # The recipe applies to a single RL learner that updates less often than the recipe does.
    if others or not isinstance(own, RLSettings):
        return
    if (
        isinstance(own, OffPolicySettings)
        and decided(own.updates_per_step) >= recipe["updates_per_step"]
    ):
        return
    settings = ", ".join(f"{name}={value!r}" for name, value in recipe.items())
    seat.learner.health.warn_once(
        "waiting",
        f"A step takes {1000 * waited / steps:,.0f} ms, and the learner waits for "
        f"{waited / seconds:.0%} of the time. The recipe for slow simulators uses that time to "
        f"learn from fewer steps: tenon.{algorithm}({settings}), or in place of --alg, "
        f"--config {quoted(RECIPE)}.",
    )
