"""Policies that are exported as FMUs, and run in FMPy."""

import os
import shutil
import subprocess
import tempfile
import zipfile
from pathlib import Path

import fmpy
import numpy as np
import pytest
from fmpy.fmi1 import FMICallException
from fmpy.validation import validate_fmu
from gymnasium import spaces

import tenon
from tests.fmus.building import tank
from tests.fmus.tanks import LEVEL, reward, rule, task
from tests.support import command, quick_only, small
from tests.tasks import Cue

ROOM = Path(__file__).parents[2] / "examples" / "Room.mo"


class Running:
    """An FMI 2 co-simulation in FMPy, with nothing of Tenon's."""

    def __init__(self, path, **starts):
        model = fmpy.read_model_description(path, validate=False)
        self.variables, self.time = {x.name: x for x in model.modelVariables}, 0.0
        self.fmu = fmpy.instantiate_fmu(
            str(fmpy.extract(path, tempfile.mkdtemp(dir=Path.cwd()))), model
        )
        self.fmu.setupExperiment()
        self.set(starts)
        self.fmu.enterInitializationMode()
        self.fmu.exitInitializationMode()

    def set(self, values):
        for name, value in values.items():
            own = self.variables[name]
            getattr(self.fmu, f"set{own.type}")([own.valueReference], [value])

    def __getitem__(self, name):
        own = self.variables[name]
        return getattr(self.fmu, f"get{own.type}")([own.valueReference])[0]

    def step(self, span, parts=1):
        for _ in range(parts):
            self.fmu.doStep(self.time, span / parts)
            self.time += span / parts


@pytest.fixture(scope="module")
def exported(tmp_path_factory):
    """An agent that remembers and moves slowly, and its FMU."""
    folder, env = tmp_path_factory.mktemp("exported"), task(observations=[LEVEL, "valve"])
    agent = tenon.Agent(env, small("PPO", frame_stack=2), max_change=0.3)
    agent.learn(512).save(folder / "agent.tenon")
    assert not command(f"export {folder}/agent.tenon --out {folder}/level-control.fmu")
    return agent, str(folder / "level-control.fmu")


def test_it_is_valid_and_has_the_users_names_units_and_period(exported):
    model = fmpy.read_model_description(path := exported[1])
    assert validate_fmu(path) == []
    assert float(model.defaultExperiment.stepSize) == 0.5
    assert [(x.name, x.causality, x.unit) for x in model.modelVariables] == [
        ("valve", "output", "m3/s"),
        ("status", "output", None),
        (LEVEL, "input", "m"),
        ("valve_in", "input", "m3/s"),
        ("has_starts", "parameter", None),
        ("valve_start", "parameter", "m3/s"),
    ]


@pytest.mark.parametrize("order", ["step first", "read first", "short steps"])
def test_it_closes_the_loop_with_the_return_of_evaluate(exported, order):
    plant, controller, total = Running(tank()), Running(exported[1]), 0
    for _ in range(16):
        controller.set({LEVEL: plant[LEVEL], "valve_in": plant["valve"]})
        early = controller["valve"]
        controller.step(0.5, parts=5 if order == "short steps" else 1)
        plant.set(row := {"valve": early if order == "read first" else controller["valve"]})
        plant.step(0.5)
        total += reward(row, plant)
    assert total == pytest.approx(exported[0].evaluate(1).mean, rel=1e-5)


def test_it_starts_from_the_given_position_and_holds_it_on_an_invalid_input(exported):
    controller = Running(exported[1], valve_start=2.5)
    controller.set({LEVEL: 1, "valve_in": 2.5})
    controller.step(0.5)
    assert 2.2 - 1e-6 <= (first := controller["valve"]) <= 2.5
    controller.set({LEVEL: np.nan})
    controller.step(0.5)
    assert (controller["valve"], controller["status"]) == (first, 2)
    with pytest.raises(FMICallException):
        controller.step(1.0)


def test_its_sources_compile_without_a_warning(exported):
    zipfile.ZipFile(exported[1]).extractall()
    headers = Path(fmpy.__file__).with_name("c-code")
    flags = f"-std=c99 -Wall -pedantic -Werror -c sources/level_control.c -I{headers}"
    subprocess.run(["cc", *flags.split()], check=True)


def test_it_needs_a_period_and_never_replaces_a_plant(capsys):
    tenon.Agent("CartPole-v1", small("PPO")).save("agent.tenon")
    shutil.copy(tank(), "plant.fmu")
    for flags, message in (("c.fmu", "--period"), ("plant.fmu --period 1", "didn't write it")):
        assert command(f"export agent.tenon --out {flags}")
        assert message in capsys.readouterr().err
    for _ in range(2):
        assert not command("export agent.tenon --out c.fmu --period 20ms")
    assert list(Running("c.fmu").variables)[:3] == ["action", "status", "observation_0"]


def from_a_log():
    rows = "".join(f"2026-01-05 10:{5 * n:02}:00,{n % 3}.5,{n % 4}.5\n" for n in range(12))
    Path("log.csv").write_text('stamp,"a <b> & c",status\n' + rows)
    columns = {"observations": ["a <b> & c"], "actions": ["status"], "time": "stamp"}
    log = tenon.Demonstrations.from_table("log.csv", **columns, quiet=True)
    return tenon.Agent(log.spaces, small("PPO"))


def test_a_logs_names_and_period_carry_over(capsys):
    from_a_log().save("agent.tenon")
    assert not command("export agent.tenon --out c.fmu")
    assert "every 300 s" in capsys.readouterr().out
    assert list(Running("c.fmu").variables) == ["status", "status_2", "a <b> & c"]


OTHERS = {
    "nested": lambda: tenon.Agent(
        Cue, small("DQN", memory="gru"), env_kwargs={"action": "Dict and Tuple"}
    ),
    "a baseline": lambda: tenon.Agent(task(), small("SAC"), baseline=rule, authority=0.2),
    "whole inputs": lambda: tenon.Agent(
        task(actions={"pump": None, "valve": None}, observations=[LEVEL, "mode", "pump"]),
        small("PPO"),
    ),
    "a game": lambda: tenon.Agent("classic/tictactoe-v3", tenon.SelfPlay(small("PPO"))),
    "bytes": lambda: tenon.Agent(
        tenon.Spaces(spaces.Box(0, 255, (2,), np.uint8), spaces.Discrete(3, start=4)), small("PPO")
    ),
}


@pytest.mark.parametrize("make", quick_only(OTHERS, "whole inputs"))
def test_other_policies_agree_with_act(make, capsys):
    make().save("agent.tenon")
    assert not command("export agent.tenon --out c.fmu --period 1")
    assert "The FMU agrees with act" in capsys.readouterr().out
    types = {name: x.type for name, x in Running("c.fmu").variables.items()}
    assert "pump" not in types or (types["pump"], types["mode"]) == ("Boolean", "Integer")


@pytest.fixture
def openmodelica():
    """The folder of `omc`, which is installed from conda-forge if it isn't on the path."""
    if found := shutil.which("omc"):
        return Path(found).parent
    prefix = ROOM.parents[1] / "build" / "openmodelica"
    if not (prefix / "bin" / "omc").exists():
        if not shutil.which("micromamba"):
            pytest.skip("This needs OpenModelica's omc, or micromamba to install it.")
        install = f"micromamba create -y -q -c conda-forge omcompiler -p {prefix}"
        subprocess.run(install.split(), check=True)
    return prefix / "bin"


@pytest.mark.slow
def test_a_modelica_model_trains_and_its_controller_closes_the_loop(openmodelica):
    script = f'loadFile("{ROOM}"); buildModelFMU(Room, version="2.0", fmuType="me_cs");'
    Path("build.mos").write_text(script)
    path = {"PATH": f"{openmodelica}{os.pathsep}{os.environ['PATH']}"}
    subprocess.run(["omc", "build.mos"], env=os.environ | path, check=True)

    def comfort(row, after):
        return -abs(after["T"] - 294)

    given = {"observations": ["T", "outside"], "actions": {"heat": None}, "reward": comfort}
    drawn = {"T_start": (288, 298), "outside": (268, 288)}
    env = tenon.FMU("Room.fmu", **given, period="10min", episode_steps=36, parameters=drawn)
    # The room's time constant is 2,000 s, and a single Euler step would be 0.9 K too high.
    cold = env.copy(parameters={"outside": 273})
    for each in (cold, cold.copy(model_exchange=True)):
        each.reset()
        assert each.step([4000])[0][0] == pytest.approx(313 - 23 * np.exp(-0.3), abs=0.05)
    agent = tenon.Agent(env, tenon.PPO()).learn(40_000)
    assert agent.evaluate(20).mean > -0.25 * 36

    agent.save("agent.tenon")
    assert not command("export agent.tenon --out thermostat.fmu")
    room, thermostat, total = Running("Room.fmu", outside=273), Running("thermostat.fmu"), 0
    for _ in range(36):
        thermostat.set({"T": room["T"], "outside": 273})
        thermostat.step(600)
        room.set({"heat": thermostat["heat"]})
        room.step(600, parts=60)
        total += comfort(None, room)
    assert total == pytest.approx(agent.evaluate(1, env=cold.copy(step_size=10)).mean, rel=1e-3)
