"""The building's baseline rule, which chooses setpoints by season and time of day."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np


class Timetable(NamedTuple):
    day_water: Any
    night_water: Any
    """The water's setpoint at night and at weekends."""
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
SEASONS = (
    Timetable(336.8, 310.0, 300.0, 286.0, start=7.75, monday_start=0.25, stop=13.75),
    Timetable(343.0, 310.0, 290.3, 290.5, start=7.75, monday_start=8.0, stop=11.5),
    Timetable(310.0, 310.0, 288.9, 289.4, start=5.0, monday_start=7.25, stop=16.0),
    Timetable(345.3, 310.0, 289.9, 290.7, start=8.25, monday_start=7.75, stop=11.75),
)


def season_of(month: Any) -> Any:
    """Returns a month's season, from 0 to 3. Season 0 is winter, which begins in December."""
    return month % 12 // 3


def schedule(observation: Mapping[str, Any]) -> np.ndarray:
    timetable = SEASONS[season_of(observation["month"])]
    return timetable.setpoints(observation["weekday"], observation["hour"]).astype(np.float32)
