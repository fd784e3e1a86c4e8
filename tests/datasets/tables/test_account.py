"""Every line, reward and termination of a log is used or accounted for."""

from collections import Counter
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

import tenon
from tenon import Demonstrations, TenonError, TenonWarning
from tenon.datasets.tables import episodes, timeline
from tenon.datasets.tables.account import Account
from tests.datasets.tables.test_table_episodes import read, rows_of, table


def saved(text):
    Path("log.csv").write_text(text, "utf-8", newline="")
    return "log.csv"


def lines(count=8, note="ok"):
    return ["x,a,r,note", *(f"{x},{x}.5,{-x},{note}" for x in range(count))]


def read_lines(lines, **options):
    return read(saved("\n".join(lines) + "\n"), **{"time": None} | options)


def rewards_of(log):
    return [episode["rewards"].tolist() for episode in log]


def trips(blank=(), count=60):
    """Each run pays 1 in each of its four rows, and -100 in the fifth, which is its trip's."""
    is_trip = np.arange(5 * count) % 5 == 4
    frame = table(5 * count, r=np.where(is_trip, -100, 1), trip=is_trip)
    return frame.assign(**{name: frame[name].mask(is_trip) for name in blank})


@pytest.mark.parametrize("time", ["t", None])
@pytest.mark.parametrize("blank", [["a"], ["x"], ["a", "x"]])
@pytest.mark.parametrize(
    "options",
    [
        {"terminated": "trip"},
        {"terminated": lambda row, after: row["trip"]},
        {"terminated": lambda row, after: after["trip"]},
        {"terminated": "trip", "reward": lambda row, after: row["r"]},
        {"terminated": "trip", "reward": lambda row, after: 1 - 100 * after["trip"]},
    ],
    ids=["columns", "row's flag", "after's flag", "row's reward", "after's reward"],
)
def test_a_trips_penalty_goes_to_the_step_that_reached_it(options, blank, time, capsys):
    log = read(trips(blank), **options, time=time)
    assert rewards_of(log) == [[1, 1, 1, -99]] * 60
    assert all(episode["terminated"] for episode in log)
    assert rows_of(log)[1] == [5, 6, 7, 8, 9][: 4 if "x" in blank else 5]
    said = capsys.readouterr().out
    assert "Terminations: 60 in the file, and 60 in the episodes.\n" in said
    if "reward" not in options:
        assert "Rewards: -5,760 in the file, and -5,760 in the episodes.\n" in said


def test_a_penalty_that_is_read_from_after_is_paid_once():
    log = read(trips(), terminated="trip", reward=lambda row, after: 1 - 100 * after["trip"])
    assert rewards_of(log) == [[1, 1, 1, -99]] * 60


def test_a_trip_may_drive_a_reading_past_its_bounds_but_a_loggers_code_is_no_trip():
    frame = table(9, x=[1, 2, 9999, 4, 5, 150, 7, 8, 9])
    log = read(frame, terminated=lambda row, after: after["x"] > 120, bounds={"x": (0, 100)})
    assert rows_of(log) == [[1, 2], [4, 5, 150], [7, 8, 9]]
    assert [episode["terminated"] for episode in log] == [False, True, False]


def test_a_code_that_only_the_reward_reads_is_dropped_unless_it_is_a_trips_penalty():
    frame = table(8, pay=[1, 2, -9999, 1, 2, -999, 1, 2], trip=np.arange(8) == 5)
    log = read(frame, terminated="trip", reward=lambda row, after: row["pay"])
    assert rewards_of(log) == [[1], [1, 2, -999], [1]]


def test_one_word_among_blanks_marks_its_rows_and_a_flag_that_stays_on_is_told(capsys):
    log = read(table(9, alarm=[None, None, "TRIP", "TRIP", *[None] * 5]), terminated="alarm")
    assert [episode["terminated"] for episode in log] == [True, True, False]
    assert "If the flag stays on" in capsys.readouterr().out


def test_hold_ends_where_a_sensor_fails():
    frame = table(8, x=[1, None, "Bad", None, None, 6, "NaN", None])
    assert rows_of(read(frame, hold="1h")) == [[1, 1], [6, 6, 6]]


def test_exports_that_overlap_give_no_step_twice():
    assert rows_of(read([table()[:6], table()[3:]])) == [[0, 1, 2, 3, 4, 5], [6, 7, 8, 9]]


def test_a_period_must_be_about_a_whole_number_of_rows(capsys):
    with pytest.raises(TenonError, match=r"60 seconds apart, so no step can last 150"):
        read(table(40), period=150)
    assert rows_of(read(table(20), period=500)) == [[0, 8, 16]]
    assert "steps of 8 min" in capsys.readouterr().out


def test_a_function_that_would_never_see_the_trip_is_told():
    with pytest.warns(TenonWarning, match=r"reads row\['trip'\].* 60 terminal rows.* from after"):
        read(trips(["a"]), terminated="trip", reward=lambda row, after: after["x"] - row["trip"])


def test_a_trip_that_no_step_reaches_is_counted(capsys):
    read(trips(["a"], 3).drop(index=8), terminated="trip")
    said = capsys.readouterr().out
    assert (
        "Rewards: -289 in the file, and -190 in the episodes. The difference is 1 in rows that end "
        "an episode, with no known outcome; -100 in rows with a blank or unreadable cell."
    ) in said
    assert "Terminations: 3 in the file, and 2 in the episodes. The difference is 1 in" in said


@pytest.mark.parametrize("action", [0.5, None])
@pytest.mark.parametrize("seconds", [0, 5, 25, 45])
def test_a_terminal_step_may_be_short(seconds, action):
    frame = table(
        8,
        t=[0, 60, 120, 120 + seconds, 180, 240, 300, 360],
        a=[0.1, 0.2, 0.3, action, 0.1, 0.2, 0.3, 0.4],
        r=[1, 1, 1, -100, 1, 1, 1, 1],
        trip=[0, 0, 0, 1, 0, 0, 0, 0],
    )
    log = read(frame, terminated="trip")
    assert rows_of(log) == [[0, 1, 2, 3], [4, 5, 6, 7]]
    assert rewards_of(log) == [[1, 1, -99], [1, 1, 1]]
    assert [episode["terminated"] for episode in log] == [True, False]


@pytest.mark.parametrize("terminated", ["trip", lambda row, after: after["x"] == 7])
def test_a_longer_period_sums_rewards_averages_actions_and_finds_ends(terminated, capsys):
    frame = table(15, a=np.arange(15) ** 2 / 2, r=2 ** np.arange(15), trip=np.arange(15) == 7)
    frame["fan"] = ["on", "off", "off"] * 5
    actions = {"level": "a", "fan": "fan"}
    first, second = read(frame, period="3min", terminated=terminated, actions=actions)
    assert (first["observations"].tolist(), first["terminated"]) == ([0, 3, 6, 7], True)
    assert first["rewards"].tolist() == [1 + 2 + 4, 8 + 16 + 32, 64 + 128]
    assert [x["level"] for x in first["actions"]] == pytest.approx([5 / 6, 50 / 6, 18])
    assert [x["fan"] for x in first["actions"]] == [1, 1, 1]
    assert second["rewards"].tolist() == [256 + 512 + 1024, 2048 + 4096 + 8192]
    said = capsys.readouterr().out
    assert "'a' changed within 4 of the steps. Its mean is taken." in said
    assert "'fan' changed within 4 of the steps. It is a choice" in said


def test_only_the_action_is_a_steps_mean_and_not_what_is_observed_of_it():
    options = {"observations": "a", "reward": lambda row, after: after["a"] - row["a"]}
    (episode,) = read(table(7, a=1.5 * np.arange(7)), period="3min", **options)
    assert episode["observations"].tolist() == [0, 4.5, 9]
    assert (episode["actions"].tolist(), episode["rewards"].tolist()) == ([1.5, 6], [4.5, 4.5])


def test_a_function_compares_two_columns_by_their_words():
    frame = table(4, m=["cool", "heat", "heat", "off"], w=["auto", "cool", "heat", "off"])
    assert rewards_of(read(frame, reward=lambda row, _: row["m"] == row["w"])) == [[0, 0, 1]]
    assert rewards_of(read(frame, reward=lambda row, _: row["m"].copy() == "heat")) == [[0, 1, 1]]


@pytest.mark.parametrize(
    "levels", [[0.0, 0.5, 1.0], ["01", "02", "03"], [1000001, 1000002, 1000003]]
)
def test_choices_may_be_numbers(levels):
    (episode,) = read(table(4, a=[*levels[::-1], levels[0]]), choices={"a": levels})
    assert episode["actions"].tolist() == [2, 1, 0]


def test_a_long_step_needs_all_its_rewards_but_not_all_its_readings(capsys):
    frame = table(41, r=1.0)
    frame.loc[5, "x"] = frame.loc[25, "r"] = np.nan
    log = read(frame, period="10min")
    assert (rows_of(log), rewards_of(log)) == ([[0, 10, 20], [30, 40]], [[10, 10], [10]])
    assert "8 that make no whole step" in capsys.readouterr().out


def valve(count=5000):
    return table(count, a=np.linspace(20, 83, count), r=1.0)


@pytest.mark.parametrize("wild", [-9999, 32767, 3.4e38, 12_345])
def test_a_wild_action_is_dropped_and_named(wild, capsys):
    frame = valve()
    frame.loc[2500, "a"] = wild
    frame.to_csv("log.csv", index=False)
    log = read("log.csv")
    assert (log.steps, log.spaces.action_space) == (4997, spaces.Box(20, 83, ()))
    assert (
        f"'a' is {wild:g} in line 2,502. The others run from 20 to 83." in capsys.readouterr().out
    )


def test_a_failed_sensors_code_is_dropped_however_often_it_comes():
    frame = table(100, x=np.where(np.arange(100) % 50 < 20, -999, 1013 + np.arange(100) / 10))
    assert read(frame).steps == 58


@pytest.mark.parametrize("rest", [0, 40])
def test_a_rare_large_action_that_may_be_real_is_kept(rest):
    frame = valve().assign(a=rest + (rest > 0) * np.sin(np.arange(5000)))
    frame.loc[2500, "a"] = 100
    assert read(frame).steps == 4999


def test_bounds_give_the_space_and_say_what_is_wild(capsys):
    frame = valve(100)
    frame.loc[10, "a"], frame.loc[20, "a"], frame.loc[30, "x"] = 999, 1200, -5
    log = read(frame, bounds={"A": (0, 1000), "x": (0, np.inf)})
    assert (log.steps, log.spaces.action_space) == (95, spaces.Box(0, 1000, ()))
    assert "'a' is 1200 in row 20. Its bounds are 0 and 1000." in capsys.readouterr().out
    assert read(table(a=[1, 2] * 5), bounds={"a": (0, 3)}).spaces.action_space == spaces.Discrete(4)
    with pytest.raises(TenonError, match=r"Nearly all .* Its bounds are 0 and 1. Check its unit"):
        read(valve(100), bounds={"a": (0, 1)})


def test_an_override_beyond_the_log_names_a_remedy_that_works():
    def agent_for(log, **more):
        return tenon.Agent(log.spaces, tenon.SAC(data=log, hidden=[8]), **more)

    narrow = agent_for(read(valve(50)))
    narrow.explore(1.0)
    with pytest.raises(TenonError, match=r"100.0 .* bounds=\{column.* start_from"):
        narrow.observe(2.0, 0.0, False, False, action=100)
    narrow.observe(2.0, 0.0, False, False, action=83)

    wide = agent_for(read(valve(50), bounds={"a": (0, 100)}), start_from=narrow)
    assert wide.act(1.0) == pytest.approx(narrow.act(1.0), abs=0.01)
    wide.explore(1.0)
    wide.observe(2.0, 0.0, False, False, action=100)


@pytest.mark.parametrize("header", ["note,r,a,x", "x,a,r,note,extra", "R,X,A", "\ufeffx,a,r"])
def test_a_second_export_is_read_by_its_own_header(header, capsys):
    cells = [{"x": x, "a": x + 0.5, "r": -x} for x in range(4, 8)]
    second = [
        ",".join(str(row.get(x, "-")) for x in header.lower().strip("\ufeff").split(","))
        for row in cells
    ]
    content = [*lines(4), header, *second]
    log = read_lines(content)
    assert (rows_of(log), rewards_of(log)[1]) == ([[0, 1, 2, 3], [4, 5, 6, 7]], [-4, -5, -6])
    assert "1 with a header (line 6)" in capsys.readouterr().out
    if header.count(",") == 3:
        assert rewards_of(read(pd.read_csv("log.csv"), time=None)) == rewards_of(log)


def test_a_second_export_that_lacks_a_column_is_refused_with_its_line():
    with pytest.raises(TenonError, match=r"line 6 is a new header. There is no column 'r'"):
        read_lines([*lines(4), "a,x,pay,note", "1,2,3,ok"])


@pytest.mark.parametrize("note", ["ok", "7", ""])
def test_a_row_that_lacks_a_cell_is_dropped(note, capsys):
    content = lines(note=note)
    content[4] = f"3,-3,{note}"
    assert rows_of(read_lines(content)) == [[0, 1, 2], [4, 5, 6, 7]]
    said = capsys.readouterr().out
    assert "Of 9 lines: 7 used, 1 dropped, 1 in the header." in said
    assert "1 with too few cells (line 5)" in said


def test_a_row_with_a_cell_too_many_is_named_though_its_last_is_blank():
    content = lines(note="")
    content[4] = "3,3,5,-3,"
    with pytest.raises(TenonError, match="line 5 has more cells"):
        read_lines(content)


def test_rows_may_all_leave_out_their_last_cells(capsys):
    content = [x.removesuffix(",") for x in lines(note="")]
    content[3] += ",a remark"
    assert rows_of(read_lines(content)) == [list(range(8))]
    assert "rows of 3 cells lack the last of the header's 4" in capsys.readouterr().out


@pytest.mark.parametrize(("last", "kept"), [("68.5", 4), ("68.", 3), ("68", 3), ("6", 3), ("", 3)])
def test_a_last_line_without_its_end_is_trusted_only_if_its_number_looks_whole(last, kept, capsys):
    log = read(saved(f"a,r,x\n.1,0,65.5\n.2,0,66.5\n.3,0,67.5\n.4,0,{last}"), time=None)
    assert rows_of(log) == [[65.5, 66.5, 67.5, 68.5][:kept]]
    assert (f"its last cell, '{last}', may be cut" in capsys.readouterr().out) == (len(last) < 4)


@pytest.mark.parametrize("last", ["Tru", ""])
def test_a_flag_that_may_be_cut_short_is_an_error(last):
    with pytest.raises(TenonError, match="line 4 has no line end"):
        read(
            saved(f"x,a,r,end\n0,.1,0,True\n1,.2,0,False\n2,.3,0,{last}"),
            time=None,
            terminated="end",
        )


def test_a_last_cell_is_compared_with_those_under_an_earlier_header():
    text = "a,r,x\n.1,0,1.5\n.2,0,2.5\na,r,x\n.3,0,3\n.4,0,4"
    assert rows_of(read(saved(text), time=None)) == [[1.5, 2.5]]


def test_a_last_line_may_be_cut_in_an_exponent():
    text = "a,r,x\n.1,0,1.000000000e+03\n.2,0,2.000000000e+03\n.3,0,3.000000000e+0"
    assert rows_of(read(saved(text), time=None)) == [[1000, 2000]]


def test_a_last_line_without_its_end_loses_no_step_for_a_cell_that_none_needs():
    log = read(saved("x,a,r\n0,.1,1.25\n1,.2,1.25\n2,.3,1"), time=None)
    assert (rows_of(log), rewards_of(log)) == ([[0, 1, 2]], [[1.25, 1.25]])
    with pytest.raises(TenonError, match=r"line 3 has no line end.* '-10'.* may end an episode"):
        read(saved("x,a,end,r\n0,.1,0,1.25\n1,.2,1,-10"), time=None, terminated="end")


@pytest.mark.parametrize("others", ["ok", '"ok"', '"a, b"'])
@pytest.mark.parametrize("stray", [[3], [3, 1500], [1999]])
def test_a_stray_quote_loses_no_row(stray, others):
    content = lines(2000, others)
    for row in stray:
        content[row + 1] = content[row + 1].replace(others, '"pump off')
    assert rows_of(read_lines(content)) == [list(range(2000))]


def test_a_quoted_cell_may_have_several_lines_unless_they_look_like_rows(capsys):
    content = lines()
    content[2] = '1,1.5,-1,"first,\n\n""second"", 2, 3, 4"'
    assert rows_of(read_lines(content)) == [list(range(8))]
    assert "Of 11 lines: 8 used, 0 dropped, 1 in the header, 2 inside" in capsys.readouterr().out
    with pytest.raises(TenonError, match=r"line 2 opens a quote that closes in line 3"):
        read_lines(lines(note='"'))


@pytest.mark.parametrize("labels", [["#1", "#2"], ["Bad Ems", "Bad"], ["NA", "-"], ["aB", "Ab"]])
def test_a_label_is_a_label(labels):
    table(4, run=np.repeat(labels, 2)).to_csv("log.csv", index=False)
    assert sorted(rows_of(read("log.csv", episode="run"))) == [[0, 1], [2, 3]]


def test_choices_may_look_like_missing_values():
    assert read(table(a=["#1", "Bad Ems"] * 5)).choices == {"a": ["#1", "Bad Ems"]}
    assert read(table(a=["Good", "Bad"] * 5), choices={"a": ["Bad", "Good"]}).steps == 9


def test_labels_that_differ_by_case_and_are_mixed_are_refused():
    with pytest.raises(TenonError, match="'West' and 'WEST' are mixed"):
        read(table(4, run=["West", "WEST"] * 2), episode="run")
    assert read(table(4, run=["WEST", "West", "West.", "West"]), episode="run").steps == 3


def test_without_times_no_step_passes_over_a_row_of_unknown_episode():
    frame = table(12, unit=["a", "b"] * 6)
    frame.loc[4, "unit"] = None
    assert rows_of(read(frame, episode="unit", time=None)) == [
        [0, 2],
        [6, 8, 10],
        [1, 3],
        [5, 7, 9, 11],
    ]
    again = table(9, run=np.repeat([1, 2, 1], 3))
    assert rows_of(read(again, episode="run", time=None)) == [[0, 1, 2], [6, 7, 8], [3, 4, 5]]


def test_totals_are_told_by_their_numbers_and_not_by_a_note(capsys):
    assert rows_of(read_lines([*lines(4), "6,8,-6,Total"])) == [[0, 1, 2, 3]]
    assert "Rewards: -6 in the file" in capsys.readouterr().out
    assert rows_of(read_lines([*lines(4), "4,4.5,-4,Total loss"])) == [[0, 1, 2, 3, 4]]


def spoilt(column, values):
    return table(40, **{column: values}).astype({column: object})


@pytest.mark.parametrize(
    ("frame", "options", "remedy"),
    [
        (spoilt("x", [1.5, 2.5, 3.5] + [None] * 37), {}, "'x' is blank .* Leave the column out"),
        (spoilt("x", [None] * 40), {}, "'x' is blank .* Leave the column out"),
        (spoilt("x", [1.5, "Bad"] * 20), {}, "holds text such as 'Bad'"),
        (spoilt("r", [1.5, None] * 20), {}, "Write 0 where"),
        (spoilt("x", ([1.5] + [None] * 19) * 2), {"hold": "1min"}, "even with hold"),
        (spoilt("t", ["2025-01-01"] + ["?"] * 39), {}, "39 are without a time"),
        (spoilt("run", [1] + [None] * 39), {"episode": "run"}, "label in every row"),
        (table(40), {"period": "10s"}, "commonest time between rows is 1 min"),
        (table(40), {"episode": "x", "time": None}, "two rows of one episode"),
    ],
    ids=range(9),
)
def test_the_remedy_for_a_lost_table_fits_the_cause(frame, options, remedy):
    with pytest.raises(TenonError, match=f"Nearly all rows were dropped.*{remedy}") as caught:
        read(frame, **options)
    assert "hold=" not in str(caught.value)


def test_a_change_that_loses_a_row_or_a_reward_unseen_is_caught(monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(timeline.Timeline, "drop", lambda self, dropped, _: self._take(~dropped))
        with pytest.raises(RuntimeError, match="rows don't add up"):
            read(pd.concat([table(), table()[:1]]))
    monkeypatch.setattr(episodes, "_rewards", lambda table, steps, *_: np.zeros(len(steps.first)))
    with pytest.raises(RuntimeError, match="rewards don't add up"):
        read(table())
    with pytest.raises(RuntimeError, match="lines don't add up"):
        Account(3, Counter(), np.ones(2, np.int8)).close([])


def test_a_log_keeps_its_ends_and_rewards_through_a_file():
    read(trips(["a", "x"], 3), terminated="trip").save("log.npz")
    log = Demonstrations.load("log.npz")
    assert (log.returns, [x["terminated"] for x in log]) == ([-96] * 3, [True] * 3)
