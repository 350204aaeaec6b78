"""Progress bars, time limits and seeds: what surrounds a sampler's loop.

A time limit holds for everything that runs inside its ``with`` block, in any thread of
``in_parallel``. An inner limit can only bring the deadline forward. Loops ask ``expired()``.
"""

import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass, field
from functools import wraps
from itertools import takewhile
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from .batch import single_threaded_blas

type RandomSeed = int | list[int] | np.random.Generator | np.random.RandomState | None


def seed_of(seed: RandomSeed) -> list[int]:
    """Whatever PyMC takes as a ``random_seed``, as the root of our streams."""
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        return [int(2**53 * seed.random())]
    return [int(word) for word in np.random.SeedSequence(seed).generate_state(2)]


def stream(seed: list[int], *address: int) -> np.random.Generator:
    """The random numbers of one piece of work, whichever thread or machine does it."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(seed, spawn_key=address)))


_innermost: ContextVar["Monitor | None"] = ContextVar("monitor", default=None)


class _AbandonedError(BaseException):
    """Unwinds the work of ``in_time``."""


@dataclass
class Monitor:
    deadline: float = np.inf
    bar: Any = None
    outer: "Monitor | None" = field(default_factory=_innermost.get)
    abandons: bool = False  # whether to drop the work at the deadline, and not wind it up

    @property
    def seconds_left(self) -> float:
        own = self.deadline - time.monotonic()
        return own if self.outer is None else min(own, self.outer.seconds_left)

    @property
    def expired(self) -> bool:
        late = (self.outer is not None and self.outer.expired) or time.monotonic() > self.deadline
        if late and self.abandons:
            raise _AbandonedError
        return late

    def report(self, activity: str, done: float) -> None:
        if self.bar is not None:
            self.bar.update(self.bar.task_ids[0], description=activity, completed=done)


def expired() -> bool:
    """Whether the time is up for the call that this code is part of."""
    return (monitor := _innermost.get()) is not None and monitor.expired


def seconds_left() -> float:
    return Monitor().seconds_left


def until_expired[T](items: Iterable[T]) -> Iterator[T]:
    return takewhile(lambda _: not expired(), items)


@contextmanager
def limited(seconds: float | None) -> Iterator[Monitor]:
    monitor = Monitor(time.monotonic() + (np.inf if seconds is None else seconds))
    token = _innermost.set(monitor)
    try:
        yield monitor
    finally:
        _innermost.reset(token)
        monitor.deadline = -np.inf  # after Ctrl-C, this stops the other threads


def time_limited[**P, R](function: Callable[P, R]) -> Callable[P, R]:
    """Make a function's keyword ``time_limit`` hold for the whole of its call."""

    @wraps(function)
    def call(*arguments: P.args, **options: P.kwargs) -> R:
        seconds: Any = options.get("time_limit")
        if seconds is not None and not seconds > 0:
            raise ValueError(f"time_limit must be a positive number of seconds, not {seconds}.")
        with limited(seconds):
            return function(*arguments, **options)

    return call


def in_time[R](work: Callable[[], R]) -> R | None:
    """For work that is of no use half done: its result, or None if the time runs out first.

    The work is dropped where it next asks the time, so nothing hurried is returned or cached.
    """
    with limited(None) as monitor:
        monitor.abandons = True
        try:
            return None if monitor.expired else work()
        except _AbandonedError:
            return None


@contextmanager
def monitored(progressbar: bool, time_limit: float | None = None) -> Iterator[Monitor]:
    with limited(time_limit) as monitor, single_threaded_blas():
        console = Console(stderr=True) if progressbar else None
        if console is not None and (console.is_terminal or console.is_jupyter):
            columns = TextColumn("{task.description:<24}"), BarColumn(), TimeElapsedColumn()
            monitor.bar = Progress(*columns, console=console, transient=True)
            monitor.bar.add_task("Compiling", total=1.0)
            monitor.bar.start()
        try:
            yield monitor
        finally:
            if monitor.bar is not None:
                monitor.bar.stop()
