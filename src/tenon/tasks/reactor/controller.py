"""The PI controller that serves as the reactor's baseline."""

from collections.abc import Mapping

import numpy as np

from tenon.settings.values import POSITIVE
from tenon.tasks.reactor.environment import ACTION, Action
from tenon.tasks.reactor.tank import LARGEST_MOVE, PERIOD


class PI:
    """A PI controller in velocity form, which moves the valve from where it is and can't wind up.

    Args:
        action: Whether to return the valve's "position" or its "move", as in `Reactor`.
        gain: The proportional gain, in percent of valve opening per kelvin.
        reset_time: The integral time, in minutes.
    """

    def __init__(
        self, action: Action = "position", gain: float = 2.0, reset_time: float = 14.0
    ) -> None:
        self._gives_moves = ACTION.read("action", action) == "move"
        self._gain = POSITIVE.read("gain", gain)
        self._reset_time = POSITIVE.read("reset_time", reset_time)
        self.reset()

    def reset(self) -> None:
        self._last_error: np.ndarray | None = None

    def __call__(self, observation: Mapping[str, np.ndarray]) -> np.ndarray:
        error, valve = observation["temperature"] - observation["setpoint"], observation["valve"]
        change = 0.0 if self._last_error is None else error - self._last_error
        self._last_error = error
        move = self._gain * (change + PERIOD / self._reset_time * error)
        position = np.clip(valve + np.clip(move, -LARGEST_MOVE, LARGEST_MOVE), 0, 100)
        if self._gives_moves:
            return np.clip(position - valve, -LARGEST_MOVE, LARGEST_MOVE)
        return position
