"""`study`, `tune` and `plot`, which run the commands of those kinds from Python."""

import os
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import TYPE_CHECKING, Any

from tenon.cli import plot as plotting
from tenon.cli import train
from tenon.cli import tune as tuning
from tenon.cli.given import Given
from tenon.cli.options import merge
from tenon.errors import TenonError
from tenon.settings.config import read_config
from tenon.settings.values import PATH
from tenon.studies.design import METHOD
from tenon.studies.results import Results

if TYPE_CHECKING:
    from matplotlib.figure import Figure

PathLike = str | os.PathLike[str]


def study(
    env: Any,
    algorithm: Any,
    *,
    steps: float,
    out: PathLike,
    seeds: Iterable[int] | str = range(5),
    **options: Any,
) -> Results:
    """Trains each method on each task with each seed, on all cores, and compares the methods.

    Args:
        env: An id, a class, a function or an `FMU`, as for `Agent`. For several tasks, pass a
            list, or a mapping that names the classes, functions and FMUs.
        algorithm: An algorithm such as `PPO()` or your own, or a mapping from names to several.
        steps: The steps of each run.
        out: The study's folder.
        seeds: The seeds to train.
        options: Any other key of a config file, such as `grid`, `evaluate_every`, `wrappers`,
            `jobs` or `resume`. Where a file names code, pass the class or function itself.
    """
    given = Given()
    config, grid = given.plain(options), dict[str, Any]()
    if isinstance(env, Mapping):
        grid["env"] = [given.environment(each, str(name)) for name, each in env.items()]
    elif isinstance(env, list | tuple):
        grid["env"] = list(map(given.environment, env))
    else:
        config["env"] = given.environment(env)
    if isinstance(algorithm, Mapping):
        grid[METHOD] = [{"name": str(x), **given.algorithm(y)} for x, y in algorithm.items()]
    else:
        config |= given.algorithm(algorithm)
    config |= {"steps": steps, "out": os.fspath(out), "seeds": given.plain(seeds)}
    if grid := grid | config.pop("grid", {}):
        config["grid"] = grid
    with given, _in_pythons_terms():
        train.run_with(config, {}, given.prepare)
    return Results(out)


def tune(env: Any, algorithm: Any, *, steps: float, out: PathLike, **options: Any) -> Any:
    """Searches for good hyperparameters, and returns the algorithm with the best ones.

    The settings that `algorithm` has are kept, and the others are varied. `steps` is the length of
    a trial, and `options` are the other keys of `tenon tune`, such as `trials` and `search`.
    """
    given = Given()
    config = given.plain(options) | given.algorithm(algorithm) | {"env": given.environment(env)}
    with given, _in_pythons_terms():
        tuning.run_with(config | {"steps": steps, "out": os.fspath(out)}, {}, given.prepare)
        return merge(read_config(PATH.read("out", out) / tuning.BEST), {})[1].players()


def plot(
    *runs: PathLike,
    out: PathLike | None = None,
    metrics: Sequence[str] = (),
    by: str = "steps",
    points: int = plotting.DEFAULT_POINTS,
    references: Mapping[str, float] | None = None,
    diagnostics: bool = False,
) -> "Figure":
    """Draws the learning curves of runs and studies, and returns the Matplotlib figure.

    Args:
        runs: Their folders.
        out: A .pdf, .svg or .png to write.
        metrics: What to draw. The default is the return.
        by: `"steps"` or `"time"`, for the horizontal axis.
        points: The most points in a curve. Fewer make it smoother.
        references: Levels to draw across the first panel, by name.
        diagnostics: Whether to draw all the other metrics too.
    """
    names = [metrics] if isinstance(metrics, str) else list(metrics)
    with _in_pythons_terms():
        return plotting.curves_of(runs, out, names, by, points, references or {}, diagnostics)


@contextmanager
def _in_pythons_terms() -> Iterator[None]:
    """Rewords the flags that an error names as arguments."""

    def argument(flag: re.Match[str]) -> str:
        name = flag[1].replace("-", "_")
        return f"{name}=True" if name in ("resume", "overwrite") else name

    try:
        yield
    except TenonError as error:
        text = re.sub(
            r"command again with: --out .* --resume", "call again with --resume", str(error)
        )
        raise TenonError(
            re.sub(r"(?<![^\s(])--([a-z][a-z-]*)", argument, text)
        ) from error.__cause__
