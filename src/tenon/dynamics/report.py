"""The report on a model: what it is made of, how well it predicts, and what the log can't show."""

import textwrap
from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple, Self

import numpy as np

from tenon.dynamics.logged_controller import RETURN
from tenon.dynamics.measures import Errors, Figures, Response
from tenon.dynamics.outcomes import Learnt
from tenon.dynamics.plant import Plant
from tenon.errors import aligned, one_line


class Report(NamedTuple):
    errors: Errors
    responses: list[Response]
    notes: list[str]
    """What the log can't show."""
    warnings: list[str]
    scores: dict[str, list[float]]
    """For each total, the logged controller's real mean and then the model's."""

    def text(self, plant: Plant, learnt: Mapping[str, Learnt], episode_steps: int) -> str:
        names = [plant.columns.names[x] for x in plant.structure.predicted]
        sections = [
            _paragraph(" ".join(_summary(plant, learnt, episode_steps))),
            self._errors(plant, names),
            self._responses(names),
            self._scores(),
            _listed("What the log can't show", [*self.notes, *self._unclear(names), *_ALWAYS]),
            _listed("Warnings", self.warnings),
        ]
        return "\n\n".join(filter(None, sections))

    def snapshot(self) -> list[Any]:
        return [tuple(self.errors), list(map(tuple, self.responses)), *self[2:]]

    @classmethod
    def restore(cls, saved: list[Any]) -> Self:
        return cls(Errors(*saved[0]), [Response(*x) for x in saved[1]], *saved[2:])

    def _errors(self, plant: Plant, names: list[str]) -> str:
        horizons, outputs = self.errors.horizons, plant.structure.outputs
        rows = [["reading", "predicted by", *(f"{x} step{'s' * (x > 1)}" for x in horizons)]]
        for reading, (name, column) in enumerate(
            zip(names, plant.structure.predicted, strict=True)
        ):
            form = "{:.1%} wrong" if column in outputs.column[outputs.is_option] else "{:.3g}"
            for by, errors in zip(
                ("the model", "a linear model", "no change"), self.errors, strict=True
            ):
                figures = (form.format(errors[x - 1, reading]) for x in horizons)
                rows.append([name * (by == "the model"), by, *figures])
        return _table("Root mean square error on held-out stretches", rows)

    def _responses(self, names: list[str]) -> str:
        rows = [["action", "reading", "gain", "spread", "dead time", "63% after", ""]]
        for response in self.responses:
            clear = [(x, own) for n, x in enumerate(names) if (own := response.figures(n)).is_clear]
            rows += [
                [response.label * (not n), name, *_cells(own, response.curves.shape[1])]
                for n, (name, own) in enumerate(clear)
            ]
        title = "Response to a step of one unit, with the members' spread. Times are in steps"
        return _table(title, rows) if len(rows) > 1 else ""

    def _unclear(self, names: list[str]) -> Iterator[str]:
        for response in self.responses:
            if unclear := [x for n, x in enumerate(names) if not response.figures(n).is_clear]:
                where = "any reading" if unclear == names else ", ".join(unclear)
                yield f"The members don't agree on an effect of {response.label} on {where}."

    def _scores(self) -> str:
        rows = [[key or "return", *(f"{x:.5g}" for x in own)] for key, own in self.scores.items()]
        title = "The logged controller, in an average episode of the stretches for evaluation"
        return (
            _table(title, [["", "really", "in the model"], *rows]) if RETURN in self.scores else ""
        )


_ALWAYS = (
    "Nothing is known of readings and actions beyond their logged ranges.",
    "If the controller acted on anything that isn't logged, the actions get the credit for it.",
)


def _summary(plant: Plant, learnt: Mapping[str, Learnt], episode_steps: int) -> Iterator[str]:
    structure, columns, rows = plant.structure, plant.columns, plant.rows
    yield (
        f"A model fitted to {len(rows.steps):,} steps. It predicts "
        f"{columns.listed(structure.predicted)} from the last {structure.history} rows."
    )
    if structure.disturbances:
        yield f"It replays {columns.listed(structure.disturbances)} from the log."
    if structure.identities:
        derived = columns.listed(x.column for x in structure.identities)
        yield f"It computes {derived} exactly, from other columns."
    for reading, setpoint in structure.setpoints:
        yield f"{columns.names[reading]} tracks {columns.names[setpoint]}."
    if reward := learnt.get("reward"):
        yield (
            f"The reward is learnt from its values, with a held-out error of {reward.error:.3g} "
            f"beside a spread of {np.nanstd(rows.reward):.3g}."
        )
    if "terminated" in learnt:
        yield "Termination is learnt from the log's episodes."
    yield f"An episode in it has up to {episode_steps:,} steps."


def _cells(own: Figures, steps: int) -> list[str]:
    remark = "" if own.has_settled else f"still moving after {steps}"
    remark = "no clear lasting effect" if abs(own.gain) < 2 * own.spread else remark
    return [f"{own.gain:+.3g}", f"{own.spread:.2g}", str(own.dead_time), str(own.rise_time), remark]


def _paragraph(text: str, first: str = "", later: str = "") -> str:
    return textwrap.fill(one_line(text), 100, initial_indent=first, subsequent_indent=later)


def _table(title: str, rows: list[list[str]]) -> str:
    return f"{title}\n{textwrap.indent(aligned(rows), '  ')}"


def _listed(title: str, items: list[str]) -> str:
    return "\n".join([title, *(_paragraph(x, "  - ", "    ") for x in items)]) if items else ""
