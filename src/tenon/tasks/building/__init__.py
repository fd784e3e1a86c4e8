"""`tenon/Building-v0`, a teaching model of a small office, and its baseline schedule."""

from tenon.tasks.building.environment import Building
from tenon.tasks.building.timetable import schedule

__all__ = ["Building", "schedule"]
