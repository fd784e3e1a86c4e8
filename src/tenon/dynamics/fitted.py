"""Everything that a model's file holds, and the order in which it is fitted."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from tenon.dynamics import findings, logged_controller
from tenon.dynamics.columns import Columns
from tenon.dynamics.faults import without_faults
from tenon.dynamics.feedback import Feedback
from tenon.dynamics.fitting import fit_to
from tenon.dynamics.measures import Errors, responses_of
from tenon.dynamics.objective import Objective
from tenon.dynamics.outcomes import Learnt
from tenon.dynamics.plant import Plant
from tenon.dynamics.report import Report
from tenon.dynamics.rows import LEAST_STEPS, Rows
from tenon.dynamics.simulator import Simulator, starts_in
from tenon.dynamics.structure import Structure
from tenon.dynamics.support import Support
from tenon.errors import TenonError
from tenon.runtime.precision import in_32_bits
from tenon.runtime.programs import make_room_for_programs

_EPISODES_TO_SCORE = 100


class Fitted(NamedTuple):
    plant: Plant
    support: Support
    learnt: dict[str, Learnt]
    """The reward and the termination, if they have no functions."""
    needs: list[str]
    """The names of the functions that must be given."""
    episode_steps: int
    feedback: Feedback
    report: Report

    def simulator(self, objective: Objective, judges: bool) -> Simulator:
        return Simulator(self.plant, self.support, objective, self.episode_steps, judges)


@in_32_bits
def fit(
    rows: Rows,
    columns: Columns,
    disturbances: list[int],
    functions: Mapping[str, Any],
    costs: Mapping[str, Any],
    episode_steps: int | None,
    seed: int,
    earlier: Fitted | None,
) -> Fitted:
    make_room_for_programs()
    rng = np.random.default_rng(seed)
    replayed = earlier.plant.structure.disturbances if earlier else disturbances
    rows, faults = without_faults(rows, columns, replayed)
    if earlier is None:
        _require_enough(rows)
        steps = episode_steps or rows.usual_episode_steps()
        rows = rows.folded(steps, rng)
        steps = (
            steps
            if episode_steps or rows.terminates.any()
            else min(steps, rows.most_episode_steps())
        )
        structure = Structure.of(rows, columns, disturbances)
    else:
        steps, structure = episode_steps or earlier.episode_steps, earlier.plant.structure
        rows = _with_the_earlier(rows, earlier.plant, disturbances, steps, rng)
    # This raises now, and not after the training, if the log has no room for such episodes.
    starts_in(rows, structure, steps)
    notes, tangled = findings.about_actions(rows, columns, structure)

    start = earlier and earlier.plant.predictor.ensemble
    predictor, linear, feedback = fit_to(rows, columns, structure, rng, start)
    plant = Plant(columns, rows, structure, predictor)
    support = Support.of(plant)
    targets = {"reward": rows.reward, "terminated": rows.terminates}
    are_logged = {"reward": not np.isnan(rows.reward).all(), "terminated": rows.terminates.any()}
    learnt = {
        name: Learnt.fit(rows, columns, structure.predicted, targets[name], rng)
        for name in targets
        if are_logged[name] and name not in functions
    }

    objective = Objective.of(plant, support, functions, costs, learnt)
    scores = {}
    if objective.reward is not None:
        scores = _scores(Simulator(plant, support, objective, steps, judges=True), feedback, rng)
    errors = Errors.of(plant, linear)
    report = Report(
        errors,
        responses_of(plant, [x for x in columns.actions if x not in tangled], steps),
        [*notes, *findings.about_disturbances(plant)],
        [*faults, *findings.about_roles(plant, errors), *findings.about_scores(scores)],
        scores,
    )
    return Fitted(plant, support, learnt, [*functions, *costs], steps, feedback, report)


def _scores(
    judge: Simulator, feedback: Feedback, rng: np.random.Generator
) -> dict[str, list[float]]:
    """Returns each of the logged controller's mean totals: the real one, and then the model's."""
    keys = rng.integers(2**32, size=(_EPISODES_TO_SCORE, 2), dtype=np.uint32)
    simulated, real, _ = logged_controller.played(judge, feedback, keys)
    return {key: [own.mean().item(), simulated[key].mean().item()] for key, own in real.items()}


def _require_enough(rows: Rows) -> None:
    if (steps := int(rows.is_followed.sum())) < LEAST_STEPS:
        raise TenonError(
            f"The log has {steps} steps with a next observation, and a model needs {LEAST_STEPS}. "
            "Log for longer."
        )


def _with_the_earlier(
    rows: Rows, earlier: Plant, disturbances: list[int], steps: int, rng: np.random.Generator
) -> Rows:
    """Returns the earlier rows, which keep their folds, and then the new ones."""
    columns, structure = earlier.columns, earlier.structure
    if disturbances and disturbances != structure.disturbances:
        raise TenonError(
            f"start_from has the disturbances: {columns.listed(structure.disturbances) or 'none'}. "
            "Leave disturbances out, or fit a new model."
        )
    rows = rows.without_those_of(earlier.rows, columns.observed)
    if not rows.is_followed.any():
        raise TenonError("start_from has already been fitted to all of this log. Pass newer rows.")
    for identity in (x for x in structure.identities if not x.holds_in(rows)):
        raise TenonError(
            f"In start_from's log, {columns.names[identity.column]} was constant or followed "
            "exactly from other columns, and in this one it doesn't. Fit a new model to both logs."
        )
    return earlier.rows.followed_by(rows.folded(steps, rng))
