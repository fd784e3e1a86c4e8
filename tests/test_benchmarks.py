"""The benchmarks' own instruments, on which their figures rest."""

import jax
import numpy as np
import pytest

from benchmarks.earlier import is_slower
from benchmarks.trial import runner_for
from benchmarks.workloads import WORKLOADS


def test_a_steady_loss_is_named_and_noise_is_not():
    assert is_slower([0.95] * 10 + [1.01] * 2)
    assert not is_slower([0.99] * 12)
    assert not is_slower([0.8, 0.9, 0.95, 1.2] * 3)


@pytest.mark.slow
@pytest.mark.parametrize(
    ("name", "steps", "score"),
    [
        ("ppo-cartpole", 100_000, 300),
        ("ppo-pendulum", 300_000, -500),
        ("sac-pendulum", 30_000, -400),
        ("dqn-cartpole", 60_000, 100),
    ],
)
@jax.numpy_rank_promotion("allow")
def test_the_floor_learns(name, steps, score):
    """A loop that left out part of the work could be faster than any real one."""
    floor = runner_for("floor", WORKLOADS[name], 0)
    assert floor.learn(steps) >= steps
    assert np.mean(floor.returns) > score
