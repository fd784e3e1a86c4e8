"""Writes `Results` as text, as CSV and as LaTeX."""

import csv
import io
import re
from collections.abc import Iterator
from itertools import combinations
from typing import TYPE_CHECKING

import numpy as np

from tenon.errors import aligned, one_line
from tenon.studies.statistics import Estimate, profile

if TYPE_CHECKING:
    from tenon.studies.results import Results

Table = list[list[str]]

_LEVELS = np.array([0.25, 0.5, 0.75, 0.9])
_FEW_RUNS = 5
_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "]": "{]}",
    "*": "{*}",
}


def as_text(results: "Results") -> str:
    parts = [f"{title}\n{aligned(table)}" for title, table in _tables(results)]
    return "\n\n".join([*parts, "\n".join(_notes(results))])


def as_latex(results: "Results") -> str:
    """Returns a `table` for each of the tables. They need the package booktabs."""

    def escaped(text: str) -> str:
        text = "".join(_LATEX.get(character, character) for character in one_line(text))
        return re.sub(r"(?<![\w-])-(?=\d)", "$-$", text)

    lines = [r"% These tables need \usepackage{booktabs}."]
    for index, (title, table) in enumerate(_tables(results)):
        head, *rows = (" & ".join(map(escaped, row)) + r" \\" for row in table)
        caption = " ".join([f"{title}.", *(_notes(results) if not index else ())])
        lines += [
            "",
            r"\begin{table}",
            r"\centering\small",
            rf"\caption{{{escaped(caption)}}}",
            rf"\begin{{tabular}}{{l{'c' * (len(table[0]) - 1)}}}",
            *(r"\toprule", head, r"\midrule", *rows, r"\bottomrule"),
            r"\end{tabular}",
            r"\end{table}",
        ]
    return "\n".join(lines)


def as_csv(results: "Results") -> str:
    """Returns one row for each number, with all of its digits."""
    rows: list[list[object]] = [["statistic", "method", "of", "value", "low", "high"]]
    for method, own in results.aggregates.items():
        rows += [[name, method, "", *estimate] for name, estimate in own.items()]
    rows += [["improvement", *pair, *x] for pair, x in results.improvements.items()]
    for method, shares in results.profiles.items():
        pairs = zip(results.thresholds.tolist(), shares.T.tolist(), strict=True)
        rows += [["profile", method, threshold, *estimate] for threshold, estimate in pairs]
    for method, by_task in results.returns.items():
        rows += [["return", method, task, x, "", ""] for task, own in by_task.items() for x in own]
    rows += [["reference", "", task, "", *pair] for task, pair in results.references.items()]
    text = io.StringIO()
    csv.writer(text, lineterminator="\n").writerows([map(_inert, row) for row in rows])
    return text.getvalue().rstrip()


def _inert(cell: object) -> object:
    """Keeps a spreadsheet from taking a name for a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.startswith(("=", "+", "-", "@")) + one_line(cell)


def _tables(results: "Results") -> Iterator[tuple[str, Table]]:
    methods, aggregates = results.methods, results.aggregates
    tasks = f"{len(results.tasks)} task" + "s" * (len(results.tasks) > 1)
    yield (
        f"Normalized evaluation return over {tasks}",
        [
            ["method", *aggregates[methods[0]]],
            *([x, *map(_shown, aggregates[x].values())] for x in methods),
        ],
    )
    if pairs := list(combinations(methods, 2)):
        ordered = (max(x, x[::-1], key=lambda y: results.improvements[y].value) for x in pairs)
        rows = [[*pair, _shown(results.improvements[pair])] for pair in ordered]
        yield (
            "Probability of improvement",
            [["a run of", "beats one of", "with probability"], *rows],
        )
    shares = ([x, *map("{:.2f}".format, profile(results.scores(x), _LEVELS))] for x in methods)
    yield (
        "Performance profile: the share of runs with a normalized return above each level",
        [["method", *map(str, _LEVELS)], *shares],
    )
    by_task = (
        [
            task,
            *(f"{np.mean(results.returns[x][task]):.5g}" for x in methods),
            "{:.5g} and {:.5g}".format(*results.references[task]),
        ]
        for task in results.tasks
    )
    yield "Mean evaluation return", [["task", *methods, "0 and 1 are"], *by_task]


def _notes(results: "Results") -> Iterator[str]:
    counts = [len(own) for by_task in results.returns.values() for own in by_task.values()]
    runs = str(min(counts)) + f" to {max(counts)}" * (max(counts) > min(counts))
    yield f"Brackets hold 95% stratified bootstrap intervals, from {runs} runs on each task."
    if min(counts) < _FEW_RUNS:
        yield "With so few runs, the intervals are too narrow."
    if not results.has_own_references:
        yield "Each task's lowest and highest return of any run count as 0 and 1."
    yield from (
        f"{count} runs of {x} exceeded a limit."
        for x, count in results.over_a_limit.items()
        if count
    )


def _shown(estimate: Estimate) -> str:
    return "{:.2f} [{:.2f}, {:.2f}]".format(*estimate)
