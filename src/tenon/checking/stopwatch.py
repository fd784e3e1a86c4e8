"""Times an environment's steps."""

import time
from typing import Any

from tenon.envs.batch import EnvBatch
from tenon.envs.environment import Environment
from tenon.envs.single_agent import BatchedEnv


class Stopwatch:
    """Times an environment by wrapping its `step`, which leaves out Tenon's work between steps."""

    def __init__(self, environment: Environment, env_batch: EnvBatch) -> None:
        self._is_batched = isinstance(environment.first(), BatchedEnv)
        self._stepper: Any = env_batch if self._is_batched else environment.first()
        self._copies, self._steps, self._seconds = env_batch.size, 0, 0.0

    def start(self) -> None:
        step = self._stepper.step

        def timed(*arguments: Any) -> Any:
            began = time.perf_counter()
            result = step(*arguments)
            self._seconds += time.perf_counter() - began
            self._steps += self._copies
            return result

        self._stepper.step = timed

    def facts(self) -> list[str]:
        if not self._seconds:
            return []
        rate = self._steps / self._seconds
        speed = f"Speed: {rate:,.{0 if rate > 100 else 2}f} steps a second"
        if self._is_batched:
            return [f"{speed}, one at a time. Training takes many at once, and is faster."]
        return [f"{speed}, so a million take {1e6 / rate / 60:,.1f} minutes on one core."]
