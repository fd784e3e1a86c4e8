import av
import numpy as np
import pygame
import pytest
from PIL import Image

import tenon
from tenon.cli.window import Window
from tests.support import command
from tests.tasks import Cue


@pytest.fixture(autouse=True)
def without_a_screen(monkeypatch):
    monkeypatch.setenv("SDL_VIDEODRIVER", "dummy")
    monkeypatch.setenv("SDL_AUDIODRIVER", "dummy")


def frames_of(path):
    with av.open(path) as video:
        return [frame.to_ndarray(format="rgb24") for frame in video.decode(video=0)]


@pytest.mark.parametrize("out", ["a.gif", "deep/b.MP4"])
def test_a_film_has_the_episodes_that_evaluate_plays(out, capsys):
    agent = tenon.Agent("CartPole-v1", tenon.PPO())
    agent.save("agent.tenon")
    assert command(f"play agent.tenon --episodes 2 --seed 3 --out {out}") == 0
    result, frames = agent.evaluate(2, seed=3), frames_of(out)
    assert str(result) in capsys.readouterr().out
    assert len(frames) == sum(result.lengths) + 2
    assert frames[0].shape == (400, 600, 3)
    # The sky is white, and the pole is brown.
    assert frames[0][0, 0].min() > 250
    assert (np.abs(frames[0].astype(int) - [202, 152, 101]).max(-1) < 9).sum() > 300


@pytest.mark.parametrize(
    "env",
    [
        *("tenon/Building-v0", "tenon/Market-v0", "tenon/JaxPendulum-v0", "ALE/Pong-v5"),
        *("classic/tictactoe-v3", "mpe/simple_spread-v4"),
    ],
)
def test_every_kind_of_environment_is_shown(env):
    assert command(f"play random --env {env} --max-steps 4 --fps 5 --out a.gif") == 0
    first, *_, last = frames = frames_of("a.gif")
    assert len(frames) == 5
    assert (first != last).any()
    with Image.open("a.gif") as picture:
        assert picture.info["duration"] == 200


class Painted(Cue):
    metadata = {"render_modes": ["rgb_array"]}  # noqa: RUF012

    def __init__(self, shape):
        super().__init__()
        self.shape = shape

    def render(self):
        return np.full(self.shape, 0.5)


def test_a_strip_of_floats_is_shown_and_what_is_no_picture_is_refused(capsys):
    line = f"play random --env {__file__}:Painted --out a.mp4 --env-kwargs"
    assert command(f"{line} shape=1,50") == 0
    assert frames_of("a.mp4")[0] == pytest.approx(np.full((24, 1200, 3), 127), abs=3)
    assert command(f"{line} shape=3,8,8") == 1
    assert "[height, width, 3]" in capsys.readouterr().err


def test_chance_is_shown_and_recorded_where_sizes_vary():
    line = "random --env tests.tasks:Cue --env-kwargs observation=Text"
    assert command(f"play {line} --out a.gif") == command(f"record {line} --out a.npz") == 0
    assert "door" in tenon.Demonstrations.load("a.npz")[0]["observations"][0]


def test_a_window_shows_each_step_until_it_is_closed(monkeypatch):
    shown, events = [], iter([[], [], [], [pygame.event.Event(pygame.QUIT)]])
    monkeypatch.setattr(Window, "show", lambda _, frame: shown.append(frame))
    monkeypatch.setattr(pygame.event, "get", lambda: next(events))
    monkeypatch.setattr("time.monotonic", iter(range(10**6)).__next__)
    assert command("play random --env Pendulum-v1") == 0
    assert len(shown) == 3


def test_without_a_screen_the_remedy_is_a_file(monkeypatch, capsys):
    monkeypatch.delenv("SDL_VIDEODRIVER")
    monkeypatch.setattr(pygame.display, "get_driver", lambda: "offscreen")
    assert command("play random --env CartPole-v1") == 1
    assert "--out FILE.gif" in capsys.readouterr().err
    assert command("play random --env CartPole-v1 --out a.avi") == 2
