"""Noticing that a run has gone bad, and saying so once."""

from dataclasses import dataclass, field

from tenon.errors import TenonError, warn

_MOST_FAILED_UPDATES = 5


@dataclass
class Health:
    streaks: dict[str, int] = field(default_factory=dict)
    warned: list[str] = field(default_factory=list)

    def watch(self, symptom: str, present: bool, message: str, patience: int = 1) -> None:
        """Warns the first time that a symptom is present in `patience` updates running."""
        self.streaks[symptom] = self.streaks.get(symptom, 0) + 1 if present else 0
        if self.streaks[symptom] >= patience and symptom not in self.warned:
            self.warned.append(symptom)
            warn(message)

    def accepts(self, finite: bool) -> bool:
        """Whether to keep an update. Ends the run if it keeps failing."""
        remedy = "Lower learning_rate, and leave normalization and max_grad_norm on."
        self.watch("non-finite", not finite, f"An update gave NaN or inf and was dropped. {remedy}")
        if self.streaks["non-finite"] >= _MOST_FAILED_UPDATES:
            raise TenonError(
                f"{self.streaks['non-finite']} updates running gave NaN or inf. The agent keeps "
                f"its weights from before them. {remedy}"
            )
        return finite
