"""Progress output: an opening summary, then a bar on a terminal or plain lines elsewhere."""

import sys
import textwrap
import time
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import timedelta

from tenon.errors import one_line, show
from tenon.learners.additions import Metrics
from tenon.resolving.cases import SPACES
from tenon.runtime.devices import default_device
from tenon.seats.learning import LearningSeat
from tenon.seats.seating import Seating
from tenon.settings.declaring import declarations, plain, request_of, to_plain
from tenon.settings.players import listed
from tenon.training.run import Run
from tenon.training.scoring import EVALUATION_RETURN, limits_in, mean_rating
from tenon.training.trainer import INTERIM

_SECONDS_BETWEEN_LINES = 10.0
_MOST_AGENTS_SHOWN = 3
_IN_THE_DETAILS = ("network", "picture_layout", "distribution", "ordinal")


class Progress:
    def __init__(self, run: Run) -> None:
        self._run = run
        self._introduced = False

    def __call__(self, target: int) -> AbstractContextManager[Callable[[Metrics], None]]:
        if not self._introduced:
            show(summary(self._run))
            self._introduced = True
        status = _Status(self._run, target)
        return _bar(status) if sys.stdout.isatty() and status.has_an_end else _lines(status)


def summary(run: Run) -> str:
    seating = run.seating
    copies = f"{run.num_envs} environments" if run.env_record.has_a_simulator else "no simulator"
    lines = [
        f"{'Playing' if seating.is_game else f'{seating.seats[0]} on'} {run.env_record.name}: "
        f"{copies}, seed {run.seed}, {_devices(run)}"
    ]
    return "\n".join([*lines, *described(seating, with_settings=True)])


def say_what_was_carried(seating: Seating) -> None:
    for seat in (seat for seat in seating.learning if seat.carried):
        show(f"For {seat.place.key}: " * bool(seat.place.key) + "\n  ".join(seat.carried))


def described(seating: Seating, with_settings: bool) -> Iterator[str]:
    """Yields lines that describe how each learner encodes observations and chooses actions."""
    for seat in seating.seats:
        if seating.is_game:
            yield f"{textwrap.shorten(listed(seat.place.agents), 200)}: {seat}"
        if isinstance(seat, LearningSeat):
            yield from (f"  {line}" for line in _details(seat, seating))
            yield from (f"  {line}" for line in _settings(seat) if with_settings)


def _devices(run: Run) -> str:
    used, offered = run.device, default_device()
    if used in (None, offered):
        return offered.device_kind
    return f"{used.device_kind}, since the networks are too small to gain on {offered.device_kind}"


def _details(seat: LearningSeat, seating: Seating) -> Iterator[str]:
    interface, actor = seat.interface, seat.policy.actor
    leaves = zip(interface.leaves, actor.encoder.leaves, actor.encoder.sees, strict=True)
    for index, (leaf, encoder, sees) in enumerate(leaves):
        manner = encoder or ("to your own encoder" if sees else "for the critic alone")
        if index in interface.item_places:
            manner = "as items" if leaf.has_items else "as the mask alone"
        yield f"{leaf.name}: {leaf}, {manner}"
    heads = iter(actor.head.describe())
    for action in interface.actions.leaves:
        parts = [f"{part}, {next(heads)}" for part in action.parts]
        yield f"{action.name}: {'; '.join(parts) or 'fixed'}"
    for origin in dict.fromkeys(seating.mask_origins[name] for name in seat.place.agents):
        if origin is not None:
            yield f"masks: from {origin.value}"
    for name, value in interface.control.config().items():
        yield f"{name}: {value}"
    if interface.budget is not None:
        yield str(interface.budget)
    if interface.context is not None:
        yield f"the critic also sees {interface.context}"


def _settings(seat: LearningSeat) -> Iterator[str]:
    """Yields the settings that the user changed, and those that were chosen for this task."""
    request, config = request_of(seat.settings), seat.config()
    defaults = {declared.name: plain(declared.default) for declared, _ in declarations(request)}
    given = [name for name, x in to_plain(request).items() if x != defaults[name]]
    groups = {"": [*given, *(name for name in config if name not in (*defaults, "alg"))]}
    for name, reason in seat.reasons.items():
        # Skip settings that are off because the spaces don't need them, or that `_details` shows.
        if name not in _IN_THE_DETAILS and not (reason == SPACES.reason and config[name] == "none"):
            groups.setdefault(f", because {reason}", []).append(name)
    for reason, names in groups.items():
        values = " ".join(f"{name}={config[name]}".replace(" ", "") for name in names)
        yield from textwrap.wrap(values + reason, 98, subsequent_indent="  ")


class _Status:
    def __init__(self, run: Run, target: int) -> None:
        self._run, self.steps, self.target = run, run.trainer.steps, target
        self.has_an_end = target > self.steps
        """False in a user's own loop, whose length Tenon doesn't know."""
        agents = run.seating.names
        self._rate: float | None = None
        self._standing, self._failures = "return none yet", 0
        self._evaluated = self._totals = self._rated = ""
        self._agents = agents if len(agents) <= _MOST_AGENTS_SHOWN else []

    def update(self, metrics: Metrics) -> None:
        self.steps, rate = int(metrics["steps"]), metrics["steps_per_second"]
        self._failures = int(metrics.get("env_failures", 0))
        # The first iteration is mostly compilation, so a much higher rate replaces the average.
        stale = self._rate is None or rate > 3 * self._rate
        self._rate = rate if stale or self._rate is None else 0.8 * self._rate + 0.2 * rate
        if EVALUATION_RETURN in metrics:
            self._evaluated = f"  evaluated {metrics[EVALUATION_RETURN]:.5g}"
        self._totals = "".join(
            f"  {prefix}{key} {metrics[name]:.4g} of {bound:g}"
            for prefix, limits in limits_in(self._run.seating)
            for key, bound in limits.items()
            if (name := f"{prefix}total/{key}") in metrics
        )
        if any(seat.pool for seat in self._run.seating.learning) and INTERIM not in metrics:
            self._rated = f"  rating {mean_rating(self._run.seating, metrics):.0f}"
        returns = {name: metrics.get(f"{name}/episode_return") for name in self._agents}
        if shown := [f"{name} {each:.4g}" for name, each in returns.items() if each is not None]:
            self._standing = f"return {', '.join(shown)}"
        elif "episode_return" in metrics:
            self._standing = f"return {metrics['episode_return']:.5g}"
        elif "reward_per_move" in metrics:
            self._standing = f"return {metrics['reward_per_move']:.4g} a move"
        elif "reward_per_step" in metrics:
            self._standing = f"reward {metrics['reward_per_step']:.4g} a step"
        elif "held_out_value" in metrics:
            value, real = metrics["held_out_value"], metrics["held_out_return"]
            self._standing = f"held out: value {value:.4g}, logged return {real:.4g}"
        elif losses := [name for name in metrics if name.endswith(("held_out_loss", "/loss"))]:
            self._standing = ", ".join(f"{name} {metrics[name]:.4g}" for name in losses)
        elif "loss" in metrics:
            self._standing = f"loss {metrics['loss']:.4g}"

    def __str__(self) -> str:
        steps = f"{self.steps:,}{f'/{self.target:,}' * self.has_an_end} steps"
        if self._rate is None:
            return steps
        left = timedelta(seconds=round(max(self.target - self.steps, 0) / max(self._rate, 1e-3)))
        workers = self._run.workers
        helped = f" with {workers} worker{'s' * (workers > 1)}" if workers else ""
        rate = f"{self._rate:,.{0 if self._rate >= 10 else 2}f}/s{helped}"
        failures = f"  {self._failures:,} failed" * bool(self._failures)
        standing = one_line(
            self._standing + self._totals + self._rated + self._evaluated + failures
        )
        return f"{steps}  {rate}  {f'{left} left  ' * self.has_an_end}{standing}"


@contextmanager
def _lines(status: _Status) -> Iterator[Callable[[Metrics], None]]:
    due, shown = 0.0, status.steps

    def report(metrics: Metrics) -> None:
        nonlocal due, shown
        status.update(metrics)
        if time.monotonic() >= due:
            show(status)
            due, shown = time.monotonic() + _SECONDS_BETWEEN_LINES, status.steps

    yield report
    if shown != status.steps:
        show(status)


@contextmanager
def _bar(status: _Status) -> Iterator[Callable[[Metrics], None]]:
    from rich import progress

    columns = progress.BarColumn(20), progress.TextColumn("{task.description}", markup=False)
    with progress.Progress(*columns, refresh_per_second=2) as bar:
        task = bar.add_task(str(status), total=status.target, completed=status.steps)

        def report(metrics: Metrics) -> None:
            status.update(metrics)
            bar.update(task, description=str(status), completed=status.steps)

        yield report
