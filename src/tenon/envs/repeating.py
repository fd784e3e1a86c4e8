"""Explains why the same seed gave two different episodes."""

import random

import numpy as np

REMEDY = (
    "Call super().reset(seed=seed), or in a game make a generator from the seed, and draw all "
    "randomness from that generator."
)


def global_generators() -> dict[str, str]:
    return {"np.random": str(np.random.get_state()), "random": str(random.getstate())}


def cause(from_the_start: bool, before: dict[str, str]) -> str:
    """Returns the likely cause. `before` is `global_generators()` before the second episode."""
    if used := [name for name, state in global_generators().items() if state != before[name]]:
        return f"it draws from the global generator of {' and '.join(used)}"
    if from_the_start:
        return "reset ignores its seed, or takes the next stretch of its own data"
    return "step has randomness that the seed doesn't reach, or state outlives a reset"
