"""Builds C source as a library with the machine's compiler, and loads it."""

import ctypes
import shutil
import subprocess
import tempfile
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

from tenon.errors import TenonError

_NAMES = ("cc", "gcc", "clang")
_PROBE = "#include <math.h>\n#include <stdint.h>\nfloat probe(float x) { return tanhf(x); }\n"
_SECONDS_TO_PROBE = 60


class NoCompilerError(TenonError):
    """No compiler here can build a library that this process can load."""


def working_compiler() -> str:
    """Returns the first compiler that builds a trivial library.

    A `cc` may be a stub, or may build for another processor. Such a failure is not the export's.
    """
    faults = []
    for compiler in filter(None, map(shutil.which, _NAMES)):
        try:
            with library(compiler, _PROBE, {}, _SECONDS_TO_PROBE) as loaded:
                loaded["probe"]
        except (TenonError, OSError, AttributeError, subprocess.TimeoutExpired) as error:
            faults.append(f"{compiler} can't build a library that loads here ({_gist(error)})")
        else:
            return compiler
    raise NoCompilerError(faults[0] if faults else "there is no cc, gcc or clang here")


def workspace() -> tempfile.TemporaryDirectory[str]:
    # Windows can't delete a library that is loaded.
    return tempfile.TemporaryDirectory(prefix="tenon-", ignore_cleanup_errors=True)


@contextmanager
def library(
    compiler: str, source: str, headers: Mapping[str, str], timeout: float | None = None
) -> Iterator[ctypes.CDLL]:
    """Compiles the source beside its headers, and yields the loaded library."""
    with built(compiler, source, headers, timeout) as binary:
        yield ctypes.CDLL(str(binary))


@contextmanager
def built(
    compiler: str, source: str, headers: Mapping[str, str], timeout: float | None = None
) -> Iterator[Path]:
    """Compiles the source beside its headers, and yields the library's file."""
    with workspace() as folder:
        for name, text in {"source.c": source, **headers}.items():
            Path(folder, name).write_text(text, "utf-8")
        file, binary = Path(folder, "source.c"), Path(folder, "policy.so")
        result = subprocess.run(
            [compiler, "-std=c99", "-O2", "-shared", "-fPIC", "-o", binary, file, "-lm"],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
            errors="replace",
            timeout=timeout,
        )
        if result.returncode or not binary.exists():
            said = result.stderr[:2000].strip() or "it wrote no library"
            raise TenonError(f"Nothing was written, since {compiler} failed:\n{said}")
        yield binary


def _gist(error: Exception) -> str:
    return str(error).strip().splitlines()[-1][:200]
