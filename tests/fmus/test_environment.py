"""`tenon.FMU`, stepped by hand."""

import os
import zipfile
from pathlib import Path

import numpy as np
import pytest
from gymnasium.utils.env_checker import check_env
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose

import tenon
from tenon.envs.fmus.instance import FMUError
from tenon.errors import TenonError, TenonWarning
from tests.fmus.building import tank
from tests.fmus.tanks import LEVEL, level_after, task

KINDS = [(version, kind) for version in (2, 3) for kind in ("CoSimulation", "ModelExchange")]
every_kind = pytest.mark.parametrize("kind", KINDS, ids=str)


@every_kind
@settings(max_examples=8, derandomize=True, deadline=None)
@given(valves=st.lists(st.floats(0, 2.5), min_size=4, max_size=4), area=st.floats(0.5, 3))
def test_it_follows_the_tanks_equation(kind, valves, area):
    env = task(
        tank(*kind),
        episode_steps=4,
        parameters={"tank.area": area, LEVEL: 0.25},
        costs={"rose": lambda row, after: after[LEVEL] - row[LEVEL], "late": "time"},
    )
    (level,), _ = env.reset()
    assert level == 0.25
    for step, valve in enumerate(valves, 1):
        before, level = level, level_after(level, valve, area=area)
        seen, reward, terminated, truncated, info = env.step(np.array([valve]))
        expected = [level, -abs(level - 2) - 0.01 * valve, level - before, step / 2]
        assert_allclose([*seen, reward, info["rose"], info["late"]], expected, atol=1e-4)
        assert (terminated, truncated) == (False, step == 4)
    with pytest.raises(TenonError, match="Call reset"):
        env.step(np.array([0.0]))
    env.close()


@pytest.mark.filterwarnings("ignore:.*(infinity|normalized|render modes)")
def test_it_passes_gymnasiums_checker():
    check_env(task(parameters={LEVEL: (0, 2)}))


@pytest.mark.parametrize("version", [2, 3])
def test_model_exchange_meets_an_event_within_a_step(version):
    env = task(tank(version, "ModelExchange"), actions={"valve": None}, period=2, reward="spills")
    env.reset()
    (level,), spills, *_ = env.step(np.array([4.0]))
    # The level reaches 3 after log(3) seconds, and then begins again from 0.
    assert (level, spills) == (pytest.approx(level_after(0, 4, 2 - np.log(3)), abs=1e-3), 1)


@every_kind
def test_whole_numbers_and_arrays_are_inputs_too(kind):
    actions = {"pump": None, "valve": (0, 1), "mode": (0, 1), "feed[2]": (0, 1)}
    env = task(
        tank(*kind), actions=actions, parameters={"feed[1]": 0.25}, observations=[LEVEL, "pump"]
    )
    assert env.action_space["discrete"].high.tolist() == [1, 1]
    env.reset()
    seen, *_ = env.step({"continuous": [0.5, 0.125], "discrete": [1, 1]})
    assert_allclose(seen, [level_after(1, 2 * 0.5 + 0.25 + 0.125 + 0.5), 1], atol=1e-4)


def test_an_array_stands_for_its_elements():
    env = task(tank(3), observations=["feed"], parameters={"feed": (1, 2)})
    first, second = env.reset(seed=0)[0]
    assert 1 < first != second < 2


def test_the_seed_draws_the_parameters_and_the_warm_up_comes_first():
    drawn = {"tank.area": (1, 2), "valve": 2, "leak": lambda rng: 1.0}
    env = task(observations=[LEVEL, "tank.area", "time"], parameters=drawn, warmup="1.2s")
    (level, area, time), again, other = (env.reset(seed=x)[0] for x in (0, 0, 1))
    assert (level, time) == (pytest.approx(level_after(1, 2, 1.5, area)), 1.5)
    assert again[1] == area != other[1]


CLEAN = "time,feed[1],target,mode\n0,0,1,0\n1,1,1,2\n1,1,2,2\n100,1,2,2\n"
UNTIDY = (
    "Feed plan\n\nTime [ms];note;FEED[1];Target;Mode\n"
    "0;a;0;1,0;0\n500;;;;\n\n1000;b;1;1,0;2\n1000;c;1;2,0;2\n100000;d;1;2,0;2\n"
)
DATED = (
    "stamp,feed[1],target,mode\n2026-01-05 00:01:40,1,2,2\n2026-01-05 00:00:00,0,1,0\n"
    "2026-01-05 00:00:01,1,1,2\n2026-01-05 00:00:01,1,2,2\n"
)
LISTS = {
    "time": [0, 1, 1, 100],
    "feed[1]": [0, 1, 1, 1],
    "target": [1, 1, 2, 2],
    "mode": [0, 2, 2, 2],
}


WITH_UNITS = CLEAN.replace("target,mode\n", "target (m),mode\ns,m3/s,m,-\n")
DATE_AND_TIME = DATED.replace("stamp", "Date,Time").replace("05 ", "05,")
TABLES = [CLEAN, UNTIDY, DATED, DATED.replace("stamp", "time"), DATE_AND_TIME, WITH_UNITS, LISTS]


@pytest.mark.parametrize("table", TABLES, ids=range(len(TABLES)))
def test_inputs_follow_a_table(table):
    if isinstance(table, str):
        Path("plan.csv").write_text(table)
    env = task(
        observations=[LEVEL, "feed[1]", "target", "mode"],
        inputs=table if table is LISTS else "plan.csv",
        parameters={"feed[2]": 0, "pump": False},
        start_time=0,
    )
    seen = [env.reset()[0], *(env.step(np.zeros(1))[0] for _ in range(2))]
    second = level_after(1, 0)
    assert_allclose(seen, [[1, 0, 1, 0], [second, 0.5, 1, 0], [level_after(second, 0.5), 1, 2, 2]])


def test_times_of_day_and_ambiguous_dates_are_not_misread():
    Path("day.csv").write_text("time,target\n00:00,0\n01:00,60\n02:00,120\n")
    Path("days.csv").write_text("time,target\n01/02/2026,0\n02/02/2026,1440\n")
    for table in ({"inputs": "day.csv"}, {"inputs": "days.csv", "reading": {"day_first": True}}):
        env = task(observations=["target"], period=60, start_time="10min", **table)
        assert env.reset()[0] == pytest.approx(10)
    with pytest.raises(TenonError, match=r"reading=\{'day_first'"):
        task(observations=["target"], inputs="days.csv")
    Path("cut.csv").write_text("time,target\n0,10.25\n60,11.25\n120,1")
    with pytest.raises(TenonError, match="may be cut short"):
        task(observations=["target"], inputs="cut.csv")
    with pytest.raises(TenonError, match="takes in m3/s"):
        task(actions={"pump": None}, inputs={"time": [0, 99], "Valve [l/s]": [0, 1]})


def test_episodes_begin_anywhere_in_a_long_table():
    env = task(observations=["time"], inputs={"time": [10, 20], "feed[1]": [0, 1]})
    assert {env.reset(seed=x)[0][0] for x in range(60)} == {10, 10.5, 11, 11.5, 12}


def test_a_misnamed_column_is_pointed_out():
    with pytest.warns(TenonWarning, match=r"'feed\[2\]'.*start values.*'feed2'"):
        task(inputs={"time": [0, 99], "feed[1]": [0, 1], "feed2": [0, 1]})


@every_kind
def test_the_fmu_or_a_function_may_end_an_episode(kind):
    ends = {"parameters": {"full": 1.5}}, {"terminated": lambda row, after: after[LEVEL] > 1.5}
    for env in (task(tank(*kind), **x) for x in ends):
        env.reset()
        assert [env.step(np.array([2.0]))[2] for _ in range(2)] == [False, True]


@every_kind
def test_a_failure_names_the_variables_and_shows_the_log(kind):
    env, other = (task(tank(*kind), parameters={"burst": 1.2}) for _ in range(2))
    env.reset(), other.reset()
    with pytest.raises(FMUError, match=r"(?s)at 0 s, with valve=2.5: .*It logged:\n.*has burst"):
        env.step(np.array([2.5]))
    assert env.reset()[0] == 1
    with pytest.raises(FMUError, match=r"(?s)to take tank.area.*has no area"):
        task(tank(*kind), parameters={"tank.area": 0}).reset()


def test_euler_steps_are_made_short_enough():
    for period in (0.5, 5):
        env = task(tank(euler=True), period=period)
        env.reset()
        assert env.step(np.array([2.5]))[0] == pytest.approx(level_after(1, 2.5, period), abs=0.01)
    (env := task(tank(euler=True), step_size=0.5)).reset()
    assert env.step(np.array([2.5]))[0] == 1.75


@pytest.mark.parametrize("has_a_key_for_each_instance", [True, False])
@pytest.mark.parametrize("closes", [False, pytest.param(True, marks=pytest.mark.slow)])
def test_episodes_outnumber_the_thread_keys_of_a_process(has_a_key_for_each_instance, closes):
    env = task(tank(euler=has_a_key_for_each_instance), step_size=0.5)
    for _ in range(os.sysconf("SC_THREAD_KEYS_MAX") + 1):
        env.reset()
        assert env.step(np.array([1.0]))[0] == 1
        if closes:
            env.close()


def test_a_fixed_step_is_kept_to():
    (env := task(tank(euler=True, fixed_step=0.25))).reset()
    assert env.step(np.array([2.0]))[0] == 2 - 0.75**2
    with pytest.raises(TenonError, match=r"only steps of 0.25 s"):
        task(tank(euler=True, fixed_step=0.25), period=0.6)


def test_a_function_gets_what_it_spells_out_and_nothing_made_up():
    def branching(row, after):
        return [0, 5][after["mode"]] + row["leak"] if after[LEVEL] > 1 else 0

    (env := task(reward=branching, parameters={"mode": 1})).reset()
    assert env.step(np.array([2.0]))[1] == 6
    hidden = "rise"
    (env := task(reward=lambda row, after: row[hidden] if after[LEVEL] > 1 else 0)).reset()
    with pytest.raises(TenonError, match="'rise', which it didn't in a trial"):
        env.step(np.array([2.0]))


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"observations": ["Tank.Level"]}, r"observations names 'Tank.Level'.*mean tank.level"),
        ({"reward": lambda row, after: after["levle"]}, "reward names 'levle'"),
        ({"actions": {LEVEL: (0, 1)}}, "no input"),
        ({"actions": {"valve": (0, 100)}}, "from 0 to 4 m3/s, and it is given 100"),
        ({"actions": {"feed[1]": None}}, "both finite"),
        ({"actions": ["valve"]}, "takes a mapping"),
        ({"parameters": {"rise": 1}}, "which the FMU computes"),
        ({"parameters": {"mode": 0.5}}, "whole numbers"),
        ({"period": 0}, "above 0"),
        ({"model_exchange": True}, "has no model exchange"),
        ({"inputs": {"time": [0, 2], "feed[1]": [0, 1]}}, "from 0 to 2 s"),
        ({"inputs": {"time": [0, 99], "fed": [0, 1]}}, "No column"),
        ({"inputs": {"feed[1]": [0, 1]}}, "lists of one length"),
    ],
)
def test_what_cannot_work_is_refused_at_once(changes, message):
    with pytest.raises(TenonError, match=message):
        task(**changes)


def test_a_file_that_cannot_run_here_says_why():
    Path("text.fmu").write_text("no archive")
    with zipfile.ZipFile(tank()) as ours, zipfile.ZipFile("windows.fmu", "w") as other:
        other.writestr("modelDescription.xml", ours.read("modelDescription.xml"))
        other.writestr("binaries/win32/tank.dll", "")
    reasons = {"text.fmu": "Can't read", "txet.fmu": "mean .*text.fmu", "windows.fmu": "for: win32"}
    for name, message in reasons.items():
        with pytest.raises(TenonError, match=message):
            tenon.Agent(task(name), tenon.PPO())
