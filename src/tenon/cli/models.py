"""`--env MODEL.tenon`, whose functions come from `--part`."""

from collections.abc import Iterable
from typing import Any

from tenon.cli.parser import UsageError, as_flag
from tenon.cli.players import named_code
from tenon.settings.code import CODE_SETTINGS

_OF_AN_AGENT = (*CODE_SETTINGS, "algorithm", "baseline")


def with_its_model(given: dict[str, Any]) -> dict[str, Any]:
    """Loads a model that `env` names, with the parts that aren't an agent's."""
    from tenon.envs.registry import names_a_model

    if not names_a_model(given.get("env")):
        return given
    from tenon.dynamics.model import DynamicsModel

    others = [x for x in given.get("part", []) if x.partition("=")[0] in _OF_AN_AGENT]
    costs = functions_named((x for x in given.get("part", []) if x not in others), "part")
    own = {name: costs.pop(name, None) for name in ("reward", "terminated")}
    given = {key: x for key, x in given.items() if key != "part"} | (
        {"part": others} if others else {}
    )
    return given | {"env": DynamicsModel.load(given["env"], costs=costs, **own)}


def functions_named(assignments: Iterable[str], flag: str) -> dict[str, Any]:
    functions = {}
    for name, equals, text in (str(each).partition("=") for each in assignments):
        if not equals:
            raise UsageError(f"{as_flag(flag)} takes NAME=FILE.py:name, such as hot={name}.")
        functions[name] = named_code(text)
    return functions
