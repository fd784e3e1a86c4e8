"""Every policy of `test_export.py` is exported to C as well. These are of the file's own form."""

import re
import shutil
import subprocess
from pathlib import Path

import numpy as np
import pytest
from gymnasium import spaces
from numpy.testing import assert_allclose

import tenon
from tests.environments import Scripted
from tests.export.test_export import HAS_A_COMPILER, shaken
from tests.support import command

needs_a_compiler = pytest.mark.skipif(not HAS_A_COMPILER, reason="there is no C compiler")
STRICT = ["cc", "-std=c99", "-pedantic", "-Wall", "-Wextra", "-Werror", "-O2"]


def printed_by(main, source="policy.c"):
    Path("main.c").write_text(f'#include <stdio.h>\n#include "{source[:-1]}h"\n{main}')
    subprocess.run([*STRICT, "main.c", source, "-lm", "-o", "main"], check=True)
    return np.float64(subprocess.run(["./main"], capture_output=True, check=True).stdout.split())


@needs_a_compiler
def test_a_program_gets_acts_action_to_five_digits_of_its_range():
    box = spaces.Box(np.array([15, 0]), np.array([30, 0.5]), dtype=np.float64)
    env = Scripted(spaces.Box(-9, 9, (3,)), box, observe=lambda _: np.zeros(3))
    agent = shaken(tenon.Agent(env, tenon.PPO(distribution="squashed")))
    agent.save("agent.tenon")
    assert command("export agent.tenon --out policy.c") == 0
    assert (
        "int policy_act(const float *observation, double *action);" in Path("policy.h").read_text()
    )
    actions = printed_by("""
        int main(void) {
            for (int n = 0; n < 20; n++) {
                float seen[POLICY_OBSERVATION_SIZE] = {n / 4.0f, 1, -n / 8.0f};
                double action[POLICY_ACTION_SIZE];
                policy_act(seen, action);
                printf("%.12g %.12g\\n", action[0], action[1]);
            }
        }""")
    expected = np.array([agent.act([n / 4, 1, -n / 8]) for n in range(20)])
    assert np.ptp(expected, axis=0).all()
    assert (np.abs(actions.reshape(20, 2) - expected) <= 1e-5 * (box.high - box.low)).all()
    source = Path("policy.c").read_text()
    assert re.findall("#include (.*)", source) == ['"policy.h"', "<math.h>"]
    assert "alloc" not in source


@needs_a_compiler
def test_any_key_makes_a_name_and_a_memory_is_reset():
    keys = ["a b", "A-b", "*/ int x; /* ??/", "température\n\\"]
    space = spaces.Dict([(key, spaces.Box(-9, 9, (1,))) for key in keys])
    env = Scripted(
        space, spaces.Box(-np.inf, np.inf, ()), observe=lambda _: dict.fromkeys(keys, (1.0,))
    )
    agent = shaken(tenon.Agent(env, tenon.PPO(memory="gru", hidden=(8,))))
    agent.save("agent.tenon")
    assert command("export agent.tenon --out '2nd try.c'") == 0
    main = """
        int main(void) {
            float state[POLICY_2ND_TRY_STATE_SIZE], one = 1, two = 2, action;
            for (int n = 0; n < 4; n++) {
                if (n % 2 == 0) policy_2nd_try_reset(state);
                policy_2nd_try_act(&one, &two, &one, &one, state, &action);
                printf("%.9g\\n", action);
            }
        }"""
    seen = dict.fromkeys(keys, (1.0,)) | {"A-b": (2.0,)}
    first, second = agent.act(seen), agent.act(seen)
    assert first != second
    assert_allclose(printed_by(main, "2nd try.c"), [first, second] * 2, atol=1e-4)


def test_without_a_compiler_it_says_so_and_no_other_header_is_replaced(monkeypatch, capsys):
    tenon.Agent("Pendulum-v1", tenon.PPO()).save("agent.tenon")
    monkeypatch.setattr(shutil, "which", lambda _: None)
    for _ in range(2):
        with pytest.raises(tenon.TenonWarning, match="hasn't been checked"):
            command("export agent.tenon --out policy.c")
    Path("mine.h").write_text("mine")
    Path("main.c").write_text("mine")
    assert command("export agent.tenon --out main.c") == 1
    assert command("export agent.tenon --out mine.c") == 1
    assert command("export agent.tenon --out 'a\"b.c'") == 1
    assert Path("mine.h").read_text() == "mine"
    assert re.search("didn't write it.*\n.*can't include", capsys.readouterr().err)
