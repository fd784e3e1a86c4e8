"""The moves of an open episode, from which a copy of a game is brought back to its place.

It does for a game what `journal` does for a source.
"""

import zlib
from array import array

import numpy as np

from tenon.envs.games.batch import Move, MultiAgentBatch
from tenon.rollout.action_log import MAX_STEPS, require_match, require_recent


class GameLog:
    def __init__(self, game: MultiAgentBatch, copy: int) -> None:
        self._game, self._copy = game, copy
        self._steps = 0
        self._numbers = array("d")
        """For each step, a fingerprint of its turns and then their flat actions."""

    def record(self, moves: list[Move]) -> None:
        """Before the moves are made."""
        self._steps += 1
        if self._steps <= MAX_STEPS:
            self._numbers.append(self._fingerprint())
            for turn, move in zip(self._game.games[self._copy].turns, moves, strict=True):
                reader = self._game.specs[turn.name].interface.given_actions
                self._numbers.extend(reader.flatten(move.action))

    def snapshot(self) -> tuple[int, np.ndarray]:
        kept = self._numbers if self._steps <= MAX_STEPS else []
        return self._steps, np.append(kept, self._fingerprint())

    def replay(self, seed: int, steps: int, numbers: np.ndarray) -> None:
        require_recent(steps)
        game, at = self._game, 0
        game.begin({self._copy: seed})
        for _ in range(steps):
            require_match(numbers[at] == self._fingerprint())
            at += 1
            moves = []
            for turn in game.games[self._copy].turns:
                reader = game.specs[turn.name].interface.given_actions
                moves.append(Move(reader.member(numbers[at : at + reader.size]), None))
                at += reader.size
            game.step({self._copy: moves})
        require_match(numbers[at] == self._fingerprint())
        self._steps, self._numbers = steps, array("d", numbers[:at].tolist())

    def _fingerprint(self) -> int:
        crc = 0
        for turn in self._game.games[self._copy].turns:
            crc = zlib.crc32(f"{turn.name}{turn.reward.hex()}".encode(), crc)
            for leaf in (*turn.view.observation, turn.view.mask):
                crc = crc if leaf is None else zlib.crc32(leaf.tobytes(), crc)
        return crc
