import shlex
from pathlib import Path

import numpy as np
import pygame
import pytest
from gymnasium import spaces
from numpy.testing import assert_array_equal, assert_equal

import tenon
from tenon.cli import keys
from tenon.spaces.interface import Interface
from tests.environments import Masked, Solver
from tests.support import command, small_ppo, weights

CELLS = shlex.quote(f"{Path(__file__).parents[2] / 'examples' / 'cells.py'}:make")

pytestmark = pytest.mark.filterwarnings("default::tenon.TenonWarning")


@pytest.fixture
def typing(monkeypatch):
    """Takes the keys to tap, one at each look at the events. Then the window is closed."""
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")

    def tap(taps):
        kinds = pygame.KEYDOWN, pygame.KEYUP
        events = ([pygame.event.Event(kind, key=key) for kind in kinds] for key in taps)
        closing = [pygame.event.Event(pygame.QUIT)]
        monkeypatch.setattr(pygame.event, "get", lambda: next(events, closing))

    return tap


@pytest.mark.slow
def test_the_path_from_the_keyboard_to_a_trained_imitator(typing, capsys):
    typing([pygame.K_LEFT] * 40)
    assert command(f"record --env {CELLS} --episodes 50 --fps 1000 --out expert.npz") == 0
    played = tenon.Demonstrations.load("expert.npz")
    assert 1 < len(played) < 6
    assert all(each["terminated"] and not each["actions"].any() for each in played)
    assert "Keys: left=0 right=1" in capsys.readouterr().out

    line = f"train --alg gail --learner trpo --demonstrations expert.npz --env {CELLS}"
    line += " --rollout-steps 16 --max-kl 0.02"
    assert command(f"{line} --steps 256 --out a") == 0
    assert command("train --config a/settings.toml --steps 512 --out b") == 0
    Path("expert.npz").unlink()
    assert command(f"{line} --steps 512 --out a --resume") == 0
    assert_array_equal(weights(tenon.load("a")), weights(tenon.load("b")))


def test_illegal_moves_wait_and_a_game_without_pictures_is_shown_as_text(typing):
    typing([pygame.K_a, pygame.K_b, pygame.K_c] * 20)
    line = "record --env tests.environments:Masked --episodes 2 --fps 1000 --out mine-v0"
    assert command(f"{line} --keys a=-1 b=0 c=1") == 0
    assert tenon.Demonstrations.load("mine-v0").steps == 6


def test_an_agent_is_recorded_cloned_and_trained_on(capsys):
    agent = tenon.Agent("CartPole-v1", small_ppo()).learn(256)
    agent.save("agent.tenon")
    assert command("record agent.tenon --episodes 9 --seed 3 --stochastic --out expert.npz") == 0
    expected = agent.evaluate(9, seed=3, deterministic=False)
    assert tenon.Demonstrations.load("expert.npz").returns == expected.returns
    assert (
        command("train --alg bc --demonstrations expert.npz --env CartPole-v1 --steps 1 --out a")
        == 0
    )
    assert "loss" in capsys.readouterr().out.splitlines()[-2]
    assert (
        command("train --env CartPole-v1 --start-from a --rollout-steps 8 --steps 1 --out b") == 0
    )
    assert command("train --config b/settings.toml --out c") == 0
    assert_array_equal(weights(tenon.load("b")), weights(tenon.load("c")))


def test_a_rule_is_recorded_in_a_game_against_another_player():
    Path("rules.py").write_text("def copy(seen): return seen[1]\ndef low(seen): return 0")
    line = "record rules.py:copy --env tenon/Market-v0 --env-kwargs turns=6 --seat A=rules.py:low"
    assert command(f"{line} --name B --episodes 2 --out b.npz") == 0
    assert [x["actions"].tolist() for x in tenon.Demonstrations.load("b.npz")] == [[0, 0, 0]] * 2


@pytest.mark.parametrize(
    ("flags", "actions"),
    [("", [[1, 3], [2, 4]]), ("--name B", [[2, 4]]), ("--seat A=random", [[1, 2]])],
)
def test_a_person_plays_the_agents_that_have_no_other_player(typing, flags, actions):
    typing([pygame.K_1, pygame.K_2, pygame.K_3, pygame.K_4])
    line = "record --env tenon/Market-v0 --env-kwargs turns=4 --episodes 1 --fps 1000 --out a.npz"
    assert command(f"{line} {flags}") == 0
    assert [each["actions"].tolist() for each in tenon.Demonstrations.load("a.npz")] == actions


def test_a_recording_holds_what_the_environment_showed():
    (episode,) = tenon.Agent(Masked, small_ppo()).record(1, deterministic=False)
    assert_equal(episode["observations"], [0, 1, 2, 3])
    assert episode["masks"][np.arange(3), episode["actions"] + 1].all()
    assert episode["terminated"]


def test_a_simulator_that_fails_at_once_leaves_nothing_to_record(monkeypatch):
    monkeypatch.setattr("time.sleep", lambda seconds: None)
    agent = tenon.Agent(Solver, small_ppo(max_failure_rate=0.5))
    with pytest.raises(tenon.TenonError, match="each of 5 episodes in a row"):
        agent.record(1, env=type("Stuck", (Solver,), {"step": lambda *_: 1 / 0}))


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("--env CartPole-v1 --out taken", "taken exists"),
        ("--env CartPole-v1 --out a --keys left=2", "left=2: action is declared as Discrete(2)"),
        ("--env CartPole-v1 --out a --keys lfet=0", "no key 'lfet'"),
        ("--env CartPole-v1 --out a --fps 0", "fps must be"),
        ("--env CartPole-v1 --out a", "No episode was finished"),
        ("--env Hopper-v5 --out a", "no default keys"),
        ("--env CartPole-v1 --out a --name A", "is for games"),
        ("--env tenon/Market-v0 --out a --seat *=random", "leaves you no agent"),
        ("--env tests.home_made:Unlike --out a", "--seat dial=random"),
        ("random --env tests.home_made:Unlike --out a", "--name"),
        ("agent.tenon --out a --fps 3", "--fps is for recording the keyboard"),
        ("--out a", "Name a checkpoint"),
    ],
)
def test_a_mistake_is_a_short_message(line, message, typing, capsys):
    typing([])
    Path("taken").touch()
    assert command(f"record {line}") in (1, 2)
    assert message in capsys.readouterr().err
    assert list(Path().iterdir()) == [Path("taken")]


def test_of_keys_pressed_in_one_frame_a_legal_one_is_played(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    taps = [pygame.K_a, pygame.K_b, pygame.K_c]
    events = [
        pygame.event.Event(x, key=key) for x in (pygame.KEYDOWN, pygame.KEYUP) for key in taps
    ]
    looks = iter([events] * 100)
    monkeypatch.setattr(pygame.event, "get", lambda: next(looks, [pygame.event.Event(pygame.QUIT)]))
    line = "record --env tests.environments:Masked --episodes 4 --fps 1000 --out mine.npz"
    assert command(f"{line} --keys a=-1 b=0 c=1") == 0
    assert tenon.Demonstrations.load("mine.npz").steps == 12


def test_the_largest_chord_that_is_held_decides():
    interface = Interface(spaces.Discrete(1), spaces.Box(0, 4, (2,)), tenon.PPO())
    arrows = keys.key_map([], interface)

    def action(*held):
        (row,) = keys.actions_for(set(held), set(), arrows)
        return interface.actions.members(row)[0].tolist()

    assert [action(), action("left", "x"), action("right", "down")] == [[2, 2], [0, 2], [4, 0]]
