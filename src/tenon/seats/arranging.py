"""Builds seats from the user's algorithm, or from a mapping of agents to players."""

from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cache
from typing import Any, NamedTuple

from tenon.envs.environment import Environment
from tenon.errors import TenonError, brief
from tenon.multi_agent.self_play import OpponentPool
from tenon.resolving.draft import FirstAgent, Task
from tenon.resolving.tracking import for_a_model
from tenon.seats.columns import table_for
from tenon.seats.imported import ImportedSeat
from tenon.seats.learning import LearningSeat, algorithm_of
from tenon.seats.seat import (
    Assignment,
    FunctionSeat,
    PolicySeat,
    RandomSeat,
    Seat,
    about,
    plain_interface,
)
from tenon.seats.seating import Seating
from tenon.seats.stable_baselines import is_a_model, is_a_torch_module
from tenon.seats.starting import start
from tenon.seeding import Stream, generator
from tenon.settings import RandomPlayer, SelfPlay, Settings, core
from tenon.settings.budget import Budget
from tenon.settings.control import Control
from tenon.settings.declaring import is_an_algorithm
from tenon.settings.groups import GameGroup, group
from tenon.settings.players import Name, assign, key_for, key_text, listed
from tenon.spaces.interface import SpacePair
from tenon.spaces.masks import MaskOrigin


class Saved(NamedTuple):
    """Another Tenon agent, used as a player or as `start_from`."""

    seating: Seating
    origin: str


def arrange(
    asked: Any,
    environment: Environment,
    copies: int,
    seed: int,
    start_from: Saved | None,
    budget: Budget | None = None,
    control: Control = Control(),  # noqa: B008
) -> Seating:
    spaces, context = environment.spaces(), cache(environment.context)
    seats: list[Seat] = []
    origins: dict[Name, MaskOrigin | None] = dict.fromkeys(spaces)
    for index, (place, entry) in enumerate(_places(asked, spaces, environment.name)):
        with about(place):
            if not _learns(entry):
                seats += _fixed_seats(place, entry, spaces, origins)
                continue
            first, *others = _by_spaces(place.agents, spaces)
            if others:
                raise TenonError(
                    f"Its agents would share a policy, but the spaces of {listed(first)} differ "
                    f"from those of {listed(others[0])}. Give each group a key of its own."
                )
            own = spaces[first[0]]
            source = start_from and _source(start_from, place, own)
            has_names = bool(source and source.interface.table)
            table = table_for(environment, algorithm_of(entry), has_names)
            own_control = control.completed_by(source.interface.control) if source else control
            if (model := environment.model) and not (source or budget):
                own_control = for_a_model(own_control, algorithm_of(entry), model.needs)
            if source and source.interface.control:
                # Its setpoints and bounds may name the columns that it was trained on.
                table = table or source.interface.table
            own_control.require_a_whole_baseline()
            if own_control.baseline and place.agents != [None]:
                raise TenonError(
                    "baseline is for one agent, and this is a game. Give the rule a seat of its "
                    "own, or leave baseline out."
                )
            task = Task(
                own,
                slots=copies * len(place.agents),
                is_a_game=place.agents != [None],
                in_self_play=isinstance(entry, SelfPlay),
                takes_turns=environment.takes_turns,
                has_a_simulator=environment.has_a_simulator,
                model=model.needs if model else None,
                stacks_frames=environment.stacks_frames,
                context=context() if core(algorithm_of(entry)).needs_context else None,
                budget=budget,
                control=own_control,
                table=table,
                source=source and _first_agent(source),
            )
            rng = generator(seed, Stream.WEIGHTS, index)
            seat = LearningSeat.new(place, algorithm_of(entry), task, rng)
            seats.append(seat)
            if source is not None:
                start(seat, source, environment, copies, rng)
            if isinstance(entry, SelfPlay):
                seat.pool = OpponentPool(_with_a_share(entry, seat), seat.interface, seat.policy)
    seating = Seating(seats, origins)
    for name, given in ({"start_from": start_from, "budget": budget} | vars(control)).items():
        if given is not None and not seating.learning:
            raise TenonError(f"{name} can't apply, since no seat learns. Leave it out.")
    if sum(len(seat.place.agents) for seat in seating.learning if seat.pool) == 1:
        raise TenonError(
            "SelfPlay covers one agent, so an earlier policy would have no seat to play in. Cover "
            "its opponents too, under the same key or with a SelfPlay of their own."
        )
    return seating


def _first_agent(source: PolicySeat) -> FirstAgent:
    critics = source.critic_settings if isinstance(source, ImportedSeat) else {}
    return FirstAgent(source.settings, source.interface, source.policy, critics)


def _with_a_share(entry: SelfPlay, seat: LearningSeat) -> SelfPlay:
    """Resolves `pool_share`. A magnet needs no snapshots to converge, so they only rate it."""
    if entry.pool_share != "auto":
        return entry
    return replace(entry, pool_share=0.05 if group(GameGroup, seat.settings).magnet else 0.8)


def with_opponents(seating: Seating, opponents: Mapping[Any, Any]) -> Seating:
    """Returns the seating for an evaluation in which `opponents` replace some players."""
    if not seating.is_game:
        raise TenonError("opponents is for games, and this is one agent. Leave it out.")
    spaces = {name: seating.seat_of[name].interface.spaces for name in seating.names}
    origins, seats = dict(seating.mask_origins), list(seating.seats)
    for place, entry in _assigned(opponents, seating.names):
        with about(place):
            if _learns(entry):
                raise TenonError("An opponent doesn't learn. Pass an agent that has learnt.")
            seats += _fixed_seats(place, entry, spaces, origins)
    # If two seats list an agent, the later one plays it.
    return Seating(seats, origins)


def _learns(entry: Any) -> bool:
    if not isinstance(entry, SelfPlay | Settings):
        return False
    settings = algorithm_of(entry)
    if is_an_algorithm(settings):
        return True
    raise TenonError(
        f"The algorithm must be settings such as tenon.PPO(), not {type(settings).__name__}. For "
        "one of your own, subclass tenon.extend.PolicyGradient or tenon.extend.OffPolicy."
    )


def _is_a_rule(entry: Any) -> bool:
    return isinstance(entry, RandomPlayer) or (callable(entry) and not isinstance(entry, type))


def _places(asked: Any, spaces: Mapping[Name, SpacePair], env: str) -> list[tuple[Assignment, Any]]:
    names = list(spaces)
    if names == [None]:
        if isinstance(asked, Mapping | SelfPlay):
            raise TenonError(
                f"Seats and self-play are for games, and {env} has one agent. Pass an algorithm."
            )
        if is_a_model(asked) or is_a_torch_module(asked):
            raise TenonError(
                "algorithm takes Tenon's own, such as tenon.PPO(). Pass a Stable-Baselines3 model "
                "as start_from, and any other network inside a function that returns its action."
            )
        if not (_learns(asked) or _is_a_rule(asked)):
            raise TenonError(f"algorithm must be settings such as tenon.PPO(), not {brief(asked)}.")
        return [(Assignment("", names), asked)]
    if not isinstance(asked, Mapping):
        groups = _by_spaces(names, spaces)
        return [(Assignment(key_for(agents, names), agents), asked) for agents in groups]
    places = _assigned(asked, names)
    if unseated := [name for name in names if all(name not in p.agents for p, _ in places)]:
        raise TenonError(
            f"No key covers {listed(unseated)}. The agents are: {listed(names)}. Give each a "
            "player; the key '*' covers all that are left."
        )
    return places


def _assigned(mapping: Mapping[Any, Any], names: Sequence[Name]) -> list[tuple[Assignment, Any]]:
    # A tuple key lists several agents, unless it is itself an agent's name.
    entries = {str(k) if str(k) in names else key_text(k): entry for k, entry in mapping.items()}
    return [
        (Assignment(key, agents), entries[key]) for key, agents in assign([*entries], names).items()
    ]


def _by_spaces(agents: Sequence[Name], spaces: Mapping[Name, SpacePair]) -> list[list[Name]]:
    groups: dict[Name, list[Name]] = defaultdict(list)
    for name in agents:
        groups[next((x for x in groups if spaces[x].is_same(spaces[name])), name)].append(name)
    return list(groups.values())


def _fixed_seats(
    place: Assignment,
    entry: Any,
    spaces: Mapping[Name, SpacePair],
    origins: dict[Name, MaskOrigin | None],
) -> Iterator[Seat]:
    """Yields seats that don't learn, and records in `origins` which masks they rely on."""
    if isinstance(entry, Saved):
        theirs: dict[Seat, list[Name]] = defaultdict(list)
        for name in place.agents:
            stand_in = _stand_in(entry, name, spaces[name])
            origins[name] = entry.seating.mask_origins[stand_in]
            theirs[entry.seating.seat_of[stand_in]].append(name)
        for seat, agents in theirs.items():
            yield seat.frozen(Assignment(place.key, agents), entry.origin)
        return
    if not _is_a_rule(entry):
        raise TenonError(
            "A player is an algorithm such as tenon.PPO(), tenon.SelfPlay(...), "
            f"tenon.RandomPlayer(), a function, or an agent or its file, not {brief(entry)}."
        )
    for agents in _by_spaces(place.agents, spaces):
        part, interface = Assignment(place.key, agents), plain_interface(spaces[agents[0]], agents)
        yield (
            FunctionSeat.of(part, interface, entry)
            if callable(entry)
            else RandomSeat(part, interface)
        )


def _stand_in(saved: Saved, name: Name, spaces: SpacePair, may_differ: bool = False) -> Name:
    """Returns the saved agent that will play `name`: its namesake, or the only one that fits."""
    seating = saved.seating
    policies = [seat for seat in seating.seats if not isinstance(seat, RandomSeat | FunctionSeat)]
    if may_differ and not policies:
        raise no_weights(saved.origin)
    fitting = [seat for seat in policies if seat.interface.spaces.is_same(spaces)]
    fitting = fitting or policies * may_differ
    if seating.seat_of.get(name) in fitting:
        return name
    fitting = [seat for seat in fitting if seat in seating.learning] or fitting
    if len(fitting) == 1:
        return fitting[0].place.agents[0]
    if fitting:
        raise TenonError(
            f"{saved.origin} has no agent {name}, and several policies that could play it. Pass a "
            "function that calls its act with the name that you mean."
        )
    whose = "these spaces" if name is None else f"the spaces of {name}"
    raise TenonError(
        f"{saved.origin} has no policy for {whose}: {brief(spaces.observation)} and "
        f"{brief(spaces.action)}. Pass an agent that was trained on them."
    )


def no_weights(rule: str) -> TenonError:
    return TenonError(
        f"start_from is {rule}, a rule, which has no weights to begin with. Record it and clone "
        "it, and start from the clone: Agent(env, BC(Agent(env, rule).record(100))).learn(1e6)."
    )


def _source(saved: Saved, place: Assignment, spaces: SpacePair) -> Any:
    """Returns the saved seat whose policy a learner starts from."""
    seats = {saved.seating.seat_of[_stand_in(saved, name, spaces, True)] for name in place.agents}
    if len(seats) > 1:
        raise TenonError(
            f"Its agents would share a policy, but in {saved.origin} they have {len(seats)}. Give "
            "them the keys that they have there."
        )
    return seats.pop()
