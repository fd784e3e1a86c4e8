"""An FMU that is named by its file, whose task comes from `env_kwargs`."""

from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any, Self

from tenon.envs import code
from tenon.envs.fmus.environment import FMU, REQUIRED, require_known
from tenon.errors import TenonError, quoted

_OF_CODE = "reward", "terminated", "costs", "parameters"


def names_an_fmu(name: Any) -> bool:
    return isinstance(name, str) and name.lower().endswith(".fmu")


class NamedFMU:
    """A function that makes an `FMU` from arguments, which may name functions as `FILE.py:name`.

    A checkpoint fills in the arguments that the user leaves out. So only the names that `trusting`
    was given are imported.
    """

    def __init__(self, path: str, functions: Mapping[str, Any] | None = None) -> None:
        self.path, self._functions = Path(path).expanduser().absolute(), dict(functions or {})
        self._latest: tuple[dict[str, Any], FMU] | None = None
        """The latest arguments and their FMU, whose table of inputs needn't be read again."""

    def trusting(self, given: Mapping[str, Any]) -> Self:
        """Returns a function that also knows the code that the user's own arguments name."""
        names = (name for key in _OF_CODE for name in _code_in(given.get(key)))
        found = {name: code.defined_as(name) for name in names if name not in self._functions}
        return type(self)(str(self.path), self._functions | found)

    def __call__(self, **arguments: Any) -> FMU:
        require_known(arguments)
        if self._latest is None or _differ(self._latest[0], arguments):
            self._require_trust(arguments)
            made = {x: self._with_code(arguments[x]) for x in _OF_CODE if x in arguments}
            given: Any = dict.fromkeys(REQUIRED) | arguments | made
            self._latest = arguments, FMU(self.path, **given)
        return self._latest[1].copy()

    def _require_trust(self, arguments: Mapping[str, Any]) -> None:
        keys = [x for x in _OF_CODE if set(_code_in(arguments.get(x))) - self._functions.keys()]
        if flags := " ".join(quoted(f"{key}={arguments[key]}") for key in keys):
            raise TenonError(
                "This run's task names code, and Tenon runs none that only a checkpoint names. If "
                f"you trust it, add: --env-kwargs {flags}"
            )

    def _with_code(self, value: Any) -> Any:
        if isinstance(value, Mapping):
            return {name: self._with_code(each) for name, each in value.items()}
        return self._functions[value] if any(_code_in(value)) else value


def _code_in(value: Any) -> Iterator[str]:
    if isinstance(value, Mapping):
        yield from (name for each in value.values() for name in _code_in(each))
    # Only a `.py` file counts, since a variable's name may contain a colon.
    elif isinstance(value, str) and value.rpartition(":")[0].lower().endswith(".py"):
        yield value


def _differ(first: Mapping[str, Any], second: Mapping[str, Any]) -> bool:
    return first.keys() != second.keys() or any(first[x] is not second[x] for x in first)
