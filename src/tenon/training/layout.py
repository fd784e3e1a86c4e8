"""The names of the files in a run's folder."""

from dataclasses import dataclass
from pathlib import Path

from tenon.errors import TenonError

SETTINGS = "settings.toml"
METRICS = "metrics.jsonl"
LATEST = "latest.tenon"
BEST = "best.tenon"
EVENTS = "events.out.tfevents.*"
STUDY = "study.toml"


@dataclass(frozen=True)
class Overwritable:
    """A folder whose run the user has asked to replace. It is deleted once the new one starts."""

    path: Path

    def __fspath__(self) -> str:
        return str(self.path)


def run_files(folder: Path) -> list[Path]:
    return [
        file for name in (SETTINGS, METRICS, BEST, EVENTS, LATEST) for file in folder.glob(name)
    ]


def require_no_run(folder: Path) -> None:
    if folder.exists() and not folder.is_dir():
        raise TenonError(f"{folder} is a file, and a run needs a folder. Choose another name.")
    if (folder / STUDY).exists():
        raise TenonError(
            f"{folder} already holds a study. Choose another folder, go on with that study "
            "(--resume), or replace it with another (--overwrite)."
        )
    if files := run_files(folder):
        raise TenonError(
            f"{folder} already holds a run ({files[-1].name}). Choose another folder, go on with "
            "that run (--resume, or tenon.load(folder, run_dir=folder)), or pass --overwrite."
        )


def checkpoint_at(path: Path) -> Path:
    """A folder stands for its latest checkpoint."""
    return path / LATEST if path.is_dir() else path
