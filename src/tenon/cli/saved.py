"""Loads a saved run for a command, and checks the command's flags against it."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

from tenon import checkpoint
from tenon.agent import Agent, load
from tenon.cli.models import with_its_model
from tenon.cli.parser import UsageError
from tenon.cli.players import FIXED_KINDS, PlayerOptions, code_in, named_code, rule_from, rule_named
from tenon.envs.environment import Environment
from tenon.errors import TenonError, brief
from tenon.settings.code import CODE_SETTINGS
from tenon.settings.config import read_kwargs
from tenon.settings.values import PATH
from tenon.storage.withholding import shareable
from tenon.training.env_record import EnvRecord
from tenon.training.layout import checkpoint_at


def environment_for(file: Path, given: dict[str, Any]) -> Environment:
    """Returns the environment that the flags name, or else the checkpoint's."""
    how = read_kwargs(given.get("env_kwargs", {})), given.get("wrappers", ())
    return (
        Environment(given["env"], *how) if "env" in given else EnvRecord.in_file(file).remake(*how)
    )


def load_to_play(given: dict[str, Any]) -> Agent:
    """Loads the agent or rule at `path`, in the flags' environment or else in its own."""
    given, path = with_its_model(given), PATH.read("path", given["path"])
    if not path.exists() and (rule := rule_named(given["path"])) is not None:
        if "env" not in given or "part" in given:
            raise UsageError(f"{given['path']} is no checkpoint, so it needs --env, and no --part.")
        kwargs, wrappers = read_kwargs(given.get("env_kwargs", {})), given.get("wrappers", ())
        return Agent(given["env"], rule, env_kwargs=kwargs, wrappers=wrappers, progress=False)
    file = checkpoint_at(path)
    return load(file, env=environment_for(file, given), parts=parts_named(given.get("part", [])))


def parts_named(assignments: list[str]) -> dict[str, Any]:
    """Parses `NAME=FILE.py:name`, or `AGENT.NAME=FILE.py:name` for one seat of a game."""
    parts: dict[str, Any] = {}
    for assignment in assignments:
        target, equals, text = assignment.partition("=")
        if not equals:
            raise UsageError(f"--part takes NAME=FILE.py:name, such as torso={assignment}.")
        key, _, name = target.rpartition(".")
        (parts.setdefault(key, {}) if key else parts)[name] = (
            rule_from if target == "baseline" else named_code
        )(text)
    return parts


def _without_code(settings: dict[str, Any]) -> dict[str, Any]:
    """Drops settings that name code, which a run's settings file lists but can't change."""
    return {k: x for k, x in settings.items() if k not in CODE_SETTINGS or ":" not in str(x)}


def require_agreement(file: Path, given: dict[str, Any], same_environment: bool) -> None:
    """Checks that the options don't contradict those that the saved run has fixed."""
    seed, num_envs, origin = checkpoint.peek(file, "seed", "num_envs", "started_from")
    saved = {"seed": seed, "num_envs": num_envs, "start_from": origin}
    given = {name: str(x) if isinstance(x, Path) else x for name, x in given.items()}
    if same_environment:
        env_record = EnvRecord.in_file(file)
        if "env" in given and not env_record.is_named(given["env"]):
            saved["env"] = env_record.name
        if _last_names(given.get("wrappers", ())) != _last_names(env_record.wrappers):
            saved["wrappers"] = env_record.wrappers
        if not env_record.has_arguments(given["env_kwargs"]):
            was, now = (shareable(x) for x in (env_record.kwargs, given["env_kwargs"]))
            raise _disagreement(file, "env_kwargs", was, now)
    for name in saved.keys() & given.keys():
        if saved[name] != given[name]:
            raise _disagreement(file, name, saved[name], given[name])


def _last_names(wrappers: Sequence[str]) -> list[str]:
    """Returns the wrappers' names without their files, which may have moved."""
    return [each.rpartition(":")[2] for each in wrappers]


def changes_and_parts(file: Path, request: PlayerOptions) -> tuple[dict[str, Any], dict[str, Any]]:
    """Returns the `settings` and the `parts` with which a command loads a saved run."""
    (listed_players,) = checkpoint.peek(file, "players")
    with checkpoint.blaming_damage(file):
        players = dict(listed_players)
    changes, parts = _without_code(request.common.settings), code_in(request.common.settings)
    parts |= {"algorithm": own} if (own := request.common.own_algorithm) else {}
    for key in request.seats.keys() - players:
        raise _disagreement(file, "the seats", [each for each in players if each], key)
    for key, saved in players.items():
        seat = request.seat(key) if key in request.seats else request.common
        if key not in request.seats and saved in FIXED_KINDS:
            continue
        if (wanted := seat.word(saved)) != saved:
            raise _disagreement(file, f"in seat {key}" if key else "alg", saved, wanted)
        if saved == "function" and seat.player:
            parts[key] = seat.fixed_player()
        elif saved == "saved" and seat.player:
            _require_same_origin(file, key, seat.fixed_player())
        elif key in request.seats and seat.settings:
            changes[key], parts[key] = _without_code(seat.settings), code_in(seat.settings)
    return changes, parts


def _require_same_origin(file: Path, key: str, given: str) -> None:
    (seats,) = checkpoint.peek(file, "seats")
    origin = next(seat["origin"] for seat in seats if seat["place"]["key"] == key)
    if Path(origin).resolve() != Path(given).resolve():
        raise _disagreement(file, f"in seat {key}", origin, given)


def _disagreement(file: Path, name: str, saved: Any, given: Any) -> TenonError:
    return TenonError(
        f"{file} was trained with {name} {brief(saved)}, not {brief(given)}. "
        "Leave that option out, or start a new run."
    )
