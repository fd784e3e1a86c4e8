"""A log gives the same episodes however it was saved, or an error that names the cause."""

import csv
import io
from datetime import UTC, datetime, timedelta
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from tenon import Demonstrations, TenonError
from tenon.datasets.tables import sheets

HEADER = ["Stamp", "Flow (m³/h)", "Temp °C", "Fan", "Valve %", "Note"]
TIMES = [datetime(2025, 1, 30, 22) + timedelta(minutes=15 * x) for x in range(14) if x != 6]
ROWS = [
    [time, 1200.5 + 7 * x, -0.25 + x / 8, ["OFF", "ON"][x % 3 > 0], 3.5 * x, "ok"]
    for x, time in enumerate(TIMES)
]
COLUMNS = {
    "time": "Stamp",
    "observations": {"readings": ["Flow (m³/h)", "Temp °C"], "fan": "Fan"},
    "actions": ["Valve %"],
    "reward": lambda row, after: after["Flow (m³/h)"] - row["Flow (m³/h)"] * (row["Fan"] == "on"),
}


def text(rows=ROWS, header=HEADER, time=str, number=str, **dialect):
    def written(cell):
        kinds = {datetime: time, float: number}
        return kinds.get(type(cell), str)(cell)

    csv.writer(file := io.StringIO(), **dialect).writerows(
        [header, *(map(written, x) for x in rows)]
    )
    return file.getvalue()


def read(content, **options):
    if isinstance(content, str):
        Path("log.csv").write_text(content, "utf-8", newline="")
        content = "log.csv"
    return Demonstrations.from_table(content, **COLUMNS | options, quiet=True)


def assert_is_the_log(log):
    assert [len(episode["actions"]) for episode in log] == [5, 6]
    for episode, rows in zip(log, (ROWS[:6], ROWS[6:]), strict=True):
        flow, fan = np.array([x[1] for x in rows]), np.array([x[3] == "ON" for x in rows])
        assert_allclose([x["readings"] for x in episode["observations"]], [x[1:3] for x in rows])
        assert [x["fan"] for x in episode["observations"]] == fan.tolist()
        assert_allclose(episode["actions"], [x[4:5] for x in rows[:-1]])
        assert_allclose(episode["rewards"], flow[1:] - flow[:-1] * fan[:-1])
        assert episode["terminated"] is False


def german(number):
    return f"{number:,}".translate(str.maketrans(",.", ".,"))


def formatted(pattern):
    return text(time=lambda time: time.strftime(pattern))


def epoch(time):
    return time.replace(tzinfo=UTC).timestamp()


SPELLINGS = {
    "clean": text(),
    "decimal commas": text(number=lambda x: str(x).replace(".", ","), delimiter=";"),
    "quoted decimal commas": text(number=lambda x: str(x).replace(".", ",")),
    "points between thousands": text(number=german, delimiter=";"),
    "commas between thousands": text(number="{:,}".format),
    "spaces between thousands": text(number=lambda x: f"{x:,}".replace(",", "\xa0")),
    "a true minus": text(number=lambda x: str(x).replace("-", "\N{MINUS SIGN}")),
    "brackets for a minus": text(number=lambda x: f"({-x})" if x < 0 else x),
    "a minus at the end": text(number=lambda x: f"{-x}-" if x < 0 else x),
    "full-width characters": text().replace("ON", "\uff2f\uff2e", 1).replace("1200", "\uff11200"),
    "semicolons and points": text(delimiter=";"),
    "tabs": text(delimiter="\t"),
    "a byte-order mark": "\ufeff" + text(),
    "old line ends": text(lineterminator="\r"),
    "a title": 'Trend "AHU 7, east\nExported,2025-02-01\n\n' + text(),
    "units": text([["", "m³/h", "°C", "state", "%", ""], *ROWS]),
    "empty rows": text([*ROWS[:3], [], [""] * 6, *ROWS[3:], []]),
    "a total": text([*ROWS, ["Total", 9999.0, 7.0, "", 300.0, ""]]),
    "spaces": text().replace(",", " ,  "),
    "a separator at each end": text([[*row, ""] for row in ROWS]),
    "another letter case": text(header=[x.upper() for x in HEADER]).replace("ON", "On", 2),
    "true and false": text().replace("OFF", "False").replace("ON", "TRUE"),
    "junk in another column": text([[*row[:5], "#N/A" if x else ""] for x, row in enumerate(ROWS)]),
    "day first": formatted("%d.%m.%Y %H:%M"),
    "day first with slashes": formatted("%d/%m/%y %H:%M"),
    "month first": formatted("%m/%d/%Y %I:%M:%S %p"),
    "a month's name": formatted("%b %d, %Y %H:%M"),
    "a month's name between hyphens": formatted("%d-%b-%Y %H:%M"),
    "a zone": formatted("%Y-%m-%dT%H:%M:%S+01:00"),
    "digits": formatted("%Y%m%d%H%M"),
    "epoch seconds": text(time=epoch),
    "epoch milliseconds": text(time=lambda time: int(1000 * epoch(time))),
    "Excel's days": text(time=lambda time: round(epoch(time) / 86_400 + 25_569, 6)),
    "newest first": text(ROWS[::-1]),
    "out of order": text(ROWS[1::2] + ROWS[::2]),
    "a row twice": text([*ROWS[:4], *ROWS[3:], ROWS[0]]),
    "jitter": text(
        [[row[0] + timedelta(seconds=x % 4 * 3 - 4), *row[1:]] for x, row in enumerate(ROWS)]
    ),
    **{
        f"a row {minutes} minutes off the grid": text(
            [*ROWS[:3], [TIMES[2] + timedelta(minutes=minutes), *ROWS[9][1:]], *ROWS[3:]]
        )
        for minutes in (1, 7, 14)
    },
}


@pytest.mark.parametrize("cells_at_once", [2**21, 30])
@pytest.mark.parametrize("spelling", SPELLINGS)
def test_a_spelling_changes_nothing(spelling, cells_at_once, monkeypatch):
    monkeypatch.setattr(sheets, "_CELLS_AT_ONCE", cells_at_once)
    reward = lambda row, after: after["flow (m³/h)"] - row["flow (m³/h)"] * row["fan"]  # noqa: E731
    assert_is_the_log(read(SPELLINGS[spelling], reward=reward, period="15min"))


def test_the_other_sources_give_the_same():
    frame = pd.DataFrame(ROWS, columns=HEADER)
    frame.set_index("Stamp").to_parquet("log.parquet")
    with pd.ExcelWriter("log.xlsx") as book:
        pd.DataFrame({"About": ["The east wing"]}).to_excel(book, sheet_name="Cover")
        frame.to_excel(book, sheet_name="Trend", startrow=2, startcol=1, index=False)
    halves = [frame[:6], frame[6:]]
    for source in (frame, frame.set_index("Stamp"), Path("log.parquet"), Path("log.xlsx"), halves):
        assert_is_the_log(read(source))
    assert frame.equals(pd.DataFrame(ROWS, columns=HEADER))


def test_the_date_and_the_time_of_day_may_be_two_columns():
    rows = [[f"{row[0]:%d.%m.%Y}", f"{row[0]:%H:%M}", *row[1:]] for row in ROWS]
    assert_is_the_log(read(text(rows, ["Day", "Hour", *HEADER[1:]]), time=["Day", "Hour"]))


def test_a_doubtful_day_and_month_are_an_error_that_names_the_argument():
    content = text(time=lambda time: f"{time - timedelta(days=27):%d/%m/%Y %H:%M}")
    with pytest.raises(TenonError, match=r"03/01/2025, day and month .* day_first=True"):
        read(content)
    assert_is_the_log(read(content, day_first=True))
    with pytest.raises(TenonError, match="30/01/2025 doesn't have its month first"):
        read(formatted("%d/%m/%Y %H:%M"), day_first=False)


@pytest.mark.parametrize(
    ("content", "marks"), [('x,a\n"1,234",1\n"2,345",2\n', ",."), ("x;a\n1.234;1\n2.345;2\n", ".,")]
)
def test_a_doubtful_decimal_mark_is_an_error_that_names_the_argument(content, marks):
    columns = {"observations": "x", "actions": "a"}
    columns |= {"time": None, "reward": None}
    with pytest.raises(TenonError, match=r"column 'x': '1.234' could be .* decimal="):
        read(content, **columns)
    assert read(content, **columns, decimal=marks[0])[0]["observations"].tolist() == [1.234, 2.345]
    assert read(content, **columns, decimal=marks[1])[0]["observations"].tolist() == [1234, 2345]


def test_another_encoding_is_named():
    Path("old.csv").write_text(text(), "cp1252")
    with pytest.raises(TenonError, match=r"old\.csv is not utf-8.*encoding="):
        read(Path("old.csv"))
    assert_is_the_log(read(Path("old.csv"), encoding="cp1252"))


@pytest.mark.parametrize(
    ("content", "message"),
    [
        ("", "log.csv is empty"),
        (text([]), "a header and no rows"),
        (text([*ROWS[:2], [*ROWS[2], 5.0]]), "line 4 has more cells than the header's 6"),
        (text(header=[*HEADER[:5], "Fan"]), "2 columns are called 'Fan'"),
        (text(number="{} kW".format), r"'Flow \(m³/h\)' has no number .* '1200.5 kW'"),
        (text(time=lambda _: "soon"), "No cell of 'Stamp' reads as a time"),
        (text().replace("Valve %", "Valve position"), "no column 'Valve %'.*'Valve position'"),
        ("x" * 2**21, "a line of over"),
    ],
    ids=range(8),
)
def test_a_file_that_cant_be_used_says_why(content, message):
    with pytest.raises(TenonError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["a.parquet", "a.xlsx", "a.pkl"])
def test_a_damaged_or_foreign_file_is_refused(name):
    Path(name).write_bytes(b"\x80\x04 and so on")
    with pytest.raises(TenonError, match=f"Can't read {name}|{name} is no table"):
        read(Path(name))


def test_a_name_is_only_a_name():
    name = """it's "50%"; DROP TABLE x -- {0} [red]"""
    log = read(text(header=[*HEADER[:4], name, "Note"]), actions=[name])
    assert_is_the_log(log)
