"""Tables with time limits, with each row's own outcome, with tags, and with vectors in cells."""

from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from gymnasium import spaces

from tenon import TenonError, TenonWarning
from tenon.cli.main import main
from tests.datasets.tables.test_account import rewards_of
from tests.datasets.tables.test_table_episodes import read, rows_of, table


@pytest.mark.parametrize("time", ["t", "step", None])
@pytest.mark.parametrize("truncated", ["timeouts", lambda row, after: row["step"] == 2])
def test_no_step_spans_a_reset_at_a_time_limit(truncated, time, capsys):
    frame = table(8, step=[0, 1, 2, 0, 1, 0, 1, 2], terminals=np.arange(8) == 4)
    frame["timeouts"] = frame.step == 2
    if callable(truncated):
        frame, time = frame.drop(columns="timeouts"), time and "t"
    log = read(frame, truncated=truncated, terminated="terminals", time=time)
    assert rows_of(log) == [[0, 1, 2], [3, 4], [5, 6, 7]]
    assert rewards_of(log) == [[0, -1, -2], [-3, -4], [-5, -6, -7]]
    assert [episode["terminated"] for episode in log] == [False, True, False]
    assert "Rewards: -28 in the file, and -28 in the episodes.\n" in capsys.readouterr().out


def test_a_time_limits_row_may_hold_only_the_last_observation():
    frame = table(6, a=[0.1, 0.2, None] * 2, limit=[0, 0, 1] * 2)
    log = read(frame, truncated="limit", reward=lambda row, after: after["x"] + row["a"])
    assert (rows_of(log), rewards_of(log)) == ([[0, 1, 2], [3, 4, 5]], [[1.1, 2.2], [4.1, 5.2]])


@pytest.mark.parametrize(
    ("name", "option"),
    [
        ("timeouts", "truncated"),
        ("Done", "terminated"),
        ("next_x", "next_observations"),
        ("next_state", "next_observations"),
    ],
)
def test_a_telling_column_that_wasnt_named_gets_a_warning(name, option):
    with pytest.warns(TenonWarning, match=f"'{name}' looks .* pass {option}"):
        read(table(**{name: 0}))


def transitions():
    return table(6, next_x=[1, 2, 30, 4, 5, 60], end=[0, 0, 0, 0, 0, 1])


def test_rows_with_their_own_outcome_are_joined_only_where_it_is_the_next_row():
    options = {"next_observations": "next_x", "terminated": "end", "time": None}
    log = read(transitions(), **options)
    assert (rows_of(log), log.returns) == ([[0, 1, 2, 30], [3, 4, 5, 60]], [-3, -12])
    assert [episode["terminated"] for episode in log] == [False, True]

    shuffled = transitions().iloc[[4, 0, 5, 2, 1, 3]]
    log = read(shuffled, **options, reward=lambda row, after: after["x"] - row["x"])
    assert rows_of(log) == [[4, 5], [0, 1], [5, 60], [2, 30], [1, 2], [3, 4]]
    assert log.returns == [1, 1, 55, 28, 1, 1]
    assert rows_of(read(shuffled, **options | {"time": "t"})) == [[0, 1, 2, 30], [3, 4, 5, 60]]


def test_an_outcomes_words_are_numbered_like_the_observations():
    frame = table(2, x=["warm", "hot"], then=["hot", "cold"])
    log = read(frame, next_observations="then")
    assert (rows_of(log), log.choices["x"]) == ([[2, 1, 0]], ["cold", "hot", "warm"])


def test_a_column_may_be_its_own_next_one():
    frame = transitions().assign(m=[True, False] * 3)
    log = read(frame, observations=["x", "m"], next_observations=["next_x", "m"])
    assert rows_of(log)[:2] == [[[0, 1], [1, 1]], [[1, 0], [2, 0]]]


@pytest.mark.parametrize("following", [["on", "off"], [[1, 2], [3, 4]]])
def test_a_next_column_of_another_kind_is_refused(following):
    with pytest.raises(TenonError, match="'then' holds another kind of value than 'x'"):
        read(table(2, then=following), next_observations="then")


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"period": "2min"}, "period can't apply with next_observations"),
        ({"observations": ["x", "r"]}, "Name a next column for each"),
        ({"reward": lambda row, after: after["r"]}, r"reads after\['r'\].* from row"),
    ],
)
def test_what_cant_go_with_next_observations_says_so(options, message):
    with pytest.raises(TenonError, match=message):
        read(transitions(), next_observations="next_x", **options)


def long(frame):
    return frame.astype({x: object for x in frame if x != "t"}).melt("t", var_name="tag")


@pytest.mark.parametrize("order", ["by tag", "by time", "shuffled", "polled"])
def test_a_historians_rows_are_read_like_columns(order, capsys):
    wide = table(6, mode=["heat", "cool", "heat"] * 2, other="1,2")
    frame = long(wide).sample(frac=1, random_state=0) if order == "shuffled" else long(wide)
    if order == "polled":
        frame["t"] += pd.to_timedelta(np.arange(30) // 6 + np.arange(30) % 2, "s")
    (frame.sort_values("t") if order == "by time" else frame).to_csv("log.csv", index=False)
    log = read("log.csv", tags=["tag", "value"], observations=["X", "mode"])
    assert rows_of(log) == rows_of(read(wide, observations=["x", "mode"], quiet=True))
    assert rewards_of(log) == [[0, -1, -2, -3, -4]]
    said = capsys.readouterr().out
    assert "Of 31 lines: 24 used, 0 dropped, 1 in the header, 6 of other tags." in said


def test_a_tag_that_is_there_twice_counts_once_if_it_agrees(capsys):
    frame = long(table(8))
    frame = pd.concat([frame, frame[17:18], frame[20:21].assign(value=7)])
    assert rows_of(read(frame, tags=["tag", "value"])) == [[0, 1, 2, 3], [5, 6, 7]]
    said = capsys.readouterr().out
    assert "1 repeated (row 24); 2 at a time that the table has twice" in said
    assert "Rewards: -22 in the file, and -14 in the episodes." in said


def test_tags_that_are_written_on_change_are_held_to_each_steps_time():
    rows = [(0, "x", 1), (0, "a", 0.5), (70, "x", 2), (130, "a", 0.7), (205, "x", 3), (300, "x", 4)]
    frame = pd.DataFrame(rows, columns=["t", "tag", "value"])
    options = {"tags": ["tag", "value"], "time_unit": "s", "reward": lambda row, after: after["x"]}
    with pytest.raises(TenonError, match="pass hold for all, and a period"):
        read(frame, **options)
    (episode,) = read(frame, **options, hold="1h", period="1min")
    assert episode["observations"].tolist() == [1, 1, 2, 2, 3, 4]
    assert episode["actions"].tolist() == pytest.approx([0.5, 0.5, 0.5 / 6 + 3.5 / 6, 0.7, 0.7])


@pytest.mark.parametrize("is_long", [False, True])
def test_the_two_hours_of_a_clock_change_are_never_mixed(is_long):
    true = np.arange(0, 300, 7)
    local = pd.Timestamp("2025-10-26") + pd.to_timedelta(true - 60 * (true >= 180), "min")
    frame = table(len(true), t=local, x=true).drop(columns="r")
    options = {"tags": ["tag", "value"]} if is_long else {}
    log = read(long(frame) if is_long else frame, reward=None, hold="2h", period="14min", **options)
    before, after = rows_of(log)
    assert (before[-1], after[0] >= 240) == (112, True)
    assert set(np.diff(before)) == set(np.diff(after)) == {14}


def test_a_flag_for_one_columns_bounds_keeps_the_configs_others(capsys):
    table().to_csv("log.csv", index=False)
    Path("c.toml").write_text('observations = "x"\nactions = "a"\n[bounds]\na = [0, 1]\n')
    main(["check", "--config", "c.toml", "--data", "log.csv", "--bounds", "x=0,7"])
    said = capsys.readouterr().out
    assert "Kept 7 steps" in said
    assert "the space Box(0.0, 1.0, (), float32)" in said


def test_a_tag_that_is_written_only_at_a_trip_marks_it():
    frame = long(table(6, alarm=[None, None, "TRIP", None, None, None])).dropna()
    log = read(frame, tags=["tag", "value"], terminated="alarm")
    assert [episode["terminated"] for episode in log] == [True, False]


def test_a_tag_that_isnt_there_is_named_with_the_nearest():
    with pytest.raises(TenonError, match=r"no tag 'xx'\. The nearest are: 'x'"):
        read(long(table()), tags=["tag", "value"], observations="xx")


VECTORS = np.arange(1200).reshape(4, 300) / 8


@pytest.mark.parametrize("form", ["frame", "parquet", "lists", "arrays", "scalars", "tuples"])
def test_a_cell_may_hold_a_vector(form):
    spelt = {"lists": np.ndarray.tolist, "scalars": list, "tuples": lambda x: tuple(x.tolist())}
    source = table(4, x=list(map(spelt.get(form, np.float32), VECTORS)), a=[[0.5], [0.7]] * 2)
    if form == "parquet":
        source.to_parquet(source := "log.parquet")
    elif form != "frame":
        source.to_csv(source := "log.csv", index=False)
    log = read(source, observations=["x", "r"], reward=lambda row, after: after["x"][:, 1])
    assert rows_of(log) == [np.column_stack([VECTORS, -np.arange(4)]).tolist()]
    assert rewards_of(log) == [VECTORS[1:, 1].tolist()]
    assert log.spaces.action_space == spaces.Box(0.5, 0.7, (1,))
    assert log.spaces.table.columns["observation"][-2:] == ["x[299]", "r"]


@pytest.mark.parametrize("cell", ["[1, 2, 3]", "[1, ..., 3]", "[1, 2", "[1, nan]", None])
def test_a_vector_that_isnt_whole_is_dropped(cell):
    frame = table(5, x=["[0, 1]", "[1, 1]", cell, "[3, 1]", "[4, 1]"])
    assert rows_of(read(frame)) == [[[0, 1], [1, 1]], [[3, 1], [4, 1]]]


def test_the_command_line_takes_each_of_them(capsys):
    long(transitions().assign(limit=0)).to_csv("log.csv", index=False)
    common = ["check", "--data", "log.csv", "--time", "t", "--tags", "tag", "value"]
    main(common)
    assert "'next_x': 1 to 60" in capsys.readouterr().out
    flags = "--observations x --actions a --reward r --next-observations next_x --truncated limit"
    main([*common, *flags.split(), "--bounds", "a=-1,1"])
    said = capsys.readouterr().out
    assert "Kept 6 steps from 6 rows, in 2 episodes" in said
    assert "The actions have the space Box(-1.0, 1.0, (), float32)" in said
