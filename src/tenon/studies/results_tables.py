"""Writes `Results` as text, as CSV and as LaTeX."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import combinations, starmap
from typing import TYPE_CHECKING

import numpy as np

from tenon.errors import aligned, one_line
from tenon.studies.statistics import profile

if TYPE_CHECKING:
    from tenon.studies.results import Results

Table = list[list[str]]

_LEVELS = np.array([0.25, 0.5, 0.75, 0.9])
_FEW_RUNS = 5


def _greek_name(letter: str) -> str:
    return unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")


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
    "±": r"$\pm$",
    # LaTeX has no omicron, and no command for a capital that looks like a Latin one.
    **{x: f"$\\{_greek_name(x)}$" for x in "αβγδεζηθικλμνξπρστυφχψω"},
    **{x: f"$\\{_greek_name(x).title()}$" for x in "ΓΔΘΛΞΠΣΥΦΨΩ"},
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
    rows: list[list[object]] = [["statistic", "method", "of", "value", "low", "high", "seed"]]
    for method, own in results.aggregates.items():
        rows += [[name, method, "", *estimate] for name, estimate in own.items()]
    rows += [["improvement", *pair, *x] for pair, x in results.improvements.items()]
    for method, shares in results.profiles.items():
        pairs = zip(results.thresholds.tolist(), shares.T.tolist(), strict=True)
        rows += [["profile", method, threshold, *estimate] for threshold, estimate in pairs]
    for (method, task), seeds in results.seeds.items():
        runs = zip(results.returns[method][task], seeds, strict=True)
        rows += [["return", method, task, x, "", "", seed] for x, seed in runs]
    rows += [["reference", "", task, "", *pair] for task, pair in results.references.items()]
    text = io.StringIO()
    padded = (map(_inert, row + [""] * (len(rows[0]) - len(row))) for row in rows)
    csv.writer(text, lineterminator="\n").writerows(padded)
    return text.getvalue().rstrip()


def _inert(cell: object) -> object:
    """Keeps a spreadsheet from taking a name for a formula."""
    if not isinstance(cell, str):
        return cell
    return "'" * cell.startswith(("=", "+", "-", "@")) + one_line(cell)


def _tables(results: "Results") -> Iterator[tuple[str, Table]]:
    methods, aggregates = results.methods, results.aggregates
    shown = ("{:.2f} [{:.2f}, {:.2f}]" if max(_counts(results)) > 1 else "{:.2f}").format
    tasks = f"{len(results.tasks)} task" + "s" * (len(results.tasks) > 1)
    yield (
        f"Normalized evaluation return over {tasks}",
        [
            ["method", *aggregates[methods[0]]],
            *([x, *starmap(shown, aggregates[x].values())] for x in methods),
        ],
    )
    if pairs := list(combinations(methods, 2)):
        ordered = (max(x, x[::-1], key=lambda y: results.improvements[y].value) for x in pairs)
        rows = [[*pair, shown(*results.improvements[pair])] for pair in ordered]
        yield (
            "Probability of improvement",
            [["a run of", "beats one of", "with probability"], *rows],
        )
    shares = ([x, *map("{:.2f}".format, profile(results.scores(x), _LEVELS))] for x in methods)
    yield (
        "Performance profile: the share of runs with a normalized return above each level",
        [["method", *map(str, _LEVELS)], *shares],
    )
    yield (
        "Mean evaluation return, and its standard deviation between runs",
        [["task", *methods, "0 and 1 are"], *(_of_a_task(results, x) for x in results.tasks)],
    )


def _of_a_task(results: "Results", task: str) -> list[str]:
    runs = [results.returns[method][task] for method in results.methods]
    largest = max(abs(x) for own in runs for x in own) or 1
    shown = f"{{:.{max(3 - int(np.floor(np.log10(largest))), 0)}f}}".format
    cells = (shown(np.mean(x)) + (f" ± {shown(np.std(x, ddof=1))}" if x[1:] else "") for x in runs)
    return [task, *cells, "{:.5g} and {:.5g}".format(*results.references[task])]


def _counts(results: "Results") -> list[int]:
    return list(map(len, results.seeds.values()))


def _notes(results: "Results") -> Iterator[str]:
    counts = _counts(results)
    runs = str(min(counts)) + f" to {max(counts)}" * (max(counts) > min(counts))
    if max(counts) == 1:
        yield "One run on each task gives no intervals. Train several seeds."
    else:
        yield f"Brackets hold 95% stratified bootstrap intervals, from {runs} runs on each task."
        yield from ["With so few runs, the intervals are too narrow."] * (min(counts) < _FEW_RUNS)
    if not results.has_own_references:
        yield "Each task's lowest and highest return of any run count as 0 and 1."
    yield from (
        f"All runs tie on {task}, and each counts as 1."
        for task, (low, high) in results.references.items()
        if low == high
    )
    yield from (
        f"{count} runs of {x} exceeded a limit."
        for x, count in results.over_a_limit.items()
        if count
    )
