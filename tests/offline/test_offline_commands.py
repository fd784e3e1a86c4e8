"""`tenon check`, `train` and `export` with a table and no environment."""

import json
import re
import tomllib
from pathlib import Path

import numpy as np
import onnx
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import tenon
from tests.support import command, weights

COLUMNS = "--data plant.csv --time stamp --observations 'Temp °C' fan --actions valve"
TRAIN = f"train --alg iql {COLUMNS} --reward pay.py:comfort --hidden 8 --batch-size 2048 --steps 1"


@pytest.fixture(autouse=True)
def plant(in_a_folder_of_its_own):
    rng, count = np.random.default_rng(0), 1000
    temperature = rng.normal(20, 2, count)
    frame = {
        "stamp": pd.date_range("2025-01-01", periods=count, freq="5min"),
        "Temp °C": temperature,
        "fan": rng.choice(["ON", "OFF"], count),
        "valve": rng.uniform(0, 100, count),
        "damper": 50 - 2 * temperature,
        "setpoint": 21,
        "alarm": [None] * 10 + [1] * (count - 10),
    }
    pd.DataFrame(frame).drop(range(500, 505)).to_csv("plant.csv", index=False)
    Path("pay.py").write_text(
        "def comfort(row, after):\n    return -abs(after['Temp °C'] - 21)\n", "utf-8"
    )


def test_check_surveys_a_table_before_any_column_is_chosen(capsys):
    assert command("check --data plant.csv --time stamp") == 0
    said = capsys.readouterr().out
    for fact in ("995 rows, 5 min apart", "gaps in time: 1, of which the longest is 30 min"):
        assert fact in said
    assert "'setpoint': constant: 21\n  'alarm': constant: 1; 10 blank" in said


def test_check_says_how_much_each_action_varied(capsys):
    assert command(f"check {COLUMNS} damper --reward pay.py:comfort") == 0
    said = capsys.readouterr().out
    assert re.search(r"'valve': (9\d|100)%\n  'damper': 0%", said)
    assert "warning" not in said
    assert command(f"check {COLUMNS.replace('valve', 'damper')} --reward setpoint") == 1
    said = capsys.readouterr().out
    assert "warning: The logged actions hardly vary" in said
    assert "problem: Every step has the same reward" in said


def test_a_table_trains_repeats_resumes_and_exports(capsys):
    assert command(f"{TRAIN} --out run") == 0
    assert "Kept 993 steps of 5 min" in capsys.readouterr().out
    assert command("train --config run/settings.toml --out again") == 0
    assert_array_equal(weights(tenon.load("again")), weights(tenon.load("run")))

    Path("plant.csv").unlink()
    assert command("train --config run/settings.toml --out run --resume --steps 20000") == 0
    assert command("train --out run --resume --steps 40000") == 0
    assert tenon.load("run/best.tenon").steps == 3 * 16_384
    settings = tomllib.loads(Path("run/settings.toml").read_text("utf-8"))
    assert settings.items() >= {"data": "plant.csv", "reward": "pay.py:comfort"}.items()

    assert command("evaluate run") == 1
    assert "no simulator" in capsys.readouterr().err
    assert command("export run") == 0
    columns = {x.key: json.loads(x.value) for x in onnx.load("policy.onnx").metadata_props}
    assert columns["observation"] == ["Temp °C", "fan (0: OFF, 1: ON)"]
    assert columns["action"] == ["valve"]


def test_a_config_file_makes_a_dict_and_cloning_takes_data_too():
    Path("plant.toml").write_text(
        'alg = "bc"\ndata = "plant.csv"\nactions = "fan"\nhold = { alarm = 3 }\n'
        '[observations]\nreadings = ["valve", "damper"]\nalarm = "alarm"\n'
    )
    assert command("train --config plant.toml --steps 1 --out run") == 0
    assert tenon.load("run").act({"readings": [1, 2], "alarm": 1}) in (0, 1)
    assert command("train --config run/settings.toml --steps 0") == 0


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("train --alg iql --data plant.csv", "A table needs observations"),
        ("train --env CartPole-v1 --time stamp", "--time is for a table"),
        (f"train --alg sac {COLUMNS} --reward setpoint", "explore and observe"),
        (f"train --alg ppo {COLUMNS}", "PPO has no setting 'data'"),
        (f"{TRAIN} --period soon", 'period must be seconds, or a time such as "15min"'),
    ],
    ids=range(5),
)
def test_what_is_missing_is_named(line, message, capsys):
    assert command(line)
    assert message in capsys.readouterr().err
