"""Each kept checkpoint goes on as it did in the version that wrote it.

One update shows whether the critics, the optimizers' moments and the replay all came back to their
places. `python -m tests.training.test_further_update` records it for the fixtures that are new.
"""

import os
import tempfile
import warnings
from pathlib import Path

import numpy as np
import pytest
from safetensors import safe_open

import tenon
from examples.own_addition import Foresight
from examples.own_algorithm import GentlePPO, Logistic
from examples.own_off_policy import REDQ
from examples.tours import Tours
from tenon import checkpoint
from tenon.settings.declaring import by_name
from tests import recorded
from tests.environments import film
from tests.grid import Flat, two_layers
from tests.raw_units import Signal
from tests.recorded import FIXTURES
from tests.support import compile_quickly, quick_only
from tests.tasks import Cue

FILE = "further-update.json"
PARTS = {"encoder": Flat, "torso": two_layers, "distribution": Logistic, "algorithm": GentlePPO}
NAMES = [
    path.relative_to(FIXTURES).as_posix()
    for path in sorted(FIXTURES.rglob("*.tenon"))
    if path.name not in ("best.tenon", "fixed-seats.tenon")
]


def further_update(path):
    with safe_open(path, "numpy") as file:
        text = file.metadata()["snapshot"]
    # Many gradient steps would blow another processor's rounding up.
    settings = {"updates_per_step": 1 / 256, "warmup_steps": 0} if "warmup_steps" in text else {}
    env = next((x for x in (Cue, film, Signal, Tours) if f":{x.__name__}" in text), None)
    parts = PARTS if "own:GentlePPO" in text else {"algorithm": REDQ} if "own:" in text else None
    parts = {"addition": Foresight} if "own:Foresight" in text else parts
    agent = tenon.load(path, env=env, parts=parts, settings=settings)
    assert all("auto" not in by_name(x.settings).values() for x in agent._run.seating.learning)
    return recorded.movement(agent, 1)


# These take long to compile. That they load and act is checked in the quick tier too.
SLOW = (
    "graph.tenon",
    "lstm-set.tenon",
    "one-of.tenon",
    "seed-1/latest.tenon",
    "4/game.tenon",
    "10/additions.tenon",
    "7/inventory.tenon",
    "3/gail-memory.tenon",
)


@pytest.mark.parametrize("name", quick_only(NAMES, *(x for x in NAMES if not x.endswith(SLOW))))
def test_a_further_update_is_the_recorded_one(name, monkeypatch):
    if name == "format-1/self-play.tenon":
        # A fingerprint holds a reward's last bit, and the market's depends on the processor's exp.
        monkeypatch.setattr("tenon.rollout.action_log.require_match", lambda _: None)
    recorded.assert_moves_alike(further_update(FIXTURES / name), recorded.read(FILE)[name])


@pytest.mark.parametrize("name", ["format-1/ppo.tenon", "format-1/sac.tenon"])
def test_the_check_notices_scrambled_moments(name):
    snapshot = checkpoint.read(FIXTURES / name)
    state = snapshot["seats"][0]["learner"]["state"]
    scrambled = [key for key in state if key.endswith("optimizer.mu") and "actor" not in key]
    state[scrambled[0]] = np.roll(state[scrambled[0]], 7)
    checkpoint.write(path := Path("scrambled.tenon"), snapshot)
    with pytest.raises(AssertionError, match="Not equal to tolerance"):
        recorded.assert_moves_alike(further_update(path), recorded.read(FILE)[name])


if __name__ == "__main__":
    compile_quickly()
    warnings.simplefilter("error", tenon.TenonWarning)
    with tempfile.TemporaryDirectory() as folder:
        os.chdir(folder)
        kept = recorded.read(FILE)
        recorded.write(FILE, {x: kept.get(x) or further_update(FIXTURES / x) for x in NAMES})
