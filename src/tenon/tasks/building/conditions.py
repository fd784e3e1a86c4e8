"""Samples the building's weather, occupancy and electricity prices from a seed."""

from typing import NamedTuple

import numpy as np

from tenon.tasks.building.thermal import STEP_SECONDS, ZONES

STEPS_A_DAY = round(86_400 / STEP_SECONDS)
DESKS = 3
"""The number of desks in each zone."""

_LATITUDE = np.radians(45)
_WINDOW = 2.0
"""An outer zone's window area in m², times the share of sunlight that it lets in."""


class Conditions(NamedTuple):
    """The building's external conditions. Each array is `[step, 1]` or `[step, zone]`."""

    month: np.ndarray
    weekday: np.ndarray
    hour: np.ndarray
    outdoors: np.ndarray
    sunlight: np.ndarray
    """The sunlight on the ground, in W/m²."""
    occupants: np.ndarray
    gains: np.ndarray
    """The heat from the sun, people and their equipment, in watts."""
    ventilated: np.ndarray
    """Whether the air handler is on. It runs from 6:00 to 20:00 on working days."""
    electricity_price: np.ndarray
    """The price per kWh."""

    def at(self, step: int) -> "Conditions":
        return Conditions(*(column[step] for column in self))


def drawn(days: int, rng: np.random.Generator) -> Conditions:
    """Samples conditions in a temperate climate, from midnight on a random day of the year."""
    month, steps = rng.integers(12), np.arange(days * STEPS_A_DAY)[:, None]
    day, hour = steps[:, 0] // STEPS_A_DAY, 24 * (steps % STEPS_A_DAY) / STEPS_A_DAY
    weekday = (rng.integers(7) + day[:, None]) % 7
    year = 2 * np.pi * (month + rng.random()) / 12
    is_working = weekday < 5

    def drifting(daily: np.ndarray) -> np.ndarray:
        return np.interp(steps / STEPS_A_DAY, np.arange(days + 1), daily)

    spells = rng.normal(0, 3.5, days + 1)
    for later in range(1, days + 1):
        spells[later] = 0.8 * spells[later - 1] + 0.6 * spells[later]
    clearness = drifting(rng.beta(1.2, 1.2, days + 1))
    swing = (2 + 4 * clearness) * np.cos(2 * np.pi * (hour - 15) / 24)
    outdoors = 285 - 10 * np.cos(year - 0.35) + drifting(spells) + swing
    sunlight, on_walls = _sun(year, hour, clearness)

    desks = days, len(ZONES), DESKS
    arrives, leaves = rng.uniform(7.5, 9.5, desks)[day], rng.uniform(16, 18.5, desks)[day]
    comes = (rng.random(desks) < 0.85)[day] & is_working[..., None]
    occupants = (comes & (arrives <= hour[..., None]) & (hour[..., None] < leaves)).sum(-1)
    gains = _WINDOW * on_walls + 50 + 170 * occupants + 200 * (occupants > 0)

    is_peak = is_working & (hour >= 12) & (hour < 19)
    price = np.where(is_peak, 0.32, 0.16) * rng.uniform(0.8, 1.25, (days, 1))[day]
    ventilated = is_working & (hour >= 6) & (hour < 20)
    calendar = np.full_like(steps, month), weekday, hour
    return Conditions(*calendar, outdoors, sunlight, occupants, gains, ventilated, price)


def _sun(year: float, hour: np.ndarray, clearness: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns the sunlight on the ground and on each zone's outer wall, in W/m²."""
    tilt, turn = np.radians(-23.4) * np.cos(year + 0.17), np.pi * (hour - 12) / 12
    along = np.cos(tilt) * np.cos(turn)
    up = np.maximum(np.sin(_LATITUDE) * np.sin(tilt) + np.cos(_LATITUDE) * along, 0)
    south = np.sin(_LATITUDE) * along - np.cos(_LATITUDE) * np.sin(tilt)
    west = np.cos(tilt) * np.sin(turn)
    direct, diffuse = 850 * clearness * np.sqrt(up), 160 * up
    on_walls = direct * np.maximum(np.hstack([-south, -west, south, west]), 0) + diffuse / 2
    return direct * up + diffuse, np.hstack([on_walls, np.zeros_like(hour)])
