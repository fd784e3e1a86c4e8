"""Finds ids that a user's module has registered with the old Gym."""

import pkgutil
import sys
from dataclasses import dataclass
from typing import Any

from gymnasium.wrappers import TimeLimit

from tenon.envs.adapters.old_gym import modernized


@dataclass(frozen=True)
class OldGymSpec:
    entry: Any

    @property
    def id(self) -> str:
        return self.entry.id

    @property
    def entry_point(self) -> Any:
        return self.entry.entry_point

    @property
    def version(self) -> int:
        number = self.id.rpartition("-v")[2]
        return int(number) if number.isdecimal() else 0

    def make(self, max_episode_steps: int | None = None, **kwargs: Any) -> Any:
        """Creates the environment without `gym.make`, whose wrappers fit only one release."""
        maker = self.entry_point
        maker = maker if callable(maker) else pkgutil.resolve_name(maker)
        # Gym 0.21 keeps the arguments under a private name.
        registered = self.entry.kwargs if hasattr(self.entry, "kwargs") else self.entry._kwargs
        env = maker(**registered | kwargs)
        env.unwrapped.spec = self.entry
        limit = max_episode_steps or self.entry.max_episode_steps
        return TimeLimit(modernized(env), int(limit)) if limit else env


def old_gym_specs() -> list[OldGymSpec]:
    """Returns the old Gym's registry entries. The list is empty unless Gym is imported."""
    registry: Any = getattr(sys.modules.get("gym.envs.registration"), "registry", {})
    entries = registry.values() if isinstance(registry, dict) else registry.all()
    return [OldGymSpec(entry) for entry in entries if entry.entry_point]
