"""Known episodes, however they are spelt, laid out and damaged, never come back as other numbers.

`TENON_EXAMPLES=100000 pytest tests/datasets/tables/test_reading_law.py` draws that many new tables.
"""

import csv
import io
import os
import re
from contextlib import redirect_stdout
from datetime import datetime, timedelta
from pathlib import Path
from typing import NamedTuple
from unittest.mock import patch

import numpy as np
import pandas as pd
import pytest
from hypothesis import event, given, settings
from hypothesis import strategies as st

from tenon import Demonstrations, TenonError
from tenon.datasets.tables import sheets

EXAMPLES = int(os.environ.get("TENON_EXAMPLES", "0"))
LAW = settings(max_examples=EXAMPLES or 60, derandomize=not EXAMPLES, database=None, deadline=None)


def german(text):
    return text.translate(str.maketrans(",.", ".,"))


NUMBERS = {
    "plain": repr,
    "fixed": "{:.3f}".format,
    "exponent": "{:.9e}".format,
    "grouped": "{:,.3f}".format,
    "short": lambda x: f"{x:,.3f}".rstrip("0").rstrip("."),
    "comma": lambda x: german(repr(x)),
    "german": lambda x: german(f"{x:,.3f}".rstrip("0").rstrip(".")),
    "spaced": lambda x: f"{x:,.3f}".replace(",", "\xa0"),
    "money": lambda x: f"(${-x:,.3f})" if x < 0 else f"${x:,.3f}",
}
START = datetime(2025, 1, 31, 23, 20)
TIMES = {
    "iso": str,
    "zone": lambda x: f"{x} CET",
    "offset": lambda x: f"{x:%Y-%m-%dT%H:%M:%S}+01:00",
    "german": lambda x: f"{x:%d.%m.%Y %H:%M:%S}",
    "american": lambda x: f"{x:%m/%d/%Y %I:%M:%S %p}",
    "month": lambda x: f"{x:%d %b %Y, %H:%M:%S}",
    "epoch": lambda x: str(int((x - datetime(1970, 1, 1)).total_seconds())),
    "elapsed": lambda x: str(x - START),
    "clock": lambda x: f"{x:%H:%M:%S}",
}
FLAGS = [("0", "1"), ("False", "True"), ("", "1"), ("no", "YES")]
DAMAGE = ["blank", "bad", "wild", "short", "long", "quote", "lost", "twice", "empty", "header"]


class Step(NamedTuple):
    observation: tuple
    action: float
    reward: float
    outcome: tuple | None
    terminated: bool


class Log(NamedTuple):
    rows: list[dict]
    steps: list[Step]
    """What the rows hold."""
    variants: list[Step]
    """Other true steps that damage brings out, as when a terminal row loses its action."""
    options: dict
    layout: str


def shifted_steps(rows):
    """Returns the steps of two rows each that begin at any row, as they do after a cut."""
    steps = []
    for index, row in enumerate(rows):
        own = [x for x in rows[index : index + 3] if x["run"] == row["run"]]
        if len(own) == 3 or (len(own) == 2 and own[1]["end"]):
            *acted, last = own
            action, reward = np.mean([x["a"] for x in acted]), sum(x["r"] for x in acted)
            step = Step((row["x"], row["y"]), action, reward, (last["x"], last["y"]), last["end"])
            steps += [step, step._replace(reward=reward + last["r"] * last["end"])]
    return steps


@st.composite
def logs(draw):
    """No two observations are alike, so each step that is read can be traced to its source."""
    layout = draw(st.sampled_from(["flags", "states", "next", "tags", "vectors", "fine"]))
    has_time = layout in ("tags", "fine") or draw(st.booleans())
    rng = np.random.default_rng(draw(st.integers(0, 99)))
    scales = [draw(st.sampled_from([0.001, 0.125, 1, 37])) for _ in range(4)]
    # Enough rows for the period to show, whichever four are lost.
    lengths = draw(st.permutations([15, *draw(st.lists(st.integers(2, 9), max_size=3))]))
    rows, steps, variants = [], [], []
    # Even numbers, so that none is a logger's code of nines.
    serials = iter(2 * rng.permutation(400) + 2000)

    def number(column):
        return round(float(next(serials)) * scales[column] * (-1 if column % 2 else 1), 3)

    for run, length in enumerate(lengths):
        terminated = draw(st.booleans())
        seen = [(number(0), number(1)) for _ in range(length + 1)]
        for index in range(length):
            is_last = index == length - 1
            step = Step(seen[index], number(2), number(3), seen[index + 1], is_last and terminated)
            row = {"x": seen[index][0], "y": seen[index][1], "a": step.action, "r": step.reward}
            row |= {"run": f"#{run}", "end": False, "limit": False}
            if layout == "next":
                row |= {"x2": step.outcome[0], "y2": step.outcome[1]}
            if is_last and layout not in ("states", "fine"):
                row |= {"end": terminated, "limit": not terminated}
                step = step if layout == "next" else step._replace(outcome=None)
                for reward in (
                    (steps[-1].reward, steps[-1].reward + step.reward) if terminated else ()
                ):
                    variants.append(steps[-1]._replace(reward=reward, terminated=True))
            if layout == "fine":
                rows.append(row | {"a": step.action - 1, "r": 2.0})
                row |= {"x": number(0), "y": number(1), "a": step.action + 1, "r": step.reward - 2}
            rows.append(row)
            steps.append(step)
        if layout in ("states", "fine"):
            penalty = -100.0 * terminated
            last = {"x": seen[-1][0], "y": seen[-1][1], "a": None, "r": penalty}
            rows.append(rows[-1] | last | {"end": terminated, "limit": not terminated})
            variants.append(steps[-1])
            steps[-1] = steps[-1]._replace(reward=steps[-1].reward + penalty)
    variants += shifted_steps(rows) if layout == "fine" else []
    for index, row in enumerate(rows):
        row["t"] = START + timedelta(minutes=5 * index)

    options = {"observations": ["x", "y"], "actions": "a", "reward": "r"}
    options |= {"terminated": "end", "truncated": "limit"}
    options |= {"time": "t"} if has_time else {}
    options |= {"episode": "run"} if draw(st.booleans()) else {}
    options |= {
        "next": {"next_observations": ["x2", "y2"]},
        "tags": {"tags": ["tag", "value"]},
        "vectors": {"observations": "x"},
        "fine": {"period": "10min"},
    }.get(layout, {})
    if layout == "vectors":
        rows = [row | {"x": [row["x"], row.pop("y")]} for row in rows]
    if layout == "tags":
        values = [x for x in rows[0] if x not in ("t", "run")]
        rows = [
            {"t": x["t"], "run": x["run"], "tag": y, "value": x[y]} for x in rows for y in values
        ]
    unused = [x for x, y in {"t": "time", "run": "episode"}.items() if y not in options]
    rows = [{x: y for x, y in row.items() if x not in unused} for row in rows]
    return Log(rows, steps, variants, options, layout)


class Spelling(NamedTuple):
    number: str
    time: str
    flags: tuple
    separator: str
    line_end: str
    quoting: int
    title: str
    order: str
    columns: list[int]
    cells_at_once: int


SPELLINGS = st.builds(
    Spelling,
    st.sampled_from(list(NUMBERS)),
    st.sampled_from(list(TIMES)),
    st.sampled_from(FLAGS),
    st.sampled_from(",;\t|"),
    st.sampled_from(["\n", "\r\n"]),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.sampled_from(["", 'Trend "east; 7\n\n', "Exported,2025-02-01\n"]),
    st.sampled_from(["as it is", "newest first", "shuffled"]),
    st.permutations(range(10)),
    st.sampled_from([2**20, 60]),
)
NOTES = st.one_of(
    st.sampled_from(
        ["", "1,2", "2.1", "1.250", "Total", "x", "Bad", '"', "a,b\nc", "#N/A", "[1, 2]"]
    ),
    st.text(max_size=12),
)


def cells_of(log, spelling):
    """Returns the header and the rows as text."""
    kinds = {
        float: NUMBERS[spelling.number],
        datetime: TIMES[spelling.time],
        bool: spelling.flags.__getitem__,
        type(None): lambda _: "",
    }
    names = list(log.rows[0])
    names = [names[x] for x in spelling.columns if x < len(names)]
    rows = [[kinds.get(type(row[x]), str)(row[x]) for x in names] for row in log.rows]
    if "time" in log.options or log.layout == "next":
        if spelling.order == "newest first":
            rows.reverse()
        # A clock without dates can't be put back in order across midnight.
        if spelling.order == "shuffled" and spelling.time != "clock":
            rows = [rows[x] for x in np.random.default_rng(0).permutation(len(rows))]
    return [names, *rows]


def line_of(cells, spelling):
    # With its default line end, the writer quotes a cell that holds either half of it.
    csv.writer(
        file := io.StringIO(), delimiter=spelling.separator, quoting=spelling.quoting
    ).writerow(cells)
    return file.getvalue().removesuffix("\r\n") + spelling.line_end


def read(source, log, spelling):
    """Returns the steps and the summary, or the error."""
    if isinstance(source, str):
        Path("log.csv").write_text(spelling.title + source, "utf-8", "replace", newline="")
        source = "log.csv"
    try:
        with (
            patch.object(sheets, "_CELLS_AT_ONCE", spelling.cells_at_once),
            redirect_stdout(io.StringIO()) as said,
        ):
            episodes = Demonstrations.from_table(source, **log.options)
    except TenonError as error:
        return error, ""
    steps = []
    for episode in episodes:
        seen = [*map(tuple, episode["observations"].tolist()), None]
        for index, pair in enumerate(zip(episode["actions"], episode["rewards"], strict=True)):
            terminated = episode["terminated"] and index == len(episode["actions"]) - 1
            steps.append(Step(seen[index], *map(float, pair), seen[index + 1], terminated))
    return steps, said.getvalue()


def told(log, spelling):
    """Between commas, a file whose every number is like 2.024 is the same as one of fractions."""
    is_alike = spelling.number == "german" and spelling.separator == ","
    return log._replace(options=log.options | {"decimal": ","}) if is_alike else log


def rounded(steps):
    return sorted(x._replace(action=round(x.action, 6), reward=round(x.reward, 6)) for x in steps)


def assert_balances(summary, steps):
    def numbers(start):
        line = next(x for x in summary.splitlines() if x.strip().startswith(start))
        return [float(x.replace(",", "")) for x in re.findall(r"-?\d[\d,.]*(?:e[+-]\d+)?", line)]

    total, *parts = numbers("Of ")
    assert total == sum(parts)
    assert total == len(Path("log.csv").read_bytes().splitlines())
    paid, ended = sum(x.reward for x in steps), sum(x.terminated for x in steps)
    for start, expected in (("Rewards", paid), ("Terminations", ended)):
        in_file, in_episodes, *parts = numbers(start)
        assert in_episodes == pytest.approx(expected, 1e-6, 1e-6)
        assert in_file == pytest.approx(in_episodes + sum(parts), 1e-5, 1e-6)


@LAW
@given(logs(), SPELLINGS)
def test_a_sound_file_gives_its_episodes_or_asks_for_the_decimal_mark(log, spelling):
    text = "".join(line_of(row, spelling) for row in cells_of(log, spelling))
    steps, summary = read(text, told(log, spelling), spelling)
    if isinstance(steps, TenonError):
        assert 'decimal="," or decimal="."' in str(steps)
        event("asked")
        mark = "," if spelling.number in ("comma", "german") else "."
        steps, summary = read(text, log._replace(options=log.options | {"decimal": mark}), spelling)
    assert rounded(steps) == rounded(log.steps)
    assert_balances(summary, steps)


@pytest.mark.slow
@LAW
@given(logs(), SPELLINGS, st.data())
def test_an_unused_column_changes_nothing(log, spelling, data):
    rows = cells_of(log, spelling)
    notes = data.draw(st.lists(NOTES, min_size=1, max_size=5))
    place = data.draw(st.integers(0, len(rows[0])))
    wider = [
        [*row[:place], notes[index % len(notes)] if index else "note", *row[place:]]
        for index, row in enumerate(rows)
    ]
    if data.draw(st.booleans()):
        sources = ("".join(line_of(row, spelling) for row in x) for x in (rows, wider))
    else:
        sources = (pd.DataFrame(x[1:], columns=x[0]) for x in (rows, wider))
    without, with_it = (str(read(source, log, spelling)[0]) for source in sources)
    assert with_it == without


def damaged(rows, kind, row, column, spelling):
    """Returns the lines that take a row's place."""
    header, cells = rows[0], rows[row].copy()
    is_a_value = header[column] in ("x", "y", "a", "r", "x2", "y2", "t")
    match kind:
        # Nothing shows that a flag is missing, or that a name or a reward is wrong.
        case "blank" if is_a_value or header[column] == "run":
            cells[column] = ""
        case "bad" if is_a_value:
            cells[column] = "Bad"
        case "wild" if header[column] == "a":
            cells[column] = "-999999999"
        case "short":
            del cells[column]
        case "long":
            cells.insert(column, "5")
        case "quote" if is_a_value and spelling.quoting == csv.QUOTE_MINIMAL:
            cells[column] = "STRAY" + cells[column]
            return [line_of(cells, spelling).replace("STRAY", '"')]
        case "lost":
            return []
        case "twice":
            return [line_of(cells, spelling)] * 2
        case "empty":
            return [spelling.line_end, line_of(cells, spelling)]
        case "header":
            return [line_of(header, spelling), line_of(cells, spelling)]
    return [line_of(cells, spelling)]


@LAW
@given(logs(), SPELLINGS, st.data())
def test_a_damaged_file_gives_fewer_steps_and_a_balanced_account_or_names_the_cause(
    log, spelling, data
):
    rows = cells_of(log, spelling)
    lines = [[line_of(row, spelling)] for row in rows]
    # Without times, nothing shows a lost or a repeated line, nor does anything show a lost flag's.
    can_tell = "time" in log.options and log.layout not in ("next", "tags")
    kinds = st.sampled_from([x for x in DAMAGE if can_tell or x not in ("lost", "twice")])
    for _ in range(data.draw(st.integers(1, 3))):
        row, column = (
            data.draw(st.integers(1, len(rows) - 1)),
            data.draw(st.integers(0, len(rows[0]) - 1)),
        )
        lines[row] = damaged(rows, data.draw(kinds), row, column, spelling)
    text = "".join(line for each in lines for line in each)
    if data.draw(st.booleans()):
        text = text[: -data.draw(st.integers(1, 12))]

    steps, summary = read(text, told(log, spelling), spelling)
    if isinstance(steps, TenonError):
        event("refused")
        assert re.search(r"line \d+|decimal=|day_first=|Nearly all rows", str(steps))
        return
    assert_balances(summary, steps)
    truth = rounded(log.steps + log.variants)
    assert len({step.observation for step in steps}) == len(steps)
    for step in rounded(steps):
        # A terminal state's observation may be missing.
        assert step in truth or (
            step.terminated and step in [x._replace(outcome=None) for x in truth]
        ), summary
