"""Self-play's magnet, mixed strategy and rating, and the ways to see how well it plays."""

import io
import json
from collections import Counter
from pathlib import Path

import jax.numpy as jnp
import numpy as np
import onnxruntime
import pytest
from gymnasium import spaces
from hypothesis import given, settings
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal
from pettingzoo.utils import parallel_to_aec

import tenon
from benchmarks import games
from examples import poker
from tenon.distributions.basic import Categorical, Product
from tenon.distributions.mixed import MixedStrategy
from tenon.errors import TenonError
from tenon.multi_agent.rating import Rating
from tenon.replay.trajectory import View
from tenon.training.best import Best
from tests.environments import Lopsided
from tests.support import command, history, learners, small_ppo, weights

KUHN = f"{poker.__file__}:Kuhn"
FIRST_HAND = poker.observed(poker.Hand(poker.Kuhn.rules, (0, 1)), 0)


def self_play(env=KUHN, **options):
    return tenon.Agent(
        env, tenon.SelfPlay(small_ppo(), pool_share=0.5, pool_interval=200), **options
    )


@pytest.mark.parametrize(("game", "published"), [(poker.Kuhn, 11 / 24), (poker.Leduc, 2.373611)])
def test_uniform_play_is_as_exploitable_as_published(game, published):
    def uniform(observation, _):
        return observation["action_mask"] / observation["action_mask"].sum()

    assert poker.exploitability(game(), uniform) == pytest.approx(published)


@settings(max_examples=30, deadline=None, derandomize=True)
@given(
    logits=st.lists(st.floats(-8, 8), min_size=5, max_size=5), least=st.sampled_from([0, 0.03, 0.5])
)
def test_even_noise_draws_each_kept_option_as_often_as_its_share(logits, least):
    noise = np.float32([0, *(np.arange(998) + 0.5) / 998, 1])[:, None]
    policy = Product((Categorical.from_logits(jnp.tile(jnp.float32(logits), (1000, 1, 1))),))
    relative = np.exp(np.float32(logits) - np.float32(max(logits)))
    kept = relative * (relative >= least)
    shares = (
        np.bincount(np.int32(MixedStrategy(least).draw(policy, noise)[:, 0]), minlength=5) / 1000
    )
    assert_allclose(shares, kept / kept.sum(), atol=0.003)
    assert not shares[kept == 0].any()


def test_the_magnet_is_a_running_average_and_pulls_by_the_kl_to_it():
    agent = self_play().learn(1024)
    (learner,) = learners(agent)
    (magnet,), rollout = learner.additions, type("Rollout", (), {"valid": np.ones(50, bool)})
    before, moves = magnet.snapshot()["actor"]["torso.output.bias"], magnet.snapshot()["moves"]
    magnet.learn(learner, rollout, {}, None)
    share, actor = 1 - np.exp(-50 / (0.1 * (moves + 50))), learner.policy.actor
    expected = before + share * (actor.torso.output.bias - before)
    assert_allclose(magnet.snapshot()["actor"]["torso.output.bias"], expected, atol=1e-7)

    view = learner.policy.normalized(View(learner.interface.observations.read(FIRST_HAND), None))
    ours, its = (np.exp(x(view).factors[0].log_probs[0, 0]) for x in (actor, magnet._actor))
    term = magnet.loss_term({"magnet": 3.0})(None, actor, type("Batch", (), {"view": view}))
    assert_allclose(term, 3 * np.sum(ours * np.log(ours / its)), atol=1e-6)
    assert term > 1e-5


def test_what_self_play_learnt_is_played_mixed_everywhere_unless_told_otherwise():
    (agent := self_play()).save("agent.tenon")
    seated = tenon.Agent(KUHN, {"first": "agent.tenon", "second": tenon.RandomPlayer()})
    for player in (agent, seated):
        counts = Counter(player.act(FIRST_HAND, name="first") for _ in range(200))
        assert counts.keys() == {poker.CALL, poker.RAISE}
        assert min(counts.values()) > 70
        assert (
            len({player.act(FIRST_HAND, name="first", deterministic=True) for _ in range(20)}) == 1
        )
    assert set(agent.evaluate(50).by_agent["first"].returns) == {-2, -1, 1, 2}
    assert set(agent.evaluate(50, deterministic=True).by_agent["first"].returns) == {-1, 1}
    assert len({tenon.Agent(KUHN, small_ppo()).act(FIRST_HAND) for _ in range(3)}) == 1


def test_an_export_gives_the_probabilities_and_draws_from_them(capsys):
    (agent := self_play().learn(512)).save("agent.tenon")
    assert not command("export agent.tenon --out policy.c")
    assert "const float *noise, int64_t *action, float *probabilities" in capsys.readouterr().out
    assert not command("export agent.tenon")
    noise = np.float32([[0], [1], [np.nan]])
    inputs = {f"observation/{key}": np.tile(x, (3, 1)) for key, x in FIRST_HAND.items()}
    action, chances, status = onnxruntime.InferenceSession("policy.onnx").run(
        None, inputs | {"noise": noise}
    )
    assert_allclose(chances[0], games.strategy_of(agent)(FIRST_HAND, "first"), atol=1e-6)
    assert (action[:2].tolist(), status.tolist()) == ([poker.CALL, poker.RAISE], [0, 0, 2])


def test_the_rating_is_the_one_that_explains_the_results():
    rating = Rating()
    for margin in [5] * 74 + [0] * 2 + [-5] * 23:
        rating.add(100, margin)
    # With the added draw, it has 75.5 points of 100.
    assert rating.value == pytest.approx(100 + 400 * np.log10(75.5 / 24.5), abs=0.1)


@pytest.mark.slow
def test_the_rating_rises_with_skill_and_resumes_exactly():
    (unbroken := self_play("classic/tictactoe-v3")).learn(4096).save("agent.tenon")
    resumed = tenon.load("agent.tenon")
    first, second = ([x["*/rating"] for x in history(each, 4096)] for each in (unbroken, resumed))
    assert first == second
    assert first[-1] > 50
    assert_array_equal(weights(resumed), weights(unbroken))


def test_the_best_policy_is_the_latest_whose_rating_has_not_fallen():
    run, best = self_play()._run, Best()
    best.begin(run)
    reports = [{"episode_return": 0.0, "*/rating": x} for x in (0, 200, 160, 140, 100, 151, 300)]
    assert [best.is_beaten(run, x) for x in reports] == [True] * 3 + [False] * 2 + [True] * 2


def test_evaluations_against_opponents_choose_the_best_policy():
    def caller(observation):
        return poker.CALL

    agent, metrics, against = self_play(run_dir="run"), [], {"second": caller}
    agent.learn(
        1024,
        evaluate_every=256,
        evaluate_episodes=30,
        evaluate_opponents=against,
        callback=metrics.append,
    )
    scores = {x["steps"]: x["evaluation_return"] for x in metrics if "evaluation_return" in x}
    assert scores[agent.steps] == agent.evaluate(30, opponents=against).by_agent["first"].mean
    assert scores[tenon.load("run/best.tenon").steps] == max(scores.values()) > min(scores.values())
    with pytest.raises(TenonError, match="covers no agent"):
        agent.learn(1, evaluate_every=256, evaluate_opponents={"third": caller})


def test_the_flag_is_kept_for_resuming_unless_it_names_code(capsys):
    Path("rival.py").write_text("def caller(observation):\n    return 1\n")
    line = f"train --env {KUHN} --self-play --rollout-steps 16 --evaluate-every 128 --quiet"
    for folder, player, fails in (("a", "random", False), ("b", "rival.py:caller", True)):
        assert not command(
            f"{line} --steps 128 --out {folder} --evaluate-opponents second={player}"
        )
        assert f'"second={player}"' in Path(folder, "settings.toml").read_text()
        assert bool(command(f"{line} --steps 512 --out {folder} --resume")) == fails
    assert "Name it again: --evaluate-opponents" in capsys.readouterr().err
    assert json.loads(Path("a/metrics.jsonl").read_text().splitlines()[-1])["evaluation_return"]


def test_one_policy_is_not_trained_for_sides_that_differ_and_look_alike():
    def trained(steps, **game):
        return self_play(Lopsided, env_kwargs=game).learn(steps)

    trained(512, shows_the_side=True)
    trained(512, payoffs=((0, -1), (1, 0)))
    with pytest.raises(TenonError, match="which side it plays, or give each a seat"):
        trained(512)
    # Both earn 0 on average, and only the action that earns it differs.
    with pytest.raises(TenonError, match="treats them differently"):
        trained(512, payoffs=((-1, -1), (1, 1)))


@pytest.mark.slow
def test_sides_with_seats_of_their_own_come_near_the_equilibrium():
    seats = {name: tenon.SelfPlay(tenon.PPO()) for name in Lopsided.possible_agents}
    agent = tenon.Agent(Lopsided, seats).learn(300_000)
    odds = [agent.inspect(0, name=name)["probabilities"][0] for name in seats]
    assert_allclose(odds, [1 / 6, 1 / 3], atol=0.06)


class OnAGrid(Lopsided):
    metadata = {}  # noqa: RUF012
    render_mode = None

    def __init__(self):
        super().__init__()
        self.seen = {x: np.full((6, 6, 2), x == "row", np.int8) for x in self.possible_agents}

    def observation_space(self, agent):
        return spaces.Box(0, 1, (6, 6, 2), np.int8)


@pytest.mark.filterwarnings("ignore:The `infos` dictionary")
@pytest.mark.parametrize(
    ("game", "magnet", "least_chance"),
    [
        ("classic/connect_four-v3", 0.02, 0.9),
        (OnAGrid, 1, 0.03),
        (lambda: parallel_to_aec(OnAGrid()), 1, 0.03),
    ],
)
def test_play_on_a_board_stays_mixed_if_the_sides_move_at_once(game, magnet, least_chance):
    own = tenon.Agent(game, tenon.SelfPlay(tenon.PPO())).algorithm["*"].algorithm
    assert (own.network, own.magnet, own.least_chance) == ("board", magnet, least_chance)


def test_a_load_cannot_join_a_mixed_strategy_to_a_budget():
    task = tenon.Spaces(spaces.Discrete(2), spaces.MultiBinary(3))
    tenon.Agent(task, small_ppo(), budget=tenon.Budget(1, 2)).save("agent.tenon")
    with pytest.raises(TenonError, match="mixed_strategy can't go with a budget"):
        tenon.load("agent.tenon", settings={"mixed_strategy": True})


def test_a_mixed_strategy_is_evaluated_on_many_games():
    agent, against = self_play(KUHN), {"second": tenon.RandomPlayer()}
    metrics = []
    agent.learn(1, evaluate_every=1, evaluate_opponents=against, callback=metrics.append)
    assert metrics[-1]["evaluation_return"] == agent.evaluate(400, opponents=against).mean


def test_a_person_plays_at_the_terminal_and_may_mistype(monkeypatch, capsys):
    Path("rival.py").write_text("def lowest(observation, mask):\n    return mask.argmax()\n")
    monkeypatch.setattr("sys.stdin", io.StringIO("3\nseven\n9\n\n3\n3\n 3 \n"))
    line = "play rival.py:lowest --env classic/connect_four-v3 --seat player_0=Human"
    assert not command(line)
    shown = capsys.readouterr().out
    assert "your move (0 1 2 3 4 5 6)" in shown
    assert shown.endswith(
        ". . . X . . .\n" + "O . . X . . .\n" * 3 + "\nplayer_0 (you): 1\nplayer_1: -1\n"
    )
    assert command(line)
    assert "The input ended" in capsys.readouterr().err


def test_a_person_sees_each_result_before_the_next_game(monkeypatch, capsys):
    Path("rival.py").write_text("def lowest(observation, mask):\n    return mask.argmax()\n")
    monkeypatch.setattr("sys.stdin", io.StringIO("\n".join("3333" + "3456" + "1256")))
    line = "play rival.py:lowest --env classic/connect_four-v3 --seat player_0=human --episodes 3"
    assert not command(line)
    shown = capsys.readouterr().out
    won, lost = "player_0 (you): 1\nplayer_1: -1\n", "player_0 (you): -1\nplayer_1: 1\n"
    assert [part.count("your move") for part in shown.split(won)] == [4, 4, 4, 0]
    assert shown.endswith(f"{lost}\nIn all 3 games:\n{won}")


@pytest.mark.slow
def test_a_board_gets_a_network_that_keeps_every_cell_and_exports(capsys):
    agent = tenon.Agent("classic/connect_four-v3", tenon.SelfPlay(small_ppo())).learn(1)
    assert agent.algorithm["*"].algorithm.network == "board"
    agent.save("agent.tenon")
    assert not command("export agent.tenon")
    assert "agrees with act" in capsys.readouterr().out


@pytest.mark.slow
def test_default_self_play_comes_near_the_equilibrium_of_kuhn_poker():
    agent = tenon.Agent(poker.Kuhn, tenon.SelfPlay(tenon.PPO())).learn(600_000)
    assert games.exploitability(poker.Kuhn, agent) < 0.02
