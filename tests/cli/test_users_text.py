"""An escape character in a user's key or name stays text, wherever that is shown or written."""

import tomllib
import warnings
from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import onnx
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st

import tenon
from tenon.errors import one_line, printable, warn
from tests.environments import Scripted
from tests.support import command, small

KEY, SPELT = "a\x1b[2J\x9bb", r"a\x1b[2J\x9bb"


def plant():
    return Scripted(
        spaces.Dict({KEY: spaces.Box(-9, 9, (1,))}),
        spaces.Dict({KEY: spaces.Discrete(2)}),
        observe=lambda env: {KEY: np.float32([env.time])},
        info=lambda _: {KEY: 0.0},
    )


def assert_is_text(text):
    assert text.replace("\n", "").isprintable()
    assert SPELT in text


@settings(derandomize=True, database=None)
@given(st.text(st.characters(max_codepoint=0xFF) | st.characters(categories=["Cs", "Cn", "Cf"])))
def test_any_text_becomes_one_line_that_xml_can_hold(text):
    line = one_line(text)
    assert len(line.splitlines()) <= 1
    assert one_line(line) == line
    (element := ElementTree.Element("text")).text = line
    assert (ElementTree.fromstring(ElementTree.tostring(element, "utf-8")).text or "") == line


def test_errors_and_warnings_spell_it_out_and_other_alphabets_stay():
    assert str(tenon.TenonError(f"No {KEY}.\nTry again.")) == f"No {SPELT}.\nTry again."
    with warnings.catch_warnings(record=True, action="always") as caught:
        warn(KEY)
    assert str(caught[0].message) == SPELT
    assert printable(text := "température\xa0°C 温度 می\u200cشود") == text


@pytest.mark.filterwarnings("ignore::tenon.TenonWarning")
def test_a_key_stays_text_from_training_to_the_export(capsys):
    run, env = f"run{KEY}", f"--env {__file__}:plant"
    agent = tenon.Agent(plant, small("PPO", limits={KEY: 1}), run_dir=run, workers=0, progress=True)
    agent.learn(1)
    assert_is_text(capsys.readouterr().out)
    assert tomllib.loads(Path(run, "settings.toml").read_text("utf-8"))["limits"] == {KEY: 1}
    for line in [
        f"evaluate {run} {env} --episodes 1",
        f"compare {run} random {env} --episodes 2",
        f"plot {run} --metrics total/{KEY} --reference {KEY}=1 --out {KEY}.svg",
        f"plot {run} {env} --episode --out episode{KEY}.svg",
        f"export {run}",
        f"export {run} --out {run}/policy.c",
    ]:
        assert command(line) == 0
        assert_is_text("".join(capsys.readouterr()))
    for name in f"{KEY}.svg", f"episode{KEY}.svg":
        assert_is_text("".join(ElementTree.parse(name).getroot().itertext()))
    graph = onnx.load("policy.onnx").graph
    assert (graph.input[0].name, graph.output[0].name) == (
        f"observation/{SPELT}",
        f"action/{SPELT}",
    )
    assert Path(run, "policy.h").read_text().replace("\n", "").isprintable()


def test_a_columns_name_stays_text(capsys):
    rows = "".join(f"{n % 7},{n % 5},{n % 3}\n" for n in range(200))
    Path("log.csv").write_text(f"{KEY},valve,pay\n{rows},1,1\n{rows}", "utf-8")
    command(f"check --data log.csv --observations {KEY} --actions valve --reward pay")
    assert_is_text("".join(capsys.readouterr()))
    tenon.Demonstrations.from_table("log.csv", observations=[KEY], actions=["valve"], reward="pay")
    assert_is_text(capsys.readouterr().out)
