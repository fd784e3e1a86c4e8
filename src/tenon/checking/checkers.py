"""Runs Gymnasium's and PettingZoo's own environment checkers."""

import io
import re
import warnings
from contextlib import redirect_stdout
from typing import Any

import gymnasium
from gymnasium.utils.env_checker import check_env

from tenon.checking.report import Report, plain
from tenon.envs.games.declarations import is_aec, is_game

_CYCLES = 25

# Warnings to ignore, because they concern style or the limits of other libraries.
_NO_MATTER = re.compile(
    "unwrapped version|infinity|symmetric and normalized|not having a spec|are equal"
    "|unconventional shape|is an image but|should be gymnasium.spaces|not a NumPy array|be named"
    "|different observation space|Observations are different|all zeros|render|more than 3 dim"
    "|Observation is a single number|Action mask|probably should be",
    re.IGNORECASE,
)


def consult(env: Any, report: Report) -> None:
    """Runs the library's checker. Its findings are mostly notes, as Tenon is less strict."""
    if not (is_game(env) or isinstance(env, gymnasium.Env)):
        return
    whose = "PettingZoo's" if is_game(env) else "Gymnasium's"
    with warnings.catch_warnings(record=True) as caught, redirect_stdout(io.StringIO()):
        warnings.simplefilter("always")
        try:
            _check(env)
        except Exception as error:
            if "not different when different seeds" in str(error):
                report.problem(
                    "reset seeds its generator alike for every seed, so episodes repeat. Call "
                    "super().reset(seed=seed) with the seed that it is given."
                )
            report.note(f"{whose} checker stops with {type(error).__name__}: {plain(error):.400}")
    for warning in caught:
        if warning.category is UserWarning and not _NO_MATTER.search(str(warning.message)):
            report.note(f"{whose} checker says: {plain(warning.message):.400}")


def _check(env: Any) -> None:
    if is_game(env):
        from pettingzoo.test import api_test, parallel_api_test

        (api_test if is_aec(env) else parallel_api_test)(env, num_cycles=_CYCLES)
    else:
        check_env(env, skip_render_check=True, skip_close_check=True)
