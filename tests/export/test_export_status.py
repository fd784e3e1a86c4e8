"""What an export does with bad inputs, a bad compiler, exceeded limits and users' paths."""

import json
import os
import shutil
import subprocess
from pathlib import Path

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose, assert_array_equal

import tenon
from tenon import TenonError, TenonWarning
from tests.environments import Scripted
from tests.export.test_export import shaken
from tests.exports import UNTOUCHED, Exports, needs_a_compiler
from tests.support import command, small


@needs_a_compiler
def test_a_nan_gets_a_status_and_the_next_good_input_works():
    action = spaces.Dict(level=spaces.Box(100, 5000, (1,), np.int32), mode=spaces.Discrete(3))
    env = Scripted(action_space=action, info=lambda _: {"action_mask": np.array([0, 1, 1])})
    settings = tenon.PPO(activation="relu", memory="gru", memory_size=4, hidden=(8,))
    agent = shaken(tenon.Agent(env, settings))
    exports, mask = Exports(agent), np.array([[0, 1, 1]], bool)
    assert list(exports.outputs) == ["action/level", "action/mode", "next_state", "status"]
    expected = [agent.act([x], mask=mask[0]) for x in (1, 2)]
    for run in exports.onnx, exports.c:
        state, results = np.zeros((1, 4), np.float32), []
        for x in 1, np.nan, 2:
            results.append(run({"observation": np.float32([[x]]), "mask": mask, "state": state}))
            state = results[-1]["next_state"]
        first, bad, last = results
        assert [each["status"].item() for each in results] == [0, 2, 0]
        assert first["next_state"].any()
        assert_array_equal(bad["next_state"], first["next_state"])
        for result, ours in zip((first, last), expected, strict=True):
            assert result["action/mode"] == ours["mode"]
            assert_allclose(result["action/level"][0], ours["level"], atol=1)
        if run == exports.c:
            assert {*bad["action/level"].tobytes(), *bad["action/mode"].tobytes()} == {UNTOUCHED}
        else:
            assert (bad["action/level"].item(), bad["action/mode"].item()) == (2550, 1)

    odd = np.uint8([[0, 0, 255]]).view(bool)
    result = exports.c({"observation": np.float32([[1]]), "mask": odd, "state": state})
    assert (result["status"].item(), result["action/mode"].item()) == (0, 2)
    fast = subprocess.run(["cc", "-c", "-ffast-math", "policy.c"], capture_output=True, text=True)
    assert fast.returncode
    assert "-fno-finite-math-only" in fast.stderr
    subprocess.run(["cc", "-c", "-ffast-math", "-fno-finite-math-only", "policy.c"], check=True)

    with pytest.raises(TenonError, match="state holds a NaN"):
        agent.predict([1], (np.full((1, 4), np.nan),), action_masks=mask[0])


def test_an_overflow_inside_the_network_is_an_error_in_python():
    env = Scripted(spaces.Box(0, 1e-30, (1,)), spaces.Discrete(3), observe=lambda _: np.zeros(1))
    settings = tenon.PPO(activation="relu", normalize_observations=False, hidden=(8,))
    agent = shaken(tenon.Agent(env, settings), statistics_too=False)
    with pytest.raises(TenonError, match="overflowed"):
        agent.act([1e14])
    with pytest.raises(TenonError, match=r"In row 1 .* overflowed"):
        agent.predict([[0], [1e14]])


STUBS = {
    "it only says to install one": "#!/bin/sh\necho 'no developer tools' >&2\nexit 1\n",
    "it writes nothing": "#!/bin/sh\n",
    "it refuses -fPIC": "#!/bin/sh\necho 'unknown option -fPIC' >&2\nexit 1\n",
    "it builds for another machine": "#!/bin/sh\nwhile [ $1 != -o ]; do shift; done\necho x >$2\n",
    "it can't be run": "no program",
}


def install_as_cc(script, monkeypatch, *also):
    Path("cc").write_text(script)
    Path("cc").chmod(0o755)
    monkeypatch.setenv("PATH", os.pathsep.join([str(Path.cwd()), *also]))
    tenon.Agent("CartPole-v1", tenon.PPO(hidden=(8,))).save("agent.tenon")


@pytest.mark.parametrize("script", STUBS.values(), ids=STUBS)
def test_with_a_cc_that_builds_nothing_the_file_is_written_unchecked(script, monkeypatch):
    install_as_cc(script, monkeypatch)
    with pytest.raises(TenonWarning, match=r"hasn't been checked against act, since .*cc can't"):
        command("export agent.tenon --out policy.c")
    assert "int policy_act(" in Path("policy.c").read_text()
    assert Path("policy.h").exists()


@pytest.mark.skipif(not shutil.which("gcc"), reason="there is no gcc")
def test_the_next_compiler_checks_it_if_there_is_one(monkeypatch, capsys):
    install_as_cc(STUBS["it writes nothing"], monkeypatch, os.environ["PATH"])
    assert command("export agent.tenon --out policy.c") == 0
    assert "agrees with act" in capsys.readouterr().out


def costly(cost):
    """Each episode has one step, and costs what the list then holds."""
    return lambda: Scripted(length=1, info=lambda _: {"cost": cost[0]})


def test_a_policy_over_its_limit_is_refused_and_the_best_one_is_named(capsys):
    cost, evaluating = [0.5], {"evaluate_every": 1, "evaluate_episodes": 1}
    settings = small("PPO", limits={"cost": 1})
    agent = tenon.Agent(costly(cost), settings, run_dir="run", workers=0, progress=False)
    agent.learn(1, **evaluating)
    cost[0] = 9
    agent.learn(1, **evaluating)
    assert command("export run") == 1
    said = capsys.readouterr().err
    assert "cost was 9 against a limit of 1" in said
    assert f"tenon export {Path('run/best.tenon')}" in said
    assert "--ignore-limits" in said
    assert not Path("policy.onnx").exists()
    agent.save("shared.tenon", policy_only=True)
    assert command("export shared.tenon") == 1
    assert "best.tenon" in capsys.readouterr().err
    assert command("export run/best.tenon") == 0
    assert command("export run --ignore-limits") == 0

    agent.set_env(costly([5]))
    agent.learn(1)
    with pytest.raises(TenonWarning, match=r"wasn't evaluated.* cost was 5 against a limit of 1"):
        command("export run")
    agent.learn(1, **evaluating)
    assert command("export run/best.tenon") == 1
    assert "Nor is best.tenon" in capsys.readouterr().err


def test_an_export_names_its_wrappers_and_no_folder(tmp_path):
    Path("plant.py").write_text(
        "import gymnasium\n"
        "def make(): return gymnasium.make('CartPole-v1')\n"
        "def in_kelvin(env): return gymnasium.Wrapper(env)\n"
    )
    script, settings = tmp_path / "plant.py", tenon.PPO(hidden=(8,))
    tenon.Agent(f"{script}:make", settings, wrappers=[f"{script}:in_kelvin"]).save("agent.tenon")
    assert command("export agent.tenon") == 0
    assert command("export agent.tenon --out policy.c") == 0
    notes = {x.key: json.loads(x.value) for x in onnx.load("policy.onnx").metadata_props}
    assert (notes["environment"], notes["wrappers"]) == ("plant.py:make", ["plant.py:in_kelvin"])
    assert 'wrappers: ["plant.py:in_kelvin"]' in Path("policy.h").read_text()
    for file in Path().glob("policy.*"):
        assert tmp_path.name.encode() not in file.read_bytes()
