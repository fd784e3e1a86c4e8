"""The rule that the building runs on: setpoints by season and by the clock."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Timetable(NamedTuple):
    day_water: Any
    night_water: Any
    """Also at weekends."""
    morning_air: Any
    afternoon_air: Any
    start: Any
    monday_start: Any
    stop: Any

    def setpoints(self, weekday: Any, hour: Any) -> np.ndarray:
        start = np.where(weekday == 0, self.monday_start, self.start)
        is_day = (weekday < 5) & (start <= hour) & (hour < self.stop)
        water = np.where(is_day, self.day_water, self.night_water)
        air = np.where(hour < 12, self.morning_air, self.afternoon_air)
        return np.concatenate([water, air], axis=-1)


# `python -m benchmarks.building tune` searches for the best return, and prints these.
SEASONS = (Timetable(330, 310, 292, 292, 5, 3, 17),) * 4


def season_of(month: Any) -> Any:
    """From winter, which begins with December."""
    return month % 12 // 3


def schedule(observation: Mapping[str, Any]) -> np.ndarray:
    timetable = SEASONS[season_of(observation["month"])]
    return timetable.setpoints(observation["weekday"], observation["hour"]).astype(np.float32)
