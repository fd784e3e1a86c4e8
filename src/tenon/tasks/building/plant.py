"""Simulates the boiler and the air handler for one step at two setpoints, and its cost.

Arrays may have any leading axes, to simulate many buildings at once.
"""

from typing import NamedTuple

import numpy as np

from tenon.tasks.building import thermal
from tenon.tasks.building.conditions import Conditions
from tenon.tasks.building.thermal import AIR, MASS, STEP_SECONDS, ZONES

LOWEST, HIGHEST = (310, 285), (355, 300)
"""The limits of the two setpoints, in kelvin: the boiler's water, then the supply air."""
COMFORT = 293.15, 298.15
_HEAT_BELOW, _COOL_ABOVE = 294.15, 297.15
"""The setpoints of the zones' own thermostats, which the controller can't change."""

_RADIATOR = 1500.0
"""A radiator's watts with its valve open and the water 55 K warmer than the air.

This equals a zone's heat loss at -12 °C.
"""
_PIPES = 15.0
"""The pipes' heat loss from the water to outdoors, in W/K."""
_LEAST_FLOW, _MOST_FLOW = 50.0, 250.0
"""The limits of the airflow to a zone, in W/K: kg/s times air's heat capacity.

The minimum flow is all fresh air.
"""
_FAN = 1200.0
"""The fan's power at full flow, in watts."""

_GAS_PRICE, _GAS_CARBON, _GRID_CARBON = 0.08, 0.2, 0.35
"""The price of gas per kWh, and the kilograms of carbon per kWh of gas and of electricity."""
CARBON_PRICE, DISCOMFORT_PRICE = 0.1, 0.25
_HOURS = STEP_SECONDS / 3600


class Meters(NamedTuple):
    """The energy use, cost, carbon and discomfort of one step."""

    gas: np.ndarray
    electricity: np.ndarray
    """The electricity used. Both this and `gas` are in kWh."""
    cost: np.ndarray
    carbon: np.ndarray
    discomfort: np.ndarray
    """Hours times kelvin outside `COMFORT`, summed over the people present."""

    def reward(
        self, carbon_price: float = CARBON_PRICE, discomfort_price: float = DISCOMFORT_PRICE
    ) -> np.ndarray:
        return -(self.cost + carbon_price * self.carbon + discomfort_price * self.discomfort)


def felt(temperatures: np.ndarray) -> np.ndarray:
    """Returns the temperature that people feel: the mean of the air's and the walls'."""
    return (temperatures[AIR] + temperatures[MASS]) / 2


def stepped(
    temperatures: np.ndarray, setpoints: np.ndarray, now: Conditions
) -> tuple[np.ndarray, np.ndarray, Meters]:
    """Returns the next temperatures, the watts supplied to each zone, and the meter readings."""
    water, supply, air = setpoints[..., :1], setpoints[..., 1:], temperatures[AIR]
    flow, chill = _LEAST_FLOW * now.ventilated, air - supply
    coasted = thermal.coasted(temperatures, now.outdoors, now.gains)
    ventilated = thermal.heated(coasted, -flow * chill)

    most = _RADIATOR * (np.maximum(water - air, 0) / 55) ** 1.3
    radiators = np.minimum(np.maximum(thermal.watts_to_reach(_HEAT_BELOW, ventilated), 0), most)
    excess = np.maximum(-thermal.watts_to_reach(_COOL_ABOVE, ventilated), 0)
    # A damper opens only if the supply air is cooler than the zone's air.
    opening = np.minimum(excess / np.maximum(chill, 0.1), _MOST_FLOW - _LEAST_FLOW) * (chill > 0)
    flow = flow + opening * now.ventilated
    given = radiators - flow * chill
    temperatures = thermal.heated(coasted, given)

    coil, fan = _air_handler(flow, air, supply, now)
    burnt = _total(radiators) + np.maximum(coil, 0) + _PIPES * (water - now.outdoors)
    # Cooler water condenses more flue gas, and a chiller is more efficient on a cool day.
    efficiency = 0.97 - 0.17 * (water - LOWEST[0]) / (HIGHEST[0] - LOWEST[0])
    chiller = np.maximum(-coil, 0) / np.maximum(4 - 0.08 * (now.outdoors - 295), 1)
    gas, electricity = (_HOURS / 1000 * x for x in (burnt / efficiency, chiller + fan))

    warmth = felt(temperatures)
    outside = np.maximum(np.maximum(COMFORT[0] - warmth, warmth - COMFORT[1]), 0)
    cost = _GAS_PRICE * gas + now.electricity_price * electricity
    carbon = _GAS_CARBON * gas + _GRID_CARBON * electricity
    discomfort = _HOURS * _total(now.occupants * outside)
    return temperatures, given, Meters(gas, electricity, cost, carbon, discomfort)


def _air_handler(
    flow: np.ndarray, air: np.ndarray, supply: np.ndarray, now: Conditions
) -> tuple[np.ndarray, np.ndarray]:
    """Returns the watts that the air handler's coils add to the air, and that its fan uses.

    Beyond the required fresh air, it mixes in the amount that brings it closest to the setpoint.
    """
    total, needed = _total(flow), len(ZONES) * _LEAST_FLOW * now.ventilated
    returned = _total(flow * air) / np.maximum(total, 1)
    all_fresh = total * (supply - now.outdoors)
    least_fresh = all_fresh - (total - needed) * (returned - now.outdoors)
    low, high = np.minimum(all_fresh, least_fresh), np.maximum(all_fresh, least_fresh)
    share = total / (len(ZONES) * _MOST_FLOW)
    return np.minimum(np.maximum(low, 0), high), _FAN * (0.2 * share + 0.8 * share**3)


def _total(by_zone: np.ndarray) -> np.ndarray:
    return by_zone.sum(-1, keepdims=True)
