"""The building as a Gymnasium environment."""

import calendar
from typing import Any

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict, Discrete

from tenon.settings.values import NOT_NEGATIVE, count
from tenon.tasks.building import conditions, plant
from tenon.tasks.building.conditions import DESKS, STEPS_A_DAY
from tenon.tasks.building.thermal import AIR, MASS, ZONES

_FORECAST = np.array([0, 3, 6, 12]) * STEPS_A_DAY // 24


class Building(gymnasium.Env[dict[str, Any], np.ndarray]):
    """An office whose agent sets the boiler water and supply air temperatures every 15 minutes.

    An episode is truncated after `days`. `info` has the step's meter readings. The reward is minus
    the sum of the energy cost and of carbon and discomfort at their prices.
    """

    metadata = {"render_modes": ["ansi"], "render_fps": 12}  # noqa: RUF012

    def __init__(
        self,
        days: int = 3,
        render_mode: str | None = None,
        *,
        carbon_price: float = plant.CARBON_PRICE,
        discomfort_price: float = plant.DISCOMFORT_PRICE,
    ) -> None:
        self._prices = (
            NOT_NEGATIVE.read("carbon_price", carbon_price),
            NOT_NEGATIVE.read("discomfort_price", discomfort_price),
        )
        self._days, self.render_mode = count(1, 366).read("days", days), render_mode
        self._max_episode_steps = self._days * STEPS_A_DAY
        self.action_space = Box(np.float32(plant.LOWEST), np.float32(plant.HIGHEST))  # type: ignore[arg-type]
        self.observation_space = Dict(
            air_temperature=Box(230, 350, (len(ZONES),)),
            wall_temperature=Box(230, 350, (len(ZONES),)),
            outdoor_temperature=Box(230, 350, _FORECAST.shape),
            sunlight=Box(0, 1100, (1,)),
            occupants=Box(0, DESKS, (len(ZONES),)),
            electricity_price=Box(0, 1, (1,)),
            hour=Box(0, 24, (1,)),
            weekday=Discrete(7),
            month=Discrete(12, start=1),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, Any], dict[str, Any]]:
        super().reset(seed=seed)
        self.conditions = conditions.drawn(self._days + 1, self.np_random)
        # Start at roughly the temperatures that the preceding days would have left.
        warmth = np.clip(294.5 + 0.15 * (self.conditions.outdoors.mean() - 285), 292.5, 297)
        self.temperatures = np.tile(self.np_random.normal(warmth, 0.3, len(ZONES)), 2)
        self._time, self._setpoints = 0, np.array(plant.LOWEST, float)
        return self._observe(), {}

    def step(self, action: np.ndarray) -> tuple[dict[str, Any], float, bool, bool, dict[str, Any]]:
        self._setpoints = np.minimum(np.maximum(action, plant.LOWEST), plant.HIGHEST)
        self.temperatures, _, meters = plant.stepped(self.temperatures, self._setpoints, self._now)
        self._time += 1
        info = {name: value.item() for name, value in zip(meters._fields, meters, strict=True)}
        is_over = self._time >= self._max_episode_steps
        return self._observe(), meters.reward(*self._prices).item(), False, is_over, info

    def render(self) -> Any:
        now, (water, supply) = self._now, self._setpoints
        hours, minutes = divmod(round(60 * now.hour[0]), 60)
        day = f"{calendar.day_abbr[now.weekday[0]]} in {calendar.month_abbr[now.month[0] + 1]}"
        zones = zip(ZONES, plant.felt(self.temperatures), now.occupants, strict=True)
        lines = [
            f"{day}, {hours:02}:{minutes:02}   outdoors {now.outdoors[0]:.1f} K",
            f"water {water:.1f} K   supply air {supply:.1f} K\n",
            *(f"{name:6}{kelvin:.1f} K  {'o' * people}" for name, kelvin, people in zones),
        ]
        return "\n".join(lines)

    def _observe(self) -> dict[str, Any]:
        self._now = now = self.conditions.at(self._time)
        readings = {
            "air_temperature": self.temperatures[AIR],
            "wall_temperature": self.temperatures[MASS],
            "outdoor_temperature": self.conditions.outdoors[self._time + _FORECAST, 0],
            "sunlight": now.sunlight,
            "occupants": now.occupants,
            "electricity_price": now.electricity_price,
            "hour": now.hour,
        }
        seen = {name: reading.astype(np.float32) for name, reading in readings.items()}
        return seen | {"weekday": now.weekday[0], "month": now.month[0] + 1}
