"""What a model makes of a log before any training, and which logs it refuses."""

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import tenon
from tenon.dynamics import findings
from tenon.dynamics.faults import without_faults
from tenon.dynamics.feedback import Feedback
from tenon.dynamics.measures import Response
from tenon.dynamics.needs import PolicyNeeds
from tenon.dynamics.plant import Plant
from tenon.dynamics.rows import FOLDS, JUDGING_FOLD, Rows
from tenon.dynamics.simulator import starts_in
from tenon.dynamics.spaces import columns_of
from tests.dynamics.plants import DEAD_TIME, READINGS, fit, log_of, table, unfitted


def test_a_setpoint_is_kept_from_the_plant_and_a_real_disturbance_is_not():
    _, columns, structure = unfitted(log_of(table()))
    assert columns.listed(structure.coding.column) == "level, inflow, pump"
    assert structure.setpoints == [[0, 1]]
    assert structure.history > DEAD_TIME


def test_a_setpoint_in_other_units_is_kept_from_the_plant_too():
    frame = table()
    _, columns, structure = unfitted(log_of(frame.assign(target=100 * frame["target"])))
    assert columns.listed(structure.unfelt) == "target"
    assert structure.setpoints == []


def test_derived_columns_are_computed_and_bring_no_setpoint_in():
    frame = table()
    frame = frame.assign(error=frame["level"] - frame["target"], valve=frame["pump"].shift(1))[1:]
    rows, columns, structure = unfitted(log_of(frame, [*READINGS, "error", "valve"]))
    assert {columns.names[x.column] for x in structure.identities} == {"error", "valve"}
    assert columns.listed(structure.coding.column) == "level, inflow, pump"
    assert all(x.holds_in(rows) for x in structure.identities)


def test_a_position_that_adds_up_moves_stays_an_input():
    frame = table()
    frame = frame.assign(valve=frame["pump"].shift(1), move=frame["pump"].diff())[1:]
    log = log_of(frame, [*READINGS, "valve"], ["move"], bounds={"move": (-2, 2)})
    _, columns, structure = unfitted(log)
    assert columns.listed(structure.moves) == "move"
    assert columns.listed(structure.coding.column) == "level, valve, inflow, move"


def test_the_controllers_response_is_found():
    rows, columns, structure = unfitted(log_of(table()))
    level, _, pump = structure.coding.spread
    weights = Feedback.of(rows, columns, structure).weights
    assert weights[0, -1] * pump / level == pytest.approx(-0.3 * 1.25, rel=1e-3)
    assert not weights[:, 0].any()


def test_an_open_loop_has_no_feedback():
    steps = iter(np.repeat(np.random.default_rng(0).uniform(6, 10, 300), 10))
    log = log_of(table(controller=lambda _: [next(steps)]))
    assert not Feedback.of(*unfitted(log)).weights.any()


@pytest.mark.parametrize(
    "controller",
    [None, lambda seen: [8 + 2 * (5 - seen[0])], lambda seen: [6.5 if seen[0] > 5 else 9.5]],
    ids=["PI", "P", "on and off"],
)
def test_a_fixed_rule_with_no_setpoint_change_is_refused(controller):
    with pytest.raises(tenon.TenonError, match=r"can't show the effect of pump.*fixed function"):
        fit(log_of(table(controller=controller, moves_target=False)))


def test_an_unnamed_setpoint_is_refused_with_the_remedy():
    with pytest.raises(tenon.TenonError, match="If a setpoint did change, name it in disturbances"):
        fit(log_of(table()), ["inflow"])


def test_actions_that_moved_together_or_never_are_named():
    frame = table()
    frame = frame.assign(bypass=20.5 - frame["pump"], spare=1.5)
    notes, tangled = findings.about_actions(
        *unfitted(log_of(frame, actions=["pump", "bypass", "spare"], bounds={"spare": (0, 3)}))
    )
    assert "spare never moved, so its effect is unknown." in notes
    assert "pump, bypass hardly ever moved apart, so the effect of each is unknown." in notes
    assert tangled == [3, 4]


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"disturbances": ["traget"]}, "Did you mean target"),
        ({"disturbances": ["pump"]}, "names the action pump"),
        ({"disturbances": READINGS}, "nothing to predict"),
        ({"episode_steps": 2000}, "more than the log can give"),
        ({"costs": [len]}, "costs maps names to functions"),
        ({"costs": {"unsupported": len}}, "has its own unsupported"),
        ({"costs": {"x": lambda row, after: row["pressure"]}}, "reads 'pressure', which is no"),
        ({"reward": lambda row, after: max(row["level"], 0)}, "Use NumPy's functions"),
        ({"reward": lambda row, after: row["level"] - row["level"].max()}, "one step at a time"),
        ({"start_from": "old.tenon"}, "takes a DynamicsModel"),
    ],
)
def test_bad_arguments_are_refused_before_any_training(options, message):
    with pytest.raises(tenon.TenonError, match=message):
        fit(log_of(table()), **options)


def test_a_short_log_and_no_log_are_refused():
    with pytest.raises(tenon.TenonError, match=r"has 99 steps.*needs 200"):
        fit(log_of(table(100)))
    with pytest.raises(tenon.TenonError, match=r"must be tenon.Demonstrations"):
        fit("plant.csv")


def test_the_rows_of_an_earlier_log_are_not_added_twice():
    frame = table()
    old, grown = (Rows.of(log := log_of(x), columns_of(log)) for x in (frame[:2000], frame))
    np.testing.assert_array_equal(grown.without_those_of(old, 3).values, grown.values[2000:])


def test_the_pieces_between_gaps_give_many_starts():
    pieces = np.repeat(np.arange(12), np.arange(200, 320, 10))
    rows, _, structure = unfitted(log_of(table(len(pieces)).assign(piece=pieces), episode="piece"))
    assert starts_in(rows, structure, rows.usual_episode_steps()).mean() > 0.3


def test_a_sensors_dropouts_and_freezes_are_left_out():
    frame = table()
    assert without_faults(*unfitted(log_of(frame))[:2], [1, 2])[1] == []
    frame.loc[100:120, "level"] = frame.loc[300:315, "level"] = 5.0
    assert without_faults(*unfitted(log_of(frame))[:2], [1, 2])[1] == []
    frame.loc[500:509, "level"] = frame.loc[2000:2003, "level"] = 0
    frame.loc[900:930, "level"] = frame["level"][900]
    rows, (dropout, freeze) = without_faults(*unfitted(log_of(frame))[:2], [1, 2])
    assert dropout.startswith("level read 0, far from its other values, in 14 rows")
    assert freeze.startswith("level froze while the actions moved, in 30 rows")
    assert (len(rows.first), len(set(rows.first.tolist()))) == (3000 - 44, 4)


def test_a_policy_with_a_choice_beside_its_valve_still_gets_the_setpoint():
    frame = table().assign(mode=["eco", "full", "eco"] * 1000)
    layout = {"pump": "pump", "mode": "mode"}
    log = tenon.Demonstrations.from_table(frame, observations=READINGS, actions=layout, quiet=True)
    rows, columns, structure = unfitted(log)
    needs = PolicyNeeds.of(
        Plant(columns, rows, structure, None), lambda x: -abs(x.after[:, 0] - x.row[:, 1])
    )
    assert needs.setpoints == {"level": "target"}
    assert needs.max_change == pytest.approx(frame["pump"].diff().abs().max(), rel=1e-4)


def test_early_noise_does_not_hide_a_dead_time():
    curve = np.r_[0.06, 0.05, 0.04, 0.05, 1 - 0.8 ** np.arange(1, 40)]
    assert Response("pump", np.tile(curve, (10, 1))[..., None]).figures(0).dead_time == (4, 4, 4)


@settings(max_examples=40, deadline=None, derandomize=True)
@given(st.lists(st.integers(3, 900), min_size=1, max_size=25), st.integers(0, 9))
def test_no_episode_of_training_shares_a_row_with_one_of_evaluation(lengths, seed):
    rng = np.random.default_rng(seed)
    episodes = [
        {"observations": rng.random((n, 2)), "actions": rng.random((n, 1))} for n in [*lengths, 250]
    ]
    log = tenon.Demonstrations(episodes)
    rows = Rows.of(log, columns_of(log))
    rows = rows.folded(steps := rows.usual_episode_steps(), rng)
    steps = min(steps, rows.most_episode_steps())
    assert set(rows.fold.tolist()) == set(range(FOLDS))
    structure = type("Structure", (), {"disturbances": [0], "history": 4})
    starts = np.flatnonzero(starts_in(rows, structure, steps))
    is_judged = rows.fold[rows.window(starts, np.arange(steps + 1))] == JUDGING_FOLD
    assert (is_judged == is_judged[:, :1]).all()
    assert set(is_judged[:, 0].tolist()) == {True, False}
    assert (starts + steps <= rows.last[starts]).all()
