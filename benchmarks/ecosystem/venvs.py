"""Virtual environments that hold Tenon and one package that can't stand beside the others."""

import os
import shlex
import subprocess
import tomllib
import venv
from pathlib import Path

ROOT = Path(__file__).parents[2]

# Today's tools refuse the metadata of Gym 0.21.
GYM_0_21 = ("pip==24.0 setuptools==65.5.0 wheel==0.38.4", "--no-build-isolation gym==0.21.0")


def python_with(name, *installs):
    """The interpreter of such an environment. Each of `installs` is a line for `pip install`.

    The first is resolved together with Tenon, so that a conflict of versions is an error.
    """
    folder = ROOT / "build" / "venvs" / name
    python = folder / ("Scripts" if os.name == "nt" else "bin") / "python"
    first, *others = map(shlex.split, installs)
    lines = [["-e", str(ROOT), *first], *others]
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    stamp, wanted = folder / "installed", str([lines, project["dependencies"]])
    if not stamp.exists() or stamp.read_text() != wanted:
        venv.create(folder, clear=True, with_pip=True)
        for line in lines:
            subprocess.run(
                [python, "-m", "pip", "install", "-q", "--no-compile", *line], check=True
            )
        stamp.write_text(wanted)
    return python
