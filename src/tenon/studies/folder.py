"""A study's folder: its config, a folder for each run, and the results."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from tenon.errors import TenonError, brief
from tenon.redaction import without_secrets
from tenon.settings.config import config_text, literal, read_config, read_kwargs
from tenon.settings.values import count
from tenon.storage.files import despite_readers, replacing
from tenon.storage.locking import LOCK, locked, require_unlocked
from tenon.studies.design import axes, methods_in, shown
from tenon.training import layout
from tenon.training.score import Score

RESULTS = "results.json"
SCORE = "score.json"


class StudyFolder:
    _config_file = layout.STUDY
    _may_change: tuple[str, ...] = ("steps", "seeds", "grid")
    _rule = "Only steps, seeds and the grid's values can change."

    def __init__(self, path: Path) -> None:
        self.path = path

    @contextmanager
    def open(
        self, config: dict[str, Any], runs: list[str], resume: bool, overwrite: bool
    ) -> Iterator[None]:
        """Locks the folder for this study during the block, and writes the study's config."""
        layout.require_a_folder(self.path)
        with locked(self.path):
            is_a_study = (self.path / self._config_file).exists()
            if resume and is_a_study:
                self._require_agreement(config)
            elif not overwrite or (self.path / layout.SEARCH).exists():
                layout.require_no_run(self.path)
            for run in () if is_a_study else (self.path / name for name in runs):
                if layout.run_files(run):
                    raise TenonError(
                        f"{run} holds a run of no study. Move it, or choose another --out."
                    )
            common = {key: value for key, value in config.items() if key != "env_kwargs"}
            text = config_text(common, config.get("env_kwargs", {}))
            _write(self.path / self._config_file, text, self._own_files() if overwrite else ())
            yield

    def score(self, trial: str, steps: int, on_own_reward: bool = False) -> Score | None:
        """Returns a run's saved score, or None unless it was measured after exactly `steps`.

        With `on_own_reward`, it must also have been measured beneath the run's wrappers.
        """
        try:
            saved = json.loads((self.path / trial / SCORE).read_bytes())
            score = Score(float(saved["return"]), float(saved.get("excess", 0)))
            fits = saved["steps"] == steps and saved.get("on_own_reward", False) >= on_own_reward
            return score if fits else None
        except (OSError, ValueError, LookupError, TypeError):
            # The score can be recomputed from the run's checkpoint.
            return None

    def keep_score(self, trial: str, steps: int, score: Score, on_own_reward: bool) -> None:
        saved = {"steps": steps, "return": score.value, "excess": score.excess}
        saved |= {"on_own_reward": True} if on_own_reward else {}
        with despite_readers():
            _write(self.path / trial / SCORE, json.dumps(saved))

    def keep_results(self, entries: list[dict[str, Any]]) -> None:
        with despite_readers():
            _write(self.path / RESULTS, json.dumps(entries, indent=2, default=str) + "\n")

    def _own_files(self) -> list[Path]:
        """Returns the files in the folder that Tenon wrote."""
        files = [*layout.run_files(self.path), self.path / SCORE]
        if (self.path / layout.STUDY).exists():
            for run in layout.runs_in(self.path):
                require_unlocked(run)
                files += [run / SCORE, *layout.run_files(run), run / LOCK]
            files += [self.path / RESULTS, self.path / layout.STUDY]
        return files

    def _require_agreement(self, config: dict[str, Any]) -> None:
        """Checks that `config` matches the saved one, so that results don't mix settings."""
        earlier = read_config(self.path / self._config_file)
        saved, given = (_comparable(each, self._may_change) for each in (earlier, config))
        # Methods may come and go, but a name must keep its meaning.
        before, after = (methods_in(each.get("grid", {})) for each in (earlier, config))
        for name in before.keys() & after.keys():
            for flat, own in ((saved, before[name]), (given, after[name])):
                flat |= {f"the method {name}'s {x}": y for x, y in _comparable(own, ()).items()}
        for key in saved | given:
            if saved.get(key) != given.get(key):
                was, now = (brief(x[key]) if key in x else "left out" for x in (saved, given))
                raise TenonError(
                    f"In the study in {self.path}, {key} was {was}, and is now {now}. "
                    f"{self._rule} Put it back, or choose another --out."
                )
        finished = self.path.glob(f"**/seed-*/{SCORE}")
        if config["steps"] < count(0).read("steps", earlier.get("steps", 0)) and any(finished):
            raise TenonError(
                f"The study in {self.path} has runs that were trained for longer than "
                f"{config['steps']:,} steps. Leave --steps out, or choose another --out."
            )


class SearchFolder(StudyFolder):
    _config_file = layout.SEARCH
    _may_change = ("trials", "seeds")
    _rule = "Only trials and seeds can change."


def _write(path: Path, text: str, superseded: Sequence[Path] = ()) -> None:
    with replacing(path, superseded) as partial:
        partial.write_text(text, encoding="utf-8")


def _comparable(config: dict[str, Any], may_change: Sequence[str]) -> dict[str, Any]:
    """Normalizes a config, so that values from flags and from files compare equal."""

    def canonical(value: Any) -> Any:
        if isinstance(value, dict):
            return {key: canonical(each) for key, each in value.items()}
        return literal(shown(list(value) if isinstance(value, tuple) else value))

    fixed = {key: value for key, value in config.items() if key not in may_change}
    fixed["env_kwargs"] = read_kwargs(config.get("env_kwargs", {}))
    return canonical(without_secrets(fixed)) | {
        "grid": [".".join(x) for x, _ in axes(config.get("grid", {}))]
    }
