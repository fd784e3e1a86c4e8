"""`Seating`, the set of all seats in an environment."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self, cast

from tenon.envs.batch import AgentSpec
from tenon.errors import TenonError, brief, nearest
from tenon.rollout.players import BehaviourPlayer, Player, PlayersBySeed
from tenon.seats.learning import LearningSeat
from tenon.seats.parts import Parts
from tenon.seats.seat import FrozenSeat, FunctionSeat, RandomSeat, Seat
from tenon.seeding import Stream, generator
from tenon.settings.declaring import by_name
from tenon.settings.groups import RewardGroup, group
from tenon.settings.players import Name, listed, share_out
from tenon.spaces.interface import SpacePair
from tenon.spaces.masks import MaskOrigin

_FIXED: dict[str, Any] = {kind.kind: kind for kind in (RandomSeat, FunctionSeat, FrozenSeat)}


class Seating:
    def __init__(self, seats: Sequence[Seat], mask_origins: dict[Name, MaskOrigin | None]) -> None:
        self.seats = seats
        self.mask_origins = mask_origins
        """Where each agent's action masks came from in training, in the environment's order."""
        self.names = list(mask_origins)
        self.is_game = self.names != [None]
        self.learning = [seat for seat in seats if isinstance(seat, LearningSeat)]
        self.seat_of = {name: seat for seat in seats for name in seat.place.agents}

    def name_for(self, given: Any) -> Name:
        """Returns the agent that `given` names. None is allowed if only one seat could be meant."""
        if given is None:
            candidates = self.learning or self.seats
            if len(candidates) == 1:
                return candidates[0].place.agents[0]
            raise TenonError(
                f"Say which agent is meant. Pass name=, one of: {listed(self.names)}. "
                "A command takes it as --name."
            )
        if not self.is_game:
            raise TenonError(
                f"name={brief(given)} is for games, and this is one agent. Leave it out."
            )
        by_text = {str(name): name for name in self.names}
        if str(given) not in by_text:
            raise TenonError(
                f"There is no agent {brief(given)}.{nearest(given, by_text)} "
                f"The agents are: {listed(self.names)}."
            )
        return by_text[str(given)]

    def specs(self, training: bool) -> dict[Name, AgentSpec]:
        return {
            name: AgentSpec(
                seat.interface,
                self.mask_origins[name],
                learns := training and seat in self.learning,
                isinstance(seat, FunctionSeat),
                needs_goals=learns and group(RewardGroup, cast(Any, seat).settings).hindsight,
                reads_all_info=not training,
            )
            for name in self.names
            for seat in [self.seat_of[name]]
        }

    def specs_in(self, spaces: Mapping[Name, SpacePair]) -> dict[Name, AgentSpec]:
        """Returns the specs for acting in `spaces`, which may lack keys that only critics see."""
        return {
            name: spec._replace(interface=spec.interface.for_acting_in(spaces[name].observation))
            if name in spaces
            else spec
            for name, spec in self.specs(training=False).items()
        }

    def players(
        self, deterministic: bool | None, specs: Mapping[Name, AgentSpec] | None = None
    ) -> dict[Name, Player]:
        players = {name: seat.player(deterministic) for name, seat in self.seat_of.items()}
        for name, spec in (specs or {}).items():
            whole, player = self.seat_of[name].interface, players[name]
            if spec.interface is not whole and isinstance(player, BehaviourPlayer):
                players[name] = player.shown_only(spec.interface.observations, whole.observations)
        return players

    def players_by_seed(self) -> PlayersBySeed:
        """Returns a function from an episode's seed to the players for training in it."""
        players = {name: seat.explorer() for name, seat in self.seat_of.items()}
        pools = [(name, s.pool) for s in self.learning if s.pool for name in s.place.agents]

        def with_earlier_copies(seed: int) -> Mapping[Name, Player]:
            rng = generator(seed, Stream.LINEUP)
            certain, draws = rng.integers(len(pools)), rng.random((len(pools), 2)).tolist()
            return players | {
                name: pool.opponent(*draws[index]) or players[name]
                for index, (name, pool) in enumerate(pools)
                if index != certain
            }

        return with_earlier_copies if pools else lambda _: players

    def by_agent(self, of_a_seat: Callable[[Seat], Any]) -> Any:
        """Returns `of_a_seat` for the only agent, or in a game a mapping of it by agent name."""
        values = {name: of_a_seat(self.seat_of[name]) for name in self.names}
        return values if self.is_game else values[None]

    def entries(self) -> Any:
        """Returns the only algorithm, or in a game the players by key."""
        entries = {seat.place.key: seat.entry for seat in self.seats}
        return entries if self.is_game else entries[""]

    def config(self) -> dict[str, Any]:
        tables = {seat.place.key: seat.config() for seat in self.seats}
        budgets = (x.config() for seat in self.learning if (x := seat.interface.budget))
        return next(budgets, {}) | ({"seats": tables} if self.is_game else tables[""])

    def snapshot(self, policy_only: bool) -> dict[str, Any]:
        return {
            "agents": [[name, each and each.value] for name, each in self.mask_origins.items()],
            # This is separate from the seats, so that it can be read without their arrays.
            "players": [[seat.place.key, _player_word(seat)] for seat in self.seats],
            "seats": [seat.snapshot(policy_only) for seat in self.seats],
        }

    @classmethod
    def restore(cls, snapshot: dict[str, Any], changes: Mapping[Any, Any], parts: Parts) -> Self:
        learning = {
            x["place"]["key"]: x for x in snapshot["seats"] if x["kind"] == LearningSeat.kind
        }
        settings = {key: parts.settings(saved) for key, saved in learning.items()}
        known = {
            key: [
                *by_name(settings[key]),
                *(x["self_play"] or ()),
                *x["spaces"]["control"].keys() & {"authority"},
            ]
            for key, x in learning.items()
        }
        by_key, copies, step = share_out(changes, known), snapshot["num_envs"], snapshot["steps"]
        seats = [
            LearningSeat.restore(saved, settings[key], by_key[key], copies, step, parts)
            if (key := saved["place"]["key"]) in learning
            else _FIXED[saved["kind"]].restore(saved, parts)
            for saved in snapshot["seats"]
        ]
        parts.require_all_used()
        return cls(seats, {name: each and MaskOrigin(each) for name, each in snapshot["agents"]})


def _player_word(seat: Seat) -> str:
    if not isinstance(seat, LearningSeat):
        return seat.kind
    return seat.settings.name + ("" if seat.pool is None else " in self-play")
