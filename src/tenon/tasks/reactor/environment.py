"""The reactor as a Gymnasium environment."""

from collections import deque
from typing import Any, Literal

import gymnasium
import numpy as np
from gymnasium.spaces import Box, Dict

from tenon.settings.values import NUMBER, POSITIVE, count, one_of
from tenon.tasks.reactor import conditions, tank
from tenon.tasks.reactor.tank import LARGEST_MOVE

Action = Literal["position", "move"]
ACTION = one_of("position", "move")


class Reactor(gymnasium.Env[dict[str, Any], np.ndarray]):
    """A reactor whose agent sets the coolant valve every 30 s to hold the tank at its setpoint.

    The observation has the raw readings. The reward is minus `info["error"]`, the distance in
    kelvin between the true temperature after the step and the setpoint before it. `info` also has
    `hot`, whether the tank is over 82 °C, and `travel`, how far the valve moved.

    Args:
        hours: The length of an episode, which begins at rest on its first setpoint.
        action: Whether an action is the valve's position, from 0 to 100, or its move. Either way,
            the valve moves by at most 5 in a step.
        gain: A factor on the effect of the valve's movement, which is measured from half open.
        warmer_feed: How many kelvin the feed is warmer than usual.
    """

    def __init__(
        self,
        hours: int = 24,
        action: Action = "position",
        gain: float = 1.0,
        warmer_feed: float = 0.0,
    ) -> None:
        self._gain = POSITIVE.read("gain", gain)
        self._warmer_feed = NUMBER.read("warmer_feed", warmer_feed)
        self._max_episode_steps = count(1, 24 * 366).read("hours", hours) * tank.SAMPLES_AN_HOUR
        self._takes_moves = ACTION.read("action", action) == "move"
        low, high = (-LARGEST_MOVE, LARGEST_MOVE) if self._takes_moves else (0.0, 100.0)
        self.action_space = Box(low, high, (1,))
        self.observation_space = Dict(
            temperature=Box(0, 250, (1,)),
            setpoint=Box(0, 100, (1,)),
            feed=Box(0, 100, (1,)),
            valve=Box(0, 100, (1,)),
        )

    def reset(
        self, *, seed: int | None = None, options: dict[str, Any] | None = None
    ) -> tuple[dict[str, np.ndarray], dict[str, Any]]:
        super().reset(seed=seed)
        self.conditions = conditions.drawn(self._max_episode_steps + 1, self.np_random)
        self._time = 0
        self.tank, opening = tank.at_rest(self._setpoint, self._feed)
        self._valve = min(max(opening + (1 / self._gain - 1) * (opening - 50), 0.0), 100.0)
        self._on_their_way = deque([self._valve] * tank.DEAD_TIME)
        return self._observe(), {}

    def step(
        self, action: np.ndarray
    ) -> tuple[dict[str, np.ndarray], float, bool, bool, dict[str, Any]]:
        before, asked = self._valve, float(action[0])
        move = asked if self._takes_moves else asked - before
        self._valve = min(max(before + min(max(move, -LARGEST_MOVE), LARGEST_MOVE), 0.0), 100.0)
        self._on_their_way.append(self._valve)
        valve = self._on_their_way.popleft()
        self.tank = tank.stepped(self.tank, self._feed, valve + (self._gain - 1) * (valve - 50))
        error = abs(self.tank.temperature - self._setpoint)
        info = {
            "error": error,
            "hot": self.tank.temperature > tank.HOTTEST,
            "travel": abs(self._valve - before),
        }
        self._time += 1
        return self._observe(), -error, False, self._time >= self._max_episode_steps, info

    @property
    def _setpoint(self) -> float:
        return float(self.conditions.setpoint[self._time])

    @property
    def _feed(self) -> tank.Feed:
        temperature = float(self.conditions.feed_temperature[self._time]) + self._warmer_feed
        return tank.Feed(temperature, float(self.conditions.feed_concentration[self._time]))

    def _observe(self) -> dict[str, np.ndarray]:
        noise = self.conditions.noise[self._time]
        readings = {
            "temperature": self.tank.temperature + noise[0],
            "setpoint": self._setpoint,
            "feed": self._feed.temperature + noise[1],
            "valve": self._valve,
        }
        return {name: np.array([x], np.float32) for name, x in readings.items()}
