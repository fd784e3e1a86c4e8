"""A policy's score, which ranks first by whether it meets its limits and then by its return."""

import math
from typing import NamedTuple


class Score(NamedTuple):
    value: float = -math.inf
    excess: float = 0.0
    """How far the policy exceeds its limits. It is 0 if all are met."""

    @property
    def rank(self) -> tuple[bool, float, float]:
        """A sort key, for which higher is better."""
        return self.value > -math.inf, -self.excess, self.value

    def __str__(self) -> str:
        return f"return {self.value:.5g}" + ", over a limit" * bool(self.excess)
