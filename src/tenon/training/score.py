"""How a policy ranks: first by whether it keeps its limits, and then by its return."""

import math
from typing import NamedTuple


class Score(NamedTuple):
    value: float = -math.inf
    excess: float = 0.0
    """0 within all limits."""

    @property
    def rank(self) -> tuple[bool, float, float]:
        """Higher is better."""
        return self.value > -math.inf, -self.excess, self.value

    def __str__(self) -> str:
        return f"return {self.value:.5g}" + ", over a limit" * bool(self.excess)
