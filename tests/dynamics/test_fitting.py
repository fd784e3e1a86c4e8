"""Fitting finds the plant, and not the controller."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import tenon
from tenon.dynamics import fitting
from tests.dynamics.plants import DEAD_TIME, GAIN, PI, READINGS, fit, log_of, saved, table
from tests.support import command

SHARED = Path(__file__).parents[3] / "shared/data/logs"


def figures(model, reading=0):
    return model._fitted.report.responses[0].figures(reading)


@pytest.mark.slow
def test_the_command_fits_a_table_and_keeps_an_existing_file(capsys, monkeypatch):
    monkeypatch.setattr(fitting, "_MOST_UPDATES", 50)
    table().to_csv("plant.csv", index=False, sep=";")
    line = "fit plant.csv --observations Level target inflow --actions pump --out plant.tenon"
    assert command(f"{line} --disturbances TARGET inflow") == 0
    assert "To use the model, pass: --env plant.tenon" in capsys.readouterr().out
    own = figures(tenon.DynamicsModel.load("plant.tenon"))
    assert (own.gain, own.dead_time.usual) == (pytest.approx(GAIN, rel=0.05), DEAD_TIME)
    assert command(line) == 1
    assert "pass --overwrite" in capsys.readouterr().err
    with pytest.raises(tenon.TenonError, match="has no reward"):
        tenon.Agent("plant.tenon", tenon.PPO())


@pytest.mark.slow
def test_an_unmeasured_upset_under_feedback_leaves_the_gain_right():
    """Replaying the logged actions in an open loop would have them predict the upset."""
    model = fit(log_of(table(20_000), ["level", "target"]), ["target"])
    assert figures(model).gain == pytest.approx(GAIN, rel=0.15)


@pytest.mark.slow
def test_columns_in_the_wrong_role_are_warned_of():
    frame = table()
    frame["flow"] = frame["pump"].shift(1) + np.random.default_rng(0).normal(0, 0.02, len(frame))
    with pytest.warns(tenon.TenonWarning) as caught:
        fit(log_of(frame[1:], [*READINGS, "flow"]), ["target", "flow"])
    affected, unpredictable = (str(each.message) for each in caught)
    assert affected.startswith("The actions seem to affect flow")
    assert unpredictable.startswith("inflow can't be predicted")


@pytest.mark.slow
def test_a_reward_that_reads_an_unobserved_column_is_learnt():
    frame = table(8000)
    frame["power"] = (frame["pump"] - 8) ** 2
    model = fit(log_of(frame, reward=lambda row, after: -row["power"]))
    assert "The reward is learnt from its values" in " ".join(str(model).split())
    real, simulated = model._fitted.report.scores[""]
    assert simulated == pytest.approx(real, rel=0.03)


@pytest.mark.slow
def test_new_rows_refit_a_model():
    frame = pd.concat([table().assign(run=0), table(2000, 3, PI(0.8)).assign(run=1)])
    model = tenon.DynamicsModel.fit(log_of(frame, episode="run"), start_from=saved())
    old, new = (x._fitted.plant.rows for x in (saved(), model))
    assert len(new.fold) == 5000
    np.testing.assert_array_equal(new.fold[:3000], old.fold)
    assert figures(model).gain == pytest.approx(GAIN, rel=0.03)
    with pytest.raises(tenon.TenonError, match="already been fitted to all of this log"):
        tenon.DynamicsModel.fit(log_of(table()), start_from=saved())


@pytest.mark.slow
def test_choices_and_terminations_are_modelled():
    model = tenon.DynamicsModel.fit(tenon.Agent("CartPole-v1", tenon.RandomPlayer()).record(400))
    random = tenon.Agent(model, tenon.RandomPlayer()).evaluate(200)
    assert random.mean == pytest.approx(22, rel=0.15)
    agent = tenon.Agent(model, tenon.PPO()).learn(6e4)
    assert agent.evaluate(env="CartPole-v1").mean > 100


@pytest.mark.slow
def test_an_observed_choice_is_predicted():
    frame = table(6000)
    frame["alarm"] = np.where(frame["level"] > 5.3, "on", "off")
    layout = {"numbers": READINGS, "alarm": "alarm"}
    model = fit(log := log_of(frame, layout))
    (simulated,) = model.simulate(log)
    assert (simulated["alarm"] == [x["alarm"] for x in log[0]["observations"]]).mean() > 0.93
    assert tenon.Agent(model, tenon.RandomPlayer()).evaluate(2).doubt


@pytest.mark.slow
@pytest.mark.skipif(not SHARED.exists(), reason="The rig's data is not part of the project.")
def test_the_cascaded_tanks():
    rig = pd.read_csv(SHARED / "cascaded_tanks.csv")
    fitted, tested = (
        tenon.Demonstrations([{"observations": rig[f"y{x}"], "actions": rig[f"u{x}"]}])
        for x in ("Est", "Val")
    )
    errors = (tenon.DynamicsModel.fit(fitted).simulate(tested)[0] - rig["yVal"])[50:]
    assert np.sqrt((errors**2).mean()) <= 0.40
