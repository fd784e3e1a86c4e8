"""A running FMU: its library, its log, and the reading and writing of its variables."""

import ctypes
import math
import os
import secrets
import shutil
import tempfile
import weakref
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable, Mapping, Sequence
from contextlib import chdir, suppress
from functools import cache, partial
from typing import Any, ClassVar

import fmpy
from fmpy import fmi2, fmi3

from tenon.envs.fmus.description import Description, Variable
from tenon.envs.fmus.thread_keys import ThreadKeys
from tenon.errors import TenonError

_LOG_LINES = 12
_FATAL = 4

_LIVE: weakref.WeakValueDictionary[bytes, "Instance"] = weakref.WeakValueDictionary()
"""This process's instances, by the names that their FMUs log under."""


class FMUError(RuntimeError):
    """A failure of the simulator, such as `max_failure_rate` may tolerate."""


class Instance(ABC):
    """An FMU's library, loaded from a copy of its own, and at most one simulation in it.

    Many FMUs keep global variables without saying so, and copies of a library don't share those.
    """

    kinds: ClassVar[tuple[type, type]]
    """FMPy's classes for FMI 2 and 3."""

    def __init__(self, description: Description, interface: Any) -> None:
        self.description, self.log = description, deque[str](maxlen=_LOG_LINES)
        self.has_failed_fatally = False
        self._is_simulating = False
        description.require_a_binary()
        if description.is_alone_in_a_process and is_running(description):
            raise TenonError(
                f"{description.path.name} allows one instance in a process, and one is open. "
                "Close that one first."
            )
        folder = tempfile.mkdtemp(prefix="tenon-fmu-")
        self._remove_the_folder = weakref.finalize(self, shutil.rmtree, folder, ignore_errors=True)
        self._name = f"tenon_{secrets.token_hex(4)}"
        # FMPy moves to the library's folder, and stays there if the library can't be loaded.
        with chdir(os.curdir):
            self.fmu = self.kinds[description.is_fmi_3](
                guid=description.model.guid,
                modelIdentifier=interface.modelIdentifier,
                unzipDirectory=fmpy.extract(description.path, folder),
                instanceName=self._name,
            )
        self._thread_keys = ThreadKeys(self.fmu.dll)
        self._release_the_key = weakref.finalize(self, self._thread_keys.release)
        _LIVE[self._name.encode()] = self

    def begin(self, time: float, starts: Mapping[Variable, Any]) -> None:
        """Begins a simulation. It gets a new instance, since many FMUs don't reset fully."""
        self._end()
        self.log.clear()
        fmu, model = self.fmu, self.description.model
        try:
            if self.description.is_fmi_3:
                fmu.instantiate(logMessage=partial(_log_of_fmi_3, self._name.encode()))
            else:
                fmu.instantiate(callbacks=_callbacks_of_fmi_2())
        finally:
            self._thread_keys.release_replaced()
        self._is_simulating = True
        if faults := [x.name for x in model.logCategories if x.name.startswith("logStatus")]:
            fmu.setDebugLogging(True, faults)
        tolerance = self.description.experiment("tolerance")
        self._set({x: value for x, value in starts.items() if not x.is_an_input})
        if self.description.is_fmi_3:
            fmu.enterInitializationMode(tolerance=tolerance, startTime=time)
        else:
            fmu.setupExperiment(tolerance=tolerance, startTime=time)
            fmu.enterInitializationMode()
        self._set({x: value for x, value in starts.items() if x.is_an_input})
        fmu.exitInitializationMode()

    @abstractmethod
    def advance(self, time: float, span: float, inputs: "Port", values: Sequence[float]) -> bool:
        """Simulates with the inputs held at `values`. Returns whether the FMU asks to stop."""

    def close(self) -> None:
        self._end()
        if _LIVE.pop(self._name.encode(), None) and not self.has_failed_fatally:
            self.fmu.freeLibrary()
        self._release_the_key()
        self._remove_the_folder()

    def failure(self, deed: str, error: Exception) -> FMUError:
        """Returns the error to raise for one of FMPy's, with the FMU's own log."""
        self.has_failed_fatally |= getattr(error, "status", 0) == _FATAL
        log = "".join(f"\n  {line}" for line in self.log) or " nothing."
        name = self.description.path.name
        return FMUError(f"{name} failed {deed}: {str(error).rstrip('.')}. It logged:{log}")

    def _end(self) -> None:
        if self._is_simulating and not self.has_failed_fatally:
            # An FMU that has failed or has stopped itself may refuse to terminate.
            with suppress(fmpy.fmi1.FMICallException):
                self.fmu.terminate()
            version = "fmi3" if self.description.is_fmi_3 else "fmi2"
            getattr(self.fmu, f"{version}FreeInstance")(self.fmu.component)
        self._is_simulating = False

    def _set(self, starts: Mapping[Variable, Any]) -> None:
        """Sets one variable at a time, so that a failure names it."""
        by_reference: dict[Any, dict[Variable, Any]] = {}
        for variable, value in starts.items():
            by_reference.setdefault(variable.declared, {})[variable] = value
        for declared, own in by_reference.items():
            try:
                if declared.type == "String":
                    self.fmu.setString([declared.valueReference], list(own.values()))
                else:
                    Port(self, list(own)).write(list(own.values()))
            except fmpy.fmi1.FMICallException as error:
                raise self.failure(f"to take {declared.name}", error) from None


def is_running(description: Description) -> bool:
    return any(x.description.model.guid == description.model.guid for x in _LIVE.values())


class Port:
    """Reads or writes a list of numeric variables, with one call for each of their types."""

    def __init__(self, instance: Instance, variables: Sequence[Variable]) -> None:
        by_type: dict[str, dict[int, Variable]] = {}
        for place, variable in enumerate(variables):
            by_type.setdefault(variable.declared.type, {})[place] = variable
        self._groups = [_Group(instance, *each) for each in by_type.items()]
        self._size = len(variables)
        # This is the usual case, in which the buffer is the list itself.
        if len(self._groups) == 1 and self._groups[0].is_in_order:
            self.read, self.write = self._groups[0].read, self._groups[0].write  # type: ignore[method-assign]

    def read(self) -> list[float]:
        values = [0.0] * self._size
        for group in self._groups:
            own = group.read()
            for place, slot in group.slots.items():
                values[place] = own[slot]
        return values

    def write(self, values: Sequence[float]) -> None:
        for group in self._groups:
            own = list(group.starts)
            for place, slot in group.slots.items():
                own[slot] = values[place] if group.is_real else round(values[place])
            group.write(own)


class _Group:
    """Variables of one type, and the arrays that FMI's calls take them in."""

    def __init__(self, instance: Instance, kind: str, variables: Mapping[int, Variable]) -> None:
        is_fmi_3 = instance.description.is_fmi_3
        module, version = (fmi3, "fmi3") if is_fmi_3 else (fmi2, "fmi2")
        if kind == "Enumeration":
            kind = "Int64" if is_fmi_3 else "Integer"
        firsts: dict[int, int] = {}
        self.starts: list[float] = []
        """The start values, which an array's unnamed elements keep."""
        self.is_real = all(x.is_real for x in variables.values())
        for name, declared, _ in variables.values():
            if declared.valueReference not in firsts:
                firsts[declared.valueReference] = len(self.starts)
                size = math.prod(declared.shape or ())
                starts = (Variable(name, declared, n).start or 0 for n in range(size))
                self.starts += starts if self.is_real else map(round, starts)
        self.slots = {
            n: firsts[x.declared.valueReference] + x.element for n, x in variables.items()
        }
        self.is_in_order = self.is_real and [*self.slots.values()] == [*range(len(self.starts))]
        self._fmu, size = instance.fmu, len(self.starts)
        self._buffer = (getattr(module, version + kind) * size)()
        references = (ctypes.c_uint32 * len(firsts))(*firsts)
        self._arguments = (references, len(firsts), self._buffer) + (size,) * is_fmi_3
        self._get: Callable[..., Any] = getattr(instance.fmu, f"{version}Get{kind}")
        self._set: Callable[..., Any] = getattr(instance.fmu, f"{version}Set{kind}")

    def read(self) -> list[float]:
        self._get(self._fmu.component, *self._arguments)
        return self._buffer[:]

    def write(self, values: Sequence[float]) -> None:
        self._buffer[:] = values
        self._set(self._fmu.component, *self._arguments)


@cache
def _callbacks_of_fmi_2() -> Any:
    """Returns the callbacks that all instances share, since FMPy's proxy can hold only one."""
    from fmpy.logging import addLoggerProxy

    callbacks = fmi2.fmi2CallbackFunctions()
    callbacks.logger = fmi2.fmi2CallbackLoggerTYPE(_log_of_fmi_2)
    callbacks.allocateMemory = fmi2.fmi2CallbackAllocateMemoryTYPE(fmpy.calloc)
    callbacks.freeMemory = fmi2.fmi2CallbackFreeMemoryTYPE(fmpy.free)
    addLoggerProxy(ctypes.byref(callbacks))
    return callbacks


def _log_of_fmi_2(_: Any, name: bytes, status: int, category: bytes, message: bytes) -> None:
    if name in _LIVE:
        _log_of_fmi_3(name, None, status, category, message)
    else:
        # The proxy also brings the messages of the FMUs that the user runs with FMPy.
        fmi2.printLogMessage(None, name, status, category, message)


def _log_of_fmi_3(name: bytes, _: Any, status: int, category: bytes, message: bytes) -> None:
    if message and (instance := _LIVE.get(name)):
        instance.log.append(message.decode(errors="replace").strip())
