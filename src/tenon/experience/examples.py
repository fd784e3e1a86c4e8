"""Actions with what they were chosen on, in the form that learners take."""

from typing import Any, NamedTuple, Self

import numpy as np

from tenon.experience.trajectory import Array, View


class Examples(NamedTuple):
    view: View
    action: Array

    @property
    def size(self) -> int:
        return len(self.action)

    def rows(self, chosen: np.ndarray | slice) -> Self:
        return type(self)(self.view.rows(chosen), self.action[chosen])

    def draw(self, shape: tuple[int, ...], rng: np.random.Generator) -> Self:
        return self.rows(rng.integers(self.size, size=shape))

    def snapshot(self) -> dict[str, Any]:
        return {"observation": self.view.observation, "mask": self.view.mask, "action": self.action}

    @classmethod
    def restore(cls, snapshot: dict[str, Any]) -> Self:
        return cls(View(snapshot["observation"], snapshot["mask"]), snapshot["action"])
