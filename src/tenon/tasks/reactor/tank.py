"""The reactor's equations. Time is in minutes, temperatures in °C, and the valve in percent."""

import math
from typing import NamedTuple

PERIOD = 0.5
"""The time between two samples."""
SAMPLES_AN_HOUR = round(60 / PERIOD)
DEAD_TIME = 3
"""The number of samples before the coolant flow responds to the valve."""
LARGEST_MOVE = 5.0
"""How far the valve can move in one sample."""
HOTTEST = 82.0
"""The temperature that the tank should stay below."""

_EULER_STEPS = 5
_DILUTION, _HEAT_OF_REACTION = 0.1, 110.0
_TO_THE_JACKET, _FROM_THE_TANK = 0.15, 0.45
_COOLANT = 20.0
_FULL_FLOW, _RANGEABILITY = 0.55, 20.0


class Feed(NamedTuple):
    temperature: float
    concentration: float


class Tank(NamedTuple):
    concentration: float
    temperature: float
    jacket: float


def stepped(tank: Tank, feed: Feed, valve: float) -> Tank:
    """Returns the tank one sample later. `valve` is the position that the coolant follows now."""
    flow, step = _FULL_FLOW * _RANGEABILITY ** (valve / 100 - 1), PERIOD / _EULER_STEPS
    concentration, temperature, jacket = tank
    for _ in range(_EULER_STEPS):
        rate, gap = _rate_constant(temperature) * concentration, temperature - jacket
        heating = _DILUTION * (feed.temperature - temperature) + _HEAT_OF_REACTION * rate
        concentration += step * (_DILUTION * (feed.concentration - concentration) - rate)
        temperature += step * (heating - _TO_THE_JACKET * gap)
        jacket += step * (_FROM_THE_TANK * gap - 2 * flow * (jacket - _COOLANT))
    return Tank(concentration, temperature, jacket)


def at_rest(temperature: float, feed: Feed) -> tuple[Tank, float]:
    """Returns the steady state at this temperature, and the valve's position that holds it."""
    constant = _rate_constant(temperature)
    concentration = _DILUTION * feed.concentration / (_DILUTION + constant)
    heating = _DILUTION * (feed.temperature - temperature)
    gap = (heating + _HEAT_OF_REACTION * constant * concentration) / _TO_THE_JACKET
    flow = _FROM_THE_TANK * gap / (2 * (temperature - gap - _COOLANT))
    valve = 100 * (1 + math.log(flow / _FULL_FLOW, _RANGEABILITY))
    return Tank(concentration, temperature, temperature - gap), valve


def _rate_constant(temperature: float) -> float:
    return 0.12 * math.exp(4500 * (1 / 348.15 - 1 / (temperature + 273.15)))
