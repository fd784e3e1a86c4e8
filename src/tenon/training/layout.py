"""The names of the files in a run's folder."""

import re
from dataclasses import dataclass
from pathlib import Path

from tenon.errors import TenonError, quoted

SETTINGS = "settings.toml"
METRICS = "metrics.jsonl"
LATEST = "latest.tenon"
BEST = "best.tenon"
EVENTS = "events.out.tfevents.*"
FAILURES = "failures.log"
STUDY = "study.toml"
SEARCH = "tune.toml"


@dataclass(frozen=True)
class Overwritable:
    """A folder whose run will be replaced. The old run is deleted once the new one is saved."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


def best_of_stage(stage: int | str) -> str:
    """Returns the file name of the best policy of a stage that `set_env` has ended."""
    return f"best-stage-{stage}.tenon"


def latest_of_stage(stage: int | str) -> str:
    """Returns the file name of the final checkpoint of a stage that `set_env` has ended."""
    return f"latest-stage-{stage}.tenon"


def whole_beside(file: Path) -> Path:
    """Returns the path of the full checkpoint for the stage that `file` belongs to."""
    stage = re.fullmatch(r"(?:best|latest)-stage-(\d+)\.tenon", file.name)
    return file.with_name(latest_of_stage(stage[1]) if stage else LATEST)


def run_files(folder: Path) -> list[Path]:
    names = (
        SETTINGS,
        METRICS,
        FAILURES,
        EVENTS,
        best_of_stage("*"),
        latest_of_stage("*"),
        BEST,
        LATEST,
    )
    return [file for name in names for file in folder.glob(name)]


def require_a_folder(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise TenonError(f"{folder} is a file, and a run needs a folder. Choose another name.")


def require_no_study(folder: Path) -> None:
    require_a_folder(folder)
    if (folder / SEARCH).exists():
        raise TenonError(
            f"{folder} already holds a search. Choose another folder, or go on with that one "
            "(tenon tune --resume)."
        )
    if (folder / STUDY).exists():
        raise TenonError(
            f"{folder} already holds a study. Choose another folder, go on with that study "
            "(--resume), or replace it with another (--overwrite, with --seeds or a grid)."
        )


def require_no_run(folder: Path) -> None:
    require_no_study(folder)
    if (folder / LATEST).exists():
        raise TenonError(
            f"{folder} already holds a run ({LATEST}). Choose another folder, go on with that run "
            "(--resume, or tenon.load(folder, run_dir=folder)), or pass --overwrite."
        )
    if files := run_files(folder):
        best = folder / BEST
        salvage = f" To begin with its best policy, add: --start-from {quoted(best)}"
        raise TenonError(
            f"{folder} already holds a run's {files[-1].name}, but no {LATEST} to go on from. Put "
            "that back, choose another folder, or begin again with --overwrite."
            + (salvage if best.exists() else "")
        )


def checkpoint_at(path: Path) -> Path:
    """Returns the latest checkpoint if `path` is a folder, and otherwise `path`."""
    return path / LATEST if path.is_dir() else path


def runs_in(study: Path) -> list[Path]:
    return sorted([*study.glob("seed-*/"), *study.glob("*/seed-*/")])
