"""Gives back the POSIX thread keys that OpenModelica's FMUs take.

Those of version 1.26 take a key for every instance and never delete it. A process has about a
thousand keys. Once they are gone, a newly loaded FMU writes to Python's own, and Python crashes.
"""

import ctypes
import os

_SYMBOL = "mmc_thread_data_key"


class ThreadKeys:
    """The keys of one copy of an FMU's library. It does nothing for other tools' FMUs."""

    def __init__(self, library: ctypes.CDLL) -> None:
        self._variable = _own_variable(library) if os.name == "posix" else None
        self._held = 0
        """The key in use, or 0 if the library has taken none."""

    def release_replaced(self) -> None:
        """Deletes the key that a new instance has replaced. Later versions keep their first."""
        if self._variable is not None and self._variable.value != self._held:
            self.release()
            self._held = self._variable.value

    def release(self) -> None:
        """Deletes the key in use, which the library must not need again."""
        if self._held:
            ctypes.CDLL(None).pthread_key_delete(ctypes.c_ulong(self._held))
        self._held = 0


def _own_variable(library: ctypes.CDLL) -> ctypes.c_uint | None:
    """Returns the variable that holds the key, unless it is in a runtime that other FMUs share."""
    if not hasattr(library, _SYMBOL):
        return None
    variable, found = ctypes.c_uint.in_dll(library, _SYMBOL), (ctypes.c_char_p * 4)()
    ctypes.CDLL(None).dladdr(ctypes.byref(variable), found)
    holder = os.path.realpath(os.fsdecode(found[0] or b""))
    return variable if holder == os.path.realpath(library._name) else None
