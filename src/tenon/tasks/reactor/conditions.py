"""Generates the reactor's setpoints, feed and sensor noise, which no controller can affect."""

from typing import NamedTuple

import numpy as np

SETPOINTS = (70.0, 72.0, 74.0, 76.0, 78.0, 80.0, 81.0)


class Conditions(NamedTuple):
    """An episode's external conditions. Each array has one row per sample."""

    setpoint: np.ndarray
    feed_temperature: np.ndarray
    feed_concentration: np.ndarray
    """The feed's concentration, which no sensor measures."""
    noise: np.ndarray
    """The noise of the two thermometers: the tank's, then the feed's."""


def drawn(samples: int, rng: np.random.Generator) -> Conditions:
    """Generates a whole episode in advance, so that every controller meets the same one."""
    lengths = rng.integers(120, 361, samples // 120 + 1)
    setpoint = np.repeat(rng.choice(SETPOINTS, len(lengths)), lengths)[:samples]
    levels = rng.uniform(-5, 5, samples)[np.cumsum(rng.random(samples) < 0.01) % samples]
    drift = 0.0008 * rng.standard_normal(samples)
    warmth, excess = np.full(samples, levels[0]), np.zeros(samples)
    for now in range(1, samples):
        warmth[now] = warmth[now - 1] + 0.35 * (levels[now] - warmth[now - 1])
        excess[now] = (1 - 0.003) * excess[now - 1] + drift[now]
    return Conditions(setpoint, 45 + warmth, 1 + excess, 0.1 * rng.standard_normal((samples, 2)))
