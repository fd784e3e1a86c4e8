"""Trains PPO in self-play, and prints how well it plays.

python -m benchmarks.games [--jobs N] [WORD ...]
"""

from functools import cache, partial

import numpy as np

import tenon
from benchmarks import scores
from examples import poker

_COLUMNS, _ROWS = 7, 6
_LINES = [(0, 1, 2), (3, 4, 5), (6, 7, 8), (0, 3, 6), (1, 4, 7), (2, 5, 8), (0, 4, 8), (2, 4, 6)]


def strategy_of(agent):
    """Returns the function from an observation and a name to the odds of what `act` plays."""
    (entry,) = agent.algorithm.values()

    def strategy(observation, name):
        chances = agent.inspect(observation, name=name)["probabilities"]
        chances = chances * (chances >= entry.algorithm.least_chance * chances.max())
        return chances / chances.sum()

    return strategy


def exploitability(game, agent):
    return poker.exploitability(game(), strategy_of(agent))


def _has_four(bits):
    """Each column takes seven bits, of which the highest stays empty."""
    pairs = ((bits & bits >> step, step) for step in (1, 6, 7, 8))
    return any(two & two >> 2 * step for two, step in pairs)


def _drops(own, other):
    """Yields each column that has room, with the mover's pieces after playing there."""
    for column in range(_COLUMNS):
        height = ((own | other) >> 7 * column & 63).bit_length()
        if height < _ROWS:
            yield column, own | 1 << 7 * column + height


def _value(own, other, depth):
    """Returns what the last move was worth to `other`. A quicker win is worth more."""
    if _has_four(other):
        return 1 + depth
    if not depth:
        return 0
    return -max((_value(other, after, depth - 1) for _, after in _drops(own, other)), default=0)


def _pieces(observation):
    planes = observation["observation"][::-1]
    cells = (np.argwhere(planes[..., side]).tolist() for side in range(2))
    return [sum(1 << 7 * column + row for row, column in own) for own in cells]


def wins_or_blocks(observation, rng):
    """Plays Connect Four at random, unless it can win at once or must block."""
    own, other = _pieces(observation)
    for sides in ((own, other), (other, own)):
        if urgent := [column for column, after in _drops(*sides) if _has_four(after)]:
            return rng.choice(urgent)
    return rng.choice(np.flatnonzero(observation["action_mask"]))


def searches(observation, rng):
    """Plays Connect Four by looking four moves ahead, and breaks ties at random."""
    own, other = _pieces(observation)
    values = {column: _value(other, after, 3) for column, after in _drops(own, other)}
    return rng.choice([x for x in values if values[x] == max(values.values())])


def points_against(rival, agent, games=100):
    """Returns the share of the points, from both sides."""
    sides = [{name: rival} for name in agent.action_space]
    return np.mean([agent.evaluate(games, opponents=x).mean for x in sides]) / 2 + 0.5


def points(agent):
    rivals = wins_or_blocks, searches
    return {f", points against {x.__name__}": points_against(x, agent) for x in rivals}


def chance_of_losing(agent):
    """Returns the chance that the best opponent wins at tic-tac-toe, from its better side."""
    strategy, names = strategy_of(agent), list(agent.action_space)

    @cache
    def lost(own, other, is_its_turn):
        if any(other.issuperset(line) for line in _LINES):
            return float(is_its_turn)
        if not (free := sorted(set(range(9)) - own - other)):
            return 0.0
        after = partial(lost, other, is_its_turn=not is_its_turn)
        if not is_its_turn:
            return max(after(own | {cell}) for cell in free)
        planes = np.int8([[cell in own, cell in other] for cell in range(9)]).reshape(3, 3, 2)
        seen = {"observation": planes, "action_mask": np.int8([x in free for x in range(9)])}
        odds = strategy(seen, names[len(own) < len(other)])
        return sum(odds[cell] * after(own | {cell}) for cell in free if odds[cell])

    return max(lost(frozenset(), frozenset(), begins) for begins in (True, False))


def task(description, env, steps, measure, **settings):
    title = ", ".join([description, *(f"{name}={value}" for name, value in settings.items())])
    return scores.Task(title, env, tenon.SelfPlay(tenon.PPO(**settings)), steps, 3, measure, 3)


_KUHN, _LEDUC = (partial(exploitability, game) for game in (poker.Kuhn, poker.Leduc))
TASKS = [
    task("Kuhn poker, exploitability", poker.Kuhn, 600_000, _KUHN),
    task("Kuhn poker, exploitability", poker.Kuhn, 600_000, _KUHN, magnet=None),
    task("Leduc poker, exploitability", poker.Leduc, 7_000_000, _LEDUC),
    task("Tic-tac-toe, chance of losing", "classic/tictactoe-v3", 400_000, chance_of_losing),
    task("Connect Four", "classic/connect_four-v3", 3_500_000, points, gamma=0.85, gae_lambda=0.6),
]


def score(job):
    index, seed = job
    own = TASKS[index]
    with tenon.Agent(own.env, own.algorithm, seed=seed) as agent:
        return own.measure(agent.learn(own.steps))


if __name__ == "__main__":
    scores.report(dict(enumerate(TASKS)), score, scores.arguments(__doc__).parse_args())
