"""Where a table is cut into episodes, and what is said of it."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tenon
from tenon import Demonstrations, TenonError, TenonWarning

AIR_HANDLER = Path(__file__).parents[4] / "shared/data/logs/AHU7.csv"


def table(count=10, **columns):
    """A row's observation is its number, and its time that many minutes."""
    rows = np.arange(count)
    time = pd.Timestamp("2025-10-26") + pd.to_timedelta(rows, "min")
    return pd.DataFrame({"t": time, "x": rows, "a": rows / 10 + 0.05, "r": -rows} | columns)


def read(frame, **options):
    columns = {"observations": "x", "actions": "a", "reward": "r", "time": "t"}
    return Demonstrations.from_table(frame, **columns | options)


def rows_of(log):
    return [episode["observations"].tolist() for episode in log]


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("bad", ["", "NaN", "#N/A", "Bad", "Comm Fail", "inf"])
def test_an_unusable_row_cuts_the_episode_and_is_counted(bad, time, capsys):
    frame = table().astype({"a": object})
    frame.loc[4, "a"] = bad
    frame.to_csv("log.csv", index=False)
    log = read("log.csv", time=time)
    assert rows_of(log) == [[0, 1, 2, 3], [5, 6, 7, 8, 9]]
    assert [x["terminated"] for x in log] == [False, False]
    assert log[1]["rewards"].tolist() == [-5, -6, -7, -8]
    assert "by column: 'a' 1." in capsys.readouterr().out


def test_a_row_that_is_bad_throughout_is_a_lost_step_and_an_empty_one_isnt():
    Path("log.csv").write_text("x,a,r\n0,.5,0\n\n1,.6,0\nBad,Bad,Bad\n2,.5,0\n,,\n3,.5,0\n")
    assert rows_of(read("log.csv", time=None)) == [[0, 1], [2, 3]]
    assert rows_of(read(table(5).where(lambda x: x.x != 2), time=None)) == [[0, 1], [3, 4]]


@pytest.mark.parametrize("labels", [["1.1", "1.10"], [2**60 + 1, 2**60 + 2], [9, 10]])
def test_episodes_labels_are_never_rounded(labels):
    (frame := table(4, run=np.repeat(labels, 2))).to_csv("log.csv", index=False)
    assert rows_of(read(frame, episode="run")) == [[0, 1], [2, 3]]
    assert rows_of(read("log.csv", episode="run")) == [[0, 1], [2, 3]]


@pytest.mark.parametrize("unit", [1, 24])
def test_a_time_of_day_may_be_a_number(unit, capsys):
    frame = table(
        4, t=["13.01.2025"] * 2 + ["14.01.2025"] * 2, hour=np.array([22, 23, 0, 1]) / unit
    )
    assert rows_of(read(frame, time=["t", "hour"])) == [[0, 1, 2, 3]]
    assert "that 13.01.2025 is 2025-01-13, and that the time of day" in capsys.readouterr().out


def test_the_summary_says_what_was_kept_dropped_and_assumed(capsys):
    frame = table(12, t=[60.0 * x for x in (0, 1, 2, 2.5, 3, 4, 7, 8, 9, 10, 11, 12)], c=1.5)
    assert rows_of(read(frame[::-1], observations=["x", "c"], time_unit="s"))[0][-1] == [5, 1.5]
    assert capsys.readouterr().out.splitlines() == [
        "Kept 9 steps of 1 min from 12 rows, in 2 episodes: 0 terminated, and 2 truncated.",
        "  Of 12 rows: 11 used, 1 dropped.",
        "  Dropped rows: 1 off the grid (row 8).",
        "  Rewards: -66 in the file, and -47 in the episodes. The difference is -16 in rows that "
        "end an episode, with no known outcome; -3 in rows off the grid.",
        "  Sorted the rows by time.",
        "  Cut at gaps in time: 1, of which the longest is 3 min.",
        "  Constant, so nothing is learnt of them: 'c'.",
        "  The actions suggest the space Box(0.05, 1.15, (), float32). If the real range is wider, "
        "pass bounds={'a': (low, high)}.",
    ]


@pytest.mark.parametrize("jitter", [0, 1])
def test_no_step_crosses_an_hour_that_the_clocks_repeat(jitter, capsys):
    minutes = np.array([0, 1, 2, 3, 4, 3, 4, 5, 6, 7])
    log = read(table(t=60.0 * minutes + jitter * np.arange(10) % 3))
    assert rows_of(log) == [[0, 1, 2], [7, 8, 9]]
    assert "4 at a time that the table has twice" in capsys.readouterr().out


def test_a_longer_period_takes_every_so_many_rows():
    assert rows_of(read(table(31), period="10min")) == [[0, 10, 20, 30]]


@pytest.mark.parametrize("time", ["t", None])
def test_interleaved_units_get_episodes_of_their_own(time):
    frame = table(6, t=[0, 0, 5, 5, 10, 10], unit=["West", "East"] * 3)
    assert rows_of(read(frame, episode="unit", time=time)) == [[1, 3, 5], [0, 2, 4]]


def test_units_that_arent_named_are_an_error_that_points_to_episode():
    with pytest.raises(TenonError, match="name the column that tells them apart as episode"):
        read(table(6, t=[0, 0, 5, 5, 10, 10]))


def test_a_column_that_is_written_on_change_is_held_on_request():
    frame = table(30, mode=["cool", None, "Heat", *[None] * 27])
    columns = {"observations": {"x": "x", "mode": "mode"}}
    with pytest.raises(TenonError, match=r"Nearly all .* 'mode' is blank in 28 .* hold=\{'mode'"):
        read(frame, **columns)
    (episode,) = log = read(frame, **columns, hold={"MODE": "5min"})
    assert [x["mode"] for x in episode["observations"]] == [0, 0, 1, 1, 1, 1, 1, 1]
    assert log.choices == {"mode": ["cool", "Heat"]}
    assert log.spaces.observation_space["mode"] == spaces.Discrete(2)


def test_a_change_that_is_logged_off_the_grid_is_held_too():
    frame = table(
        5, t=[0, 60, 80, 120, 180], x=[0, 1, None, 3, 4], a=["off", None, "on", None, None]
    )
    (episode,) = read(frame, hold={"a": "1h"}, time_unit="s")
    assert (episode["observations"].tolist(), episode["actions"].tolist()) == (
        [0, 1, 3, 4],
        [0, 0, 1],
    )


def test_choices_gives_words_their_order():
    frame = table(4, a=["low", "HIGH", "off", "off"])
    log = read(frame, choices={"a": ["off", "low", "medium", "high"]})
    assert (log[0]["actions"].tolist(), log.spaces.action_space) == ([1, 3, 0], spaces.Discrete(4))


@pytest.mark.parametrize(
    ("actions", "space"),
    [
        ("level", spaces.Discrete(3, start=20)),
        (["level", "fan"], None),
        (["fan", "fan"], spaces.MultiDiscrete([2, 2])),
        (["level", "percent"], spaces.Box(np.float32([20, 0]), np.float32([22, 100]))),
    ],
)
def test_the_actions_suggest_a_space(actions, space):
    frame = table(4, level=[20, 22, 21, 20], percent=[0, 100, 0, 0], fan=[True, False] * 2)
    if space is None:
        with pytest.raises(TenonError, match=r"mixes choices with numbers.*key of its own"):
            read(frame, actions=actions)
    else:
        assert read(frame, actions=actions).spaces.action_space == space


def test_an_observation_with_a_large_offset_keeps_its_digits():
    assert read(table(x=1.7e9 + np.arange(10))).spaces.observation_space.dtype == np.float64


def test_a_terminated_column_ends_the_episode_with_that_rows_step():
    log = read(table(6, done=["no", "no", "YES", "no", "no", "no"]), terminated="done")
    assert rows_of(log) == [[0, 1, 2], [3, 4, 5]]
    assert [(len(x["actions"]), x["terminated"]) for x in log] == [(3, True), (2, False)]
    with pytest.raises(TenonError, match="terminated names 'r', which holds more than 0 and 1"):
        read(table(), terminated="r")


def test_a_flag_may_be_blank_elsewhere_and_may_stand_in_the_terminal_states_row():
    frame = table(6, done=[None, None, 1, None, 1, None], a=[0.5, 0.6, None, 0.5, 0.5, 0.5])
    log = read(frame, terminated="done")
    assert [(x["rewards"].tolist(), x["terminated"]) for x in log] == [
        ([0, -1 - 2], True),
        ([-3, -4], True),
    ]


def test_a_function_compares_choices_with_words_and_hears_of_one_that_never_occurs(capsys):
    frame = table(4, mode=["heat", "Cool", "off", "off"])
    log = read(frame, reward=lambda row, _: np.isin(row["mode"], ["HEAT", "cool"]))
    assert log[0]["rewards"].tolist() == [1, 1, 0]
    with pytest.warns(TenonWarning, match="'heating' in a column that holds only"):
        read(frame, reward=lambda row, _: row["mode"] == "heating")
    assert "gives 0 for every step" in capsys.readouterr().out


def test_a_later_table_must_mean_the_same_by_its_numbers():
    def log(observations=("x", "r"), modes=("heat", "off")):
        return read(table(a=[*modes] * 5), observations=observations)

    first = tenon.Agent(log().spaces, tenon.BC(log()))
    with pytest.raises(TenonError, match=r"choices=\{'a': \['heat', 'off'\]\}"):
        tenon.Agent(log().spaces, tenon.BC(log(modes=("cool", "heat"))), start_from=first)
    with pytest.raises(TenonError, match=r"as the columns \['x', 'r'\].* first order"):
        tenon.Agent(log().spaces, tenon.BC(log(("r", "x"))), start_from=first)


def test_an_agent_with_inferred_spaces_plays_wherever_its_actions_are_allowed():
    def clone(scale):
        log = read(table(a=scale * np.linspace(-1, 1, 10)), observations=["x"] * 3, actions=["a"])
        return tenon.Agent(log.spaces, tenon.BC(log))

    assert len(clone(1.5).evaluate(2, env="Pendulum-v1").returns) == 2
    with pytest.raises(TenonError, match="knows action as Box"):
        clone(2.5).evaluate(2, env="Pendulum-v1")


def test_a_terminal_state_begins_no_step():
    log = read(table(8), terminated=lambda row, after: (after["x"] == 2) | (after["x"] == 3))
    assert rows_of(log) == [[0, 1, 2], [4, 5, 6, 7]]
    assert [x["terminated"] for x in log] == [True, False]


def test_a_function_reads_any_column_and_a_blank_there_cuts_too():
    frame = table(6, price=[1, 2, 3, None, 5, 6], note=None)
    log = read(frame, reward=lambda row, after: after["price"] * (row["t"] >= frame.t[1]))
    assert [x["rewards"].tolist() for x in log] == [[0, 3], [6]]
    late = read(frame[:3], reward=lambda row, _: row["price" if row["x"].max() > 0 else "r"])
    assert late[0]["rewards"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("reward", "message"),
    [
        (lambda row, after: np.log(3.5 - row["x"]), r"log\.csv, line 6: reward returned nan"),
        (lambda row, after: row["x"][:7], r"shape \(7,\), for 9 steps, so log\.csv, line 9 has no"),
        (lambda row, after: row["xx"], "no column 'xx'. The nearest are: 'x'"),
        (lambda row, after: max(row["x"], 0), r"(?s)raised ValueError.*np\.maximum"),
    ],
    ids=["NaN", "too short", "no such column", "not for arrays"],
)
def test_a_faulty_reward_function_names_the_first_row(reward, message):
    table().to_csv("log.csv", index=False)
    with pytest.raises(TenonError, match=message):
        read("log.csv", reward=reward)


def test_actions_a_little_past_their_bounds_are_clipped_and_far_ones_show_both_ranges():
    plant = tenon.Spaces(spaces.Box(0, 9, ()), spaces.Box(0, 1, ()))
    with pytest.warns(TenonWarning, match="^2 of the logged actions' values .* clipped"):
        agent = tenon.Agent(plant, tenon.BC(read(table(4, a=[1.02, -0.01, 0.5, 0.5]))))
    assert agent._run.trainer.offline[0].dataset.action[:, 0].tolist() == [1, -1, 0]
    with pytest.raises(TenonError, match=r"column 'a'.* from 20 to 95, and the space from 0 to 1"):
        tenon.Agent(plant, tenon.BC(read(table(4, a=[20, 95, 50, 50]))))


def test_the_columns_names_reach_messages_through_every_file():
    read(table(), observations=["x", "r"]).save("log.npz")
    log = Demonstrations.load("log.npz")
    tenon.Agent(log.spaces, tenon.BC(log)).save("clone.tenon", policy_only=True)
    agent = tenon.Agent(log.spaces, tenon.PPO(), start_from="clone.tenon")
    with pytest.raises(TenonError, match=r"nan at \[1\] \(the column 'r'\)"):
        agent.act([0, np.nan])


@pytest.mark.skipif(not AIR_HANDLER.exists(), reason="the air handler's log isn't here")
def test_a_real_trend_log():
    columns = {"time": "timestamp", "actions": ["Clg Vlv Cmd (%)", "OA Damper Cmd (%)"]}
    columns |= {"observations": ["OAT (°F)", "SAT (°F)", "SF Sts"], "reward": "Eff SAT Sp (°F)"}
    with pytest.raises(TenonError, match="'SF Sts' is blank"):
        read(AIR_HANDLER, **columns)
    log = read(AIR_HANDLER, **columns, hold={"SF Sts": "30d"})

    frame = pd.read_csv(AIR_HANDLER, parse_dates=["timestamp"], index_col="timestamp")
    used = [*columns["actions"], *columns["observations"][:2], columns["reward"]]
    times = frame.dropna(subset=used).index
    assert log.steps == times.isin(times + pd.Timedelta("15min")).sum()
