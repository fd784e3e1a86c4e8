"""The hook that writes a run folder's settings, metrics and checkpoints."""

import json
import math
import os
import shutil
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import partial
from pathlib import Path
from typing import Any

from tenon import checkpoint
from tenon.envs import no_simulator
from tenon.errors import TenonError
from tenon.learners.additions import Metrics
from tenon.settings.config import config_text
from tenon.settings.values import PATH
from tenon.storage.files import PARTIAL, despite_readers, replacing, writing
from tenon.storage.locking import locked, require_unlocked
from tenon.training import layout
from tenon.training.best import Best
from tenon.training.metrics import MetricsLog
from tenon.training.run import Run
from tenon.training.scoring import evaluation_score

SAVE_INTERVAL = 5.0
"""Seconds between checkpoints. The interval grows if saving is slow."""

_LARGEST_SHARE_SAVING = 0.03


def _folder_state(folder: Path) -> dict[str, Any]:
    # A file that `agent.save` wrote has no folder state.
    (saved,) = checkpoint.peek(folder / layout.LATEST, "folder")
    return saved or {"origin": None, "target": 0}


def planned_steps(folder: Path) -> tuple[int, int]:
    """Returns the step at which the folder's run began, and its most recent target step."""
    saved = _folder_state(folder)
    return saved["origin"]["steps"] if saved["origin"] else 0, saved["target"]


def planned_evaluation(folder: Path) -> dict[str, Any]:
    """Returns the options that the folder's run was last evaluated with."""
    return _folder_state(folder).get("evaluation") or {}


class RunFolder:
    def __init__(self, folder: os.PathLike[str] | str, run: Run, loaded_from: Path | None) -> None:
        path = PATH.read("run_dir", folder)
        self._path, self._run = path.absolute(), run
        self._overwrite = isinstance(folder, layout.Overwritable)
        self._target = self._steps
        self._best, self._stage, self._is_open = Best(), run.stage, False
        self._unsaved_best: dict[str, Any] | None = None
        self._next_save, self._steps_before_the_stage = 0.0, 0
        self._origin: Any = loaded_from and {
            "path": str(loaded_from.absolute()),
            "steps": self._steps,
        }
        """The checkpoint that the folder's run began from."""
        self._last_saved: list[Any] | None = None
        """The stamp of the folder's latest checkpoint, once this run owns the folder."""
        self._unlogged: str | None = None
        """The latest metrics as JSON, if writing them failed and has to be retried."""
        require_unlocked(path)
        if self._overwrite:
            layout.require_no_study(path)
        elif loaded_from and run.is_whole and self._stamp_in_folder() == self._stamp:
            saved, self._last_saved = _folder_state(path), self._stamp
            self._best, self._origin = Best.restore(saved), saved["origin"]
            self._unlogged, self._target = saved.get("unlogged"), saved["target"]
        else:
            layout.require_no_run(path)

    @property
    def _steps(self) -> int:
        return self._run.trainer.steps

    @property
    def _stamp(self) -> list[Any]:
        """An identifier for a checkpoint. No two runs take the same time to the nanosecond."""
        return [self._steps, self._run.trainer.seconds]

    def _stamp_in_folder(self) -> list[Any] | None:
        latest = self._path / layout.LATEST
        return checkpoint.peek(latest, "steps", "seconds") if latest.exists() else None

    @contextmanager
    def __call__(self, target: int) -> Iterator[Callable[[Metrics], None]]:
        self._target = target
        with locked(self._path):
            self._best.begin(self._run)
            self._claim()
            self._stage = self._run.stage
            with despite_readers():
                self._write_settings()
            with writing(self._path):
                for leftover in self._path.glob(f".*{PARTIAL}"):
                    shutil.rmtree(leftover)
            with self._opened_log() as log:
                try:
                    self._is_open = True
                    yield partial(self._report, log)
                except Exception:
                    # After an error the agent is consistent, and can be saved. After a second
                    # Ctrl-C, which isn't an Exception, it may not be.
                    self._save()
                    raise
                finally:
                    self._is_open = False
                self._save()

    def _claim(self) -> None:
        """Claims the folder, or checks that no other run has used it between calls of `learn`."""
        if self._last_saved is None:
            (layout.require_no_study if self._overwrite else layout.require_no_run)(self._path)
            # Save a checkpoint first, so that a folder with any files in it can be resumed.
            self._save_latest(superseded=layout.run_files(self._path))
        elif self._stamp_in_folder() not in (None, self._last_saved, self._stamp):
            raise TenonError(
                f"Another training has saved to {self._path} since this agent last used it. Go on "
                "from that with tenon.load(folder, run_dir=folder), or save this agent and load "
                "it with another run_dir."
            )

    @contextmanager
    def _opened_log(self) -> Iterator[MetricsLog]:
        last = json.loads(self._unlogged or "{}")
        # Interim reports include the steps of a paused rollout.
        held = self._steps + self._run.waiting
        is_owed = last.get("steps", math.inf) <= held
        # The unlogged metrics may have reached one of the log's two files, so truncate both first.
        with MetricsLog(self._path, last["steps"] - 1 if is_owed else held) as log:
            if is_owed:
                self._log(log, last)
            yield log

    def _report(self, log: MetricsLog, metrics: Metrics) -> None:
        run = self._run
        if self._best.is_beaten(run, metrics):
            self._unsaved_best = run.snapshot(policy_only=True) | {
                "selected_on": run.evaluation.evaluate_episodes if run.evaluation else 0
            }
        if run.evaluation and run.evaluation.stops_at(*evaluation_score(run.seating, metrics)):
            self._target = self._steps
        self._log(log, metrics)
        if time.monotonic() >= self._next_save:
            self._save()

    def _log(self, log: MetricsLog, metrics: Metrics) -> None:
        self._unlogged = json.dumps(metrics)
        log.write(metrics)
        self._unlogged = None

    def keep_the_stage(self) -> None:
        """Saves the full state under the current stage's name, before `set_env` leaves it."""
        if self._last_saved is not None and self._steps > self._steps_before_the_stage:
            with nullcontext() if self._is_open else locked(self._path), despite_readers():
                file = self._path / layout.latest_of_stage(self._run.stage)
                checkpoint.write(file, self._run.snapshot())
        self._steps_before_the_stage = self._steps

    def note_a_new_task(self) -> None:
        """Saves the switch of task at once, so that a killed run resumes in the new task."""
        if self._is_open:
            self._follow_the_task()
        elif self._last_saved is not None:
            with locked(self._path):
                self._claim()
                self._follow_the_task()

    def _follow_the_task(self) -> None:
        """Archives the old stage's best policy, and saves the new stage, after `set_env`.

        The order of the writes leaves the folder consistent if the process is killed at any point.
        """
        if (stage := self._stage) == self._run.stage:
            return
        self._save_best()
        best, self._stage, self._best = self._path / layout.BEST, self._run.stage, Best()
        self._best.begin(self._run)
        if best.exists():
            with replacing(self._path / layout.best_of_stage(stage)) as partial_file:
                shutil.copyfile(best, partial_file)
        with despite_readers():
            self._save_latest(superseded=[best] * best.exists())
            self._write_settings()

    def _save_best(self) -> None:
        if self._unsaved_best is not None:
            with despite_readers():
                checkpoint.write(self._path / layout.BEST, self._unsaved_best)
                self._unsaved_best = None

    def _save(self) -> None:
        began = time.monotonic()
        self._save_best()
        with despite_readers():
            self._save_latest()
        duration = time.monotonic() - began
        self._next_save = began + max(SAVE_INTERVAL, duration / _LARGEST_SHARE_SAVING)

    def _save_latest(self, superseded: Sequence[Path] = ()) -> None:
        ours = {
            **self._best.snapshot(),
            "evaluation": self._run.evaluation and self._run.evaluation.config(),
            "origin": self._origin,
            "target": self._target,
            "unlogged": self._unlogged,
        }
        snapshot = self._run.snapshot() | {"folder": ours}
        checkpoint.write(self._path / layout.LATEST, snapshot, superseded)
        self._last_saved = self._stamp

    def _write_settings(self) -> None:
        run, origin, target = self._run, self._origin, self._target
        env, kwargs = run.env_record.in_a_config
        options: dict[str, Any] = {
            "env": env,
            "seed": run.seed,
            "num_envs": run.num_envs,
        }
        if run.env_record.name == no_simulator.NAME:
            del options["env"], options["num_envs"]
        if wrappers := run.env_record.wrappers:
            options["wrappers"] = wrappers
        if origin is None:
            options |= {"steps": target}
            options |= {"start_from": run.started_from} if run.started_from else {}
        else:
            options |= {"steps": target - origin["steps"], "load_path": origin["path"]}
        options |= run.evaluation.config() if run.evaluation else {}
        text = config_text(options | run.seating.config(), kwargs)
        with replacing(self._path / layout.SETTINGS) as file:
            file.write_text(text, encoding="utf-8")
