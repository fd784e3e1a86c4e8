"""Numbers and times are read from evidence, and a doubt is an error that says how to settle it."""

import datetime
from decimal import Decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.parquet
import pytest

from tenon import TenonError
from tests.datasets.tables.test_account import read_lines, rewards_of
from tests.datasets.tables.test_table_episodes import read, rows_of, table


def numbers(cells, separator=",", other="1", note="ok", **options):
    rows = [("x", "a", "note"), *((f'"{x}"', f'"{other}"', f'"{note}"') for x in cells)]
    (row,) = rows_of(read_lines([separator.join(x) for x in rows], reward=None, **options))
    return row


@pytest.mark.parametrize("note", ["ok", "1,2", "2.1", "1.234.567"])
def test_an_unused_column_decides_no_decimal_mark(note, capsys):
    assert numbers(["17.301", "17.402"], note=note) == [17.301, 17.402]
    assert "the decimal mark is '.'" in capsys.readouterr().out
    for separator in ",;\t":
        with pytest.raises(TenonError, match=r"'x': '1.250' could be 1250 or 1.25.* decimal="):
            numbers(["1.250", "980"], separator, note=note)


def test_a_columns_own_cells_decide_and_then_the_other_used_ones(capsys):
    assert numbers(["1.250", "980"], ";", other="0,5") == [1250, 980]
    assert "mark is ',', so that 1.250 in 'x' is 1250" in capsys.readouterr().out
    assert numbers(["1.250", "980"], ";", other="0.5") == [1.25, 980]
    assert numbers(["1.250", "0.980"], ";", other="0,5") == [1.25, 0.98]
    assert numbers(["1.250", "980"], ";", decimal=",") == [1250, 980]
    assert numbers(["1,250"] * 300 + ["0,980"], ";")[0] == 1.25
    with pytest.raises(TenonError, match="decimal="):
        numbers(["17.301"] * 300 + ["1,2"])


def test_a_time_that_is_also_observed_has_its_mark_settled():
    content = ["t;a", "500;0,5", "1.000;0,5", "1.500;0,5"]
    assert rows_of(read_lines(content, time="t", observations="t", reward=None)) == [
        [500, 1000, 1500]
    ]


def test_each_file_has_its_own_decimal_mark():
    for name, cells in {"a.csv": ["1.250", "0.5"], "b.csv": ["1.250", "0,5"]}.items():
        pd.DataFrame({"x": cells, "a": 1, "r": 0}).to_csv(name, sep=";", index=False)
    assert rows_of(read(["a.csv", "b.csv"], time=None)) == [[1.25, 0.5], [1250, 0.5]]


def test_a_number_that_was_stored_as_one_is_never_in_doubt():
    frame = table(4, x=[17.301, Decimal("1.250"), "2,5", 4])
    assert rows_of(read(frame)) == [[17.301, 1.25, 2.5, 4]]


@pytest.mark.parametrize(
    ("cell", "number"),
    [
        ("22 600 000", 22_600_000),
        ("22\u202f600,5", 22_600.5),
        ("1'234'567.5", 1_234_567.5),
        ("12,34,567", 1_234_567),
        ("$1.20", 1.2),
        ("-$1,200.50", -1200.5),
        ("($1.20)", -1.2),
        ("1,20 €", 1.2),
        ("1.5D+02", 150),
    ],
)
def test_a_number_may_be_written_as_people_write_it(cell, number):
    assert numbers([cell, "7"]) == [number, 7]


def test_a_reward_of_words_is_refused_and_one_of_truth_values_is_read():
    with pytest.raises(TenonError, match=r"holds words, such as 'win'.* lambda"):
        read(table(r=["win", "loss"] * 5))
    assert rewards_of(read(table(4, r=[True, False] * 2))) == [[1, 0, 1]]


def test_a_flag_may_be_spelt_in_several_ways_but_not_in_an_unknown_one():
    log = read(table(6, end=["0", "True", "", "1", "no", "YES"]), terminated="end")
    assert [episode["terminated"] for episode in log] == [True] * 3
    with pytest.raises(TenonError, match=r"more than 0 and 1.*row 2"):
        read(table(4, end=["0", "0", "TRIP", "0"]), terminated="end")


def times(cells, name="t", **options):
    """Returns the times from the first row's, as a reward function gets them."""
    seen = []

    def reward(row, after):
        seen[:] = [row[name][0], *after[name]]
        return 0

    log = read(table(len(cells), **{name: cells}), time=name, reward=reward, **options)
    assert rows_of(log) == [list(range(len(cells)))]
    return [str(x.astype("datetime64[s]")) if x.dtype.kind == "M" else x for x in seen]


def test_numbers_that_may_be_excels_days_or_seconds_need_a_unit():
    cells = [28_800, 29_100, 29_400]
    with pytest.raises(TenonError, match=r"28800 could be 1978-11-06 .* seconds.* time_unit="):
        times(cells)
    assert times(cells, time_unit="s", period="5min") == cells
    assert times([45_688, 45_689], time_unit="excel") == [
        "2025-01-31T00:00:00",
        "2025-02-01T00:00:00",
    ]
    with pytest.raises(TenonError, match="time_unit="):
        times([28_800.1, 28_800.2, 28_800.3])


@pytest.mark.parametrize("options", [{"period": "5min"}, {"period": 5}, {"hold": "1h"}])
def test_other_numbers_need_a_unit_wherever_it_matters(options, capsys):
    with pytest.raises(TenonError, match=r"10, which could be seconds, minutes .* time_unit"):
        times([0, 5, 10], **options)
    assert times([0, 5, 10]) == [0, 5, 10]
    assert "The times have no known unit" in capsys.readouterr().out
    assert times([0, 5, 10], time_unit="min", period="5min") == [0, 300, 600]


@pytest.mark.parametrize(("name", "size"), [("time [ms]", 1e-3), ("t_min", 60), ("Hours", 3600)])
def test_a_columns_name_may_give_the_unit(name, size):
    assert times([28_800, 28_801], name) == pytest.approx([28_800 * size, 28_801 * size])


@pytest.mark.parametrize(
    ("cells", "seconds"),
    [
        (["23:10:00", "24:10:00", "25:10:00"], [83_400, 87_000, 90_600]),
        (["00:01.0", "00:01.5", "00:02.0"], [1, 1.5, 2]),
        (["59:59.5", "00:00.0", "00:00.5"], [3599.5, 3600, 3600.5]),
        (["59:58", "59:59", "1:00:00"], [3598, 3599, 3600]),
        (["23:50", "23:55", "00:00", "00:05"], [85_800, 86_100, 86_400, 86_700]),
        (["11:59:00 PM", "12:00:00 AM", "12:01:00 a.m."], [86_340, 86_400, 86_460]),
        (["0 days 23:00:00", "1 days 00:00:00", "1 day, 1:00:00"], [82_800, 86_400, 90_000]),
        ([datetime.time(23, 59), datetime.time(0, 0)], [86_340, 86_400]),
    ],
)
def test_times_without_a_date(cells, seconds):
    assert times(cells) == seconds


def test_clock_times_across_midnight_may_be_newest_first():
    frame = table(4, t=["23:50", "23:55", "00:00", "00:05"])
    assert rows_of(read(frame[::-1])) == [[0, 1, 2, 3]]


def test_two_fields_that_may_be_hours_or_minutes_need_a_unit_where_it_matters():
    with pytest.raises(TenonError, match=r"31:00, which could end in minutes or in seconds"):
        times(["30:00", "31:00"], period="1min")
    assert times(["30:00", "31:00"], time_unit="min") == [108_000, 111_600]
    assert times(["00:30", "00:31"], time_unit="s") == [30, 31]


@pytest.mark.parametrize(
    "cells",
    [
        ["2025-10-26 02:30 CEST", "2025-10-26 02:00 CET"],
        ["26.10.2025 02:30:00 MESZ", "26.10.2025 02:00:00 MEZ"],
        ["Sat Oct 25 20:30:00 EDT 2025", "Sat Oct 25 21:00:00 EDT 2025"],
        ["2025-10-26T02:30:00+02:00[Europe/Berlin]", "2025-10-26T01:00:00Z"],
        ["2025-10-26 06:00 GMT+5:30", "2025-10-25 22:00-0300"],
        ["00:30 26/10/2025", "01:00 26/10/2025"],
    ],
)
def test_zones_give_the_right_times(cells):
    assert times(cells) == ["2025-10-26T00:30:00", "2025-10-26T01:00:00"]


def test_an_unknown_zone_matters_only_beside_another():
    assert times(["2025-01-31 08:00 IST", "2025-01-31 08:15 IST"])[0] == "2025-01-31T08:00:00"
    with pytest.raises(TenonError, match=r"in GMT, and others in IST.* offset"):
        times(["2025-01-31 08:00 GMT", "2025-01-31 09:15 IST"])


def test_dates_of_arrows_own_type_are_read():
    days = pa.array([datetime.date(2025, 1, x) for x in (30, 31)], pa.date32())
    arrow = pa.table({"t": days, "x": [0, 1], "a": [0.5, 0.6], "r": [0, 1]})
    pa.parquet.write_table(arrow, "log.parquet")
    for source in ("log.parquet", arrow, arrow.to_pandas(types_mapper=pd.ArrowDtype)):
        assert rows_of(read(source, period="1d")) == [[0, 1]]


def test_energyplus_writes_no_year_and_calls_midnight_24():
    cells = [" 12/31  23:45:00", " 12/31  24:00:00", " 01/01  00:15:00"]
    assert times(cells) == ["2001-12-31T23:45:00", "2002-01-01T00:00:00", "2002-01-01T00:15:00"]


@pytest.mark.parametrize("observed", [["x"], ["x", "a"]])
def test_modelica_writes_each_event_twice(observed):
    frame = table(
        9,
        t=[0, 1, 1, 1.88, 1.88, 2, 2, 3, 3],
        x=[10, 11, 11, 11.9, 11.9, 12, 12, 13, 13],
        a=[0.5, 0.5, 0.6, 0.6, 0.6, 0.6, 0.7, 0.7, 0.7],
        r=0,
    )
    (episode,) = read(frame, observations=observed, period=1, time_unit="s")
    assert episode["observations"][:, 0].tolist() == [10, 11, 12, 13]
    assert episode["actions"].tolist() == [0.5, 0.6, 0.7]


@pytest.mark.parametrize("delimiter", [" ", ",", "\t"])
def test_numpy_writes_its_header_as_a_comment(delimiter):
    rows = np.array([[0, 0.5, 1], [1, 0.6, 2], [2, 0.7, 3]])
    np.savetxt("log.txt", rows, "%12.4e", delimiter, header=delimiter.join("xar"))
    assert rewards_of(read("log.txt", time=None)) == [[1, 2]]
