"""`Results`, which compares the methods of finished studies over all of their tasks."""

import os
from collections.abc import Mapping, Sequence
from functools import cached_property, partial
from itertools import permutations
from pathlib import Path
from typing import Any

import numpy as np

from tenon.errors import TenonError, brief, nearest, needing, warn
from tenon.settings.values import NUMBER, PATH, several
from tenon.storage.figures import IMAGES
from tenon.storage.files import replacing
from tenon.studies import names, statistics
from tenon.studies.folder import StudyFolder
from tenon.studies.results_tables import as_csv, as_latex, as_text
from tenon.studies.statistics import Estimate, bootstrapped

PathLike = str | os.PathLike[str]

AGGREGATES = {
    "IQM": statistics.iqm,
    "median": statistics.median,
    "mean": statistics.mean,
    "optimality gap": statistics.optimality_gap,
}
_THRESHOLDS = 101
_REFERENCES = several(NUMBER, "a low and a high return, such as 20,500", 2)


class Results:
    """The scores of one or more studies, normalized and compared as Agarwal et al. (2021) advise.

    A task is an environment with its arguments, and a method is any other point of a grid. `print`
    shows the tables. Every interval is of 95%, by a bootstrap that is stratified by task.

    Args:
        studies: A study's folder, a list of them, or a mapping from methods' names to them.
        normalize: For each task, the returns that count as 0 and 1, such as random play's and an
            expert's. By default they are the lowest and the highest return of any run on it.

    Attributes:
        returns: The runs' returns, by method and then by task, in the order of the seeds.
        seeds: Those seeds, by the pair of a method and a task.
        references: For each task, the returns that count as 0 and 1.
    """

    def __init__(
        self,
        studies: PathLike | Sequence[PathLike] | Mapping[str, PathLike],
        *,
        normalize: Mapping[str, Sequence[float]] | None = None,
    ) -> None:
        self.over_a_limit: dict[str, int] = {}
        self.seeds: dict[tuple[str, str], list[int]] = {}
        self.returns = self._read(studies)
        self.methods, self.tasks = list(self.returns), list(next(iter(self.returns.values())))
        self.has_own_references = normalize is not None
        self.references = self._extremes() if normalize is None else self._checked(normalize)

    def scores(self, method: str) -> list[np.ndarray]:
        """Returns a method's normalized scores, as an array of runs for each of `tasks`."""
        if method not in self.returns:
            known = ", ".join(self.methods)
            raise TenonError(f"There is no method {brief(method)}. The methods are: {known}.")
        own = ((self.returns[method][task], *self.references[task]) for task in self.tasks)
        # If all runs tie on a task, each has the best return that is known.
        return [(np.array(x) - low) / (high - low or 1) + (high == low) for x, low, high in own]

    @cached_property
    def aggregates(self) -> dict[str, dict[str, Estimate]]:
        """By method, its "IQM", "median", "mean" and "optimality gap", as `(value, low, high)`."""
        return {
            method: {name: _estimate(x, self.scores(method)) for name, x in AGGREGATES.items()}
            for method in self.methods
        }

    @cached_property
    def improvements(self) -> dict[tuple[str, str], Estimate]:
        """For each pair of methods, the chance that a run of the first beats one of the second."""
        found: dict[tuple[str, str], Estimate] = {}
        for pair in permutations(self.methods, 2):
            if other := found.get(pair[::-1]):
                found[pair] = Estimate(1 - other.value, 1 - other.high, 1 - other.low)
            else:
                found[pair] = _estimate(statistics.improvement, *map(self.scores, pair))
        return found

    @cached_property
    def thresholds(self) -> np.ndarray:
        """The normalized scores at which `profiles` are measured, from 0 or less to 1 or more."""
        everyones = np.concatenate([x for method in self.methods for x in self.scores(method)])
        return np.linspace(min(everyones.min(), 0), max(everyones.max(), 1), _THRESHOLDS)

    @cached_property
    def profiles(self) -> dict[str, np.ndarray]:
        """By method, the share of its runs above each threshold, as rows `[value, low, high]`."""
        above = partial(statistics.profile, thresholds=self.thresholds)
        return {method: bootstrapped(above, self.scores(method)) for method in self.methods}

    def save(self, path: PathLike) -> None:
        """Writes the tables to a .txt, .csv or .tex file, or a figure to a .pdf, .svg or .png."""
        path = PATH.read("path", path)
        writers = {".txt": as_text, ".csv": as_csv, ".tex": as_latex}
        if (suffix := path.suffix.lower()) in IMAGES:
            with needing("plot", "Plotting"):
                from tenon.studies.results_figure import draw
            draw(self, path)
        elif suffix in writers:
            with replacing(path) as unfinished:
                unfinished.write_text(writers[suffix](self) + "\n", "utf-8")
        else:
            raise TenonError(f"{path} must end in one of: {', '.join([*writers, *IMAGES])}.")

    def __str__(self) -> str:
        return as_text(self)

    __repr__ = __str__

    def _read(self, studies: Any) -> dict[str, dict[str, list[float]]]:
        found: dict[str, dict[str, list[float]]] = {}
        owners: dict[tuple[str, str], Path] = {}
        lengths: dict[str, set[int]] = {}
        wrappings: dict[str, set[tuple[str, ...]]] = {}
        for label, study in _labelled(studies):
            (runs, steps), missing = names.runs_of(study), []
            has_one_method = len({run.method for run in runs}) == 1
            for name, task, method, wrappers in runs:
                method = method if not label else label if has_one_method else f"{label}: {method}"
                if owners.setdefault((method, task), study) != study:
                    raise TenonError(
                        f"{owners[method, task]} and {study} both have a method called {method}. "
                        f"Name them, as in first={owners[method, task]}, or by a mapping in Python."
                    )
                own = found.setdefault(method, {}).setdefault(task, [])
                lengths.setdefault(task, set()).add(steps)
                wrappings.setdefault(task, set()).add(wrappers)
                score = StudyFolder(study).score(name, steps)
                if score is None or not np.isfinite(score.value):
                    missing.append(name)
                    continue
                own.append(score.value)
                self.seeds.setdefault((method, task), []).append(int(name.rpartition("-")[2]))
                self.over_a_limit[method] = self.over_a_limit.get(method, 0) + bool(score.excess)
            if missing:
                warn(
                    f"In {study}, {len(missing)} of {len(runs)} runs have failed or aren't "
                    f"finished, such as {missing[0]}. Leaving them out may flatter their method."
                )
        tasks = names.told_apart(list(lengths))
        for task in (task for task in tasks if len(lengths[task]) > 1):
            warn(f"On {tasks[task]}, the methods trained for {sorted(lengths[task])} steps.")
        for task in (task for task in tasks if len(wrappings[task]) > 1):
            warn(
                f"On {tasks[task]}, the studies were scored through different wrappers, which may "
                "change rewards. Make those methods of one study, which scores beneath them."
            )
        for method, task in ((x, y) for x in found for y in tasks if not found[x].get(y)):
            raise TenonError(
                f"{method} has no finished run on {tasks[task]}, and methods are compared on the "
                "same tasks. Train it there, or resume its study."
            )
        self.seeds = {(method, tasks[task]): x for (method, task), x in self.seeds.items()}
        return {x: {shown: found[x][task] for task, shown in tasks.items()} for x in found}

    def _extremes(self) -> dict[str, tuple[float, float]]:
        pooled = {x: [y for own in self.returns.values() for y in own[x]] for x in self.tasks}
        return {task: (min(returns), max(returns)) for task, returns in pooled.items()}

    def _checked(self, given: Mapping[str, Sequence[float]]) -> dict[str, tuple[float, float]]:
        references = {}
        for task in self.tasks:
            # An environment's name covers all of its tasks that aren't named.
            if (name := task if task in given else task.partition(", ")[0]) not in given:
                raise TenonError(
                    f"normalize lacks the task {brief(task)}.{nearest(task, map(str, given))} Give "
                    f"every task's low and high return: {'; '.join(self.tasks)}."
                )
            pair = _REFERENCES.read(f"normalize's {name}", given[name])
            if len(pair) != 2 or pair[0] >= pair[1]:
                raise TenonError(
                    f"normalize's {name} must be the return that counts as 0, and then a higher "
                    f"one that counts as 1, not {pair}."
                )
            references[task] = pair
        return references


def _estimate(statistic: Any, *methods: statistics.Scores) -> Estimate:
    return Estimate(*bootstrapped(statistic, *methods).tolist())


def _labelled(studies: Any) -> list[tuple[str, Path]]:
    if isinstance(studies, Mapping):
        pairs = [(str(label), study) for label, study in studies.items()]
    else:
        pairs = [("", x) for x in (studies if isinstance(studies, list | tuple) else [studies])]
    if not pairs:
        raise TenonError("studies is empty. Pass a study's folder.")
    read = [(label, PATH.read("studies", study)) for label, study in pairs]
    # The command names a folder that has no name of its own after itself.
    return list(dict.fromkeys(("" if x and Path(x) == y else x, y) for x, y in read))
