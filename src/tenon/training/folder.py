"""The hook that keeps a run's folder: its settings, its metrics and its checkpoints."""

import math
import os
import shutil
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenon import checkpoint
from tenon.learners.learner import Metrics
from tenon.settings.config import config_text
from tenon.settings.values import PATH
from tenon.storage.files import PARTIAL, replacing, writing
from tenon.training import layout
from tenon.training.metrics import MetricsLog
from tenon.training.run import Run

SAVE_INTERVAL = 5.0
"""Seconds between checkpoints, unless they take so long that they must be rarer."""

_LARGEST_SHARE_SAVING = 0.03


def _folder_state(folder: Path) -> dict[str, Any]:
    # `agent.save` may have written the file, and knows of no folder.
    (saved,) = checkpoint.peek(folder / layout.LATEST, "folder")
    return saved or {"best_return": -math.inf, "origin": None, "target": 0}


def planned_steps(folder: Path) -> tuple[int, int]:
    """The steps at which the folder's run began, and at which it was last told to end."""
    saved = _folder_state(folder)
    return saved["origin"]["steps"] if saved["origin"] else 0, saved["target"]


class RunFolder:
    def __init__(self, folder: os.PathLike[str] | str, run: Run, loaded_from: Path | None) -> None:
        path = PATH.read("run_dir", folder)
        self._path, self._run = path.absolute(), run
        self._overwrite = isinstance(folder, layout.Overwritable)
        self._target = self._steps
        self._best_return = -math.inf
        self._unsaved_best: dict[str, Any] | None = None
        self._next_save = 0.0
        self._origin: Any = loaded_from and {
            "path": str(loaded_from.absolute()),
            "steps": self._steps,
        }
        """The checkpoint that the folder's run began from."""
        self._is_ours = bool(loaded_from) and not self._overwrite and self._holds_this_run()
        if self._is_ours:
            saved = _folder_state(path)
            self._best_return, self._origin = saved["best_return"], saved["origin"]
        elif not self._overwrite:
            layout.require_no_run(path)

    @property
    def _steps(self) -> int:
        return self._run.trainer.steps

    @contextmanager
    def __call__(self, target: int) -> Iterator[Callable[[Metrics], None]]:
        self._target = target
        if not self._is_ours:
            with writing(self._path):
                for file in layout.run_files(self._path) if self._overwrite else ():
                    file.unlink()
            layout.require_no_run(self._path)
            # First, so that whenever the folder holds anything there is something to resume.
            self._save()
            self._is_ours = True
        self._write_settings()
        with writing(self._path):
            for leftover in self._path.glob(f".*{PARTIAL}"):
                shutil.rmtree(leftover)
        with MetricsLog(self._path, self._steps) as log:

            def report(metrics: Metrics) -> None:
                log.write(metrics)
                score = metrics.get("episode_return", -math.inf)
                # The policy of a learner that never plays is always its best so far.
                if score > self._best_return or self._run.trainer.offline:
                    self._best_return = score
                    self._unsaved_best = self._run.snapshot(policy_only=True)
                if time.monotonic() >= self._next_save:
                    self._save()

            try:
                yield report
            except Exception:
                # An error leaves the agent whole. A second Ctrl-C, which is no Exception, may not.
                self._save()
                raise
            self._save()

    def _save(self) -> None:
        began = time.monotonic()
        if self._unsaved_best is not None:
            checkpoint.write(self._path / layout.BEST, self._unsaved_best)
            self._unsaved_best = None
        ours = {"best_return": self._best_return, "origin": self._origin, "target": self._target}
        checkpoint.write(self._path / layout.LATEST, self._run.snapshot() | {"folder": ours})
        duration = time.monotonic() - began
        self._next_save = began + max(SAVE_INTERVAL, duration / _LARGEST_SHARE_SAVING)

    def _write_settings(self) -> None:
        run, origin, target = self._run, self._origin, self._target
        options: dict[str, Any] = {
            "env": run.env_record.name,
            "seed": run.seed,
            "num_envs": run.num_envs,
        }
        if lost := run.env_record.lost_kwargs:
            # Better a file that must be completed than one that silently makes another run.
            options["env"] = f"<{options['env']} with its arguments {', '.join(lost)}>"
        if origin is None:
            options |= {"steps": target}
            options |= {"start_from": run.started_from} if run.started_from else {}
        else:
            options |= {"steps": target - origin["steps"], "load_path": origin["path"]}
        text = config_text(options | run.seating.config(), run.env_record.kwargs)
        with replacing(self._path / layout.SETTINGS) as partial:
            partial.write_text(text, encoding="utf-8")

    def _holds_this_run(self) -> bool:
        latest, trainer = self._path / layout.LATEST, self._run.trainer
        if not (latest.exists() and self._run.is_whole):
            return False
        # No two runs take the same time to the nanosecond.
        return checkpoint.peek(latest, "steps", "seconds") == [trainer.steps, trainer.seconds]
