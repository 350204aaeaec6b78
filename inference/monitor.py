"""Progress bars, time limits and seeds: what surrounds a sampler's loop."""

import time
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

import numpy as np
from rich.console import Console
from rich.progress import BarColumn, Progress, TextColumn, TimeElapsedColumn

from .batch import single_threaded_blas

type Seed = int | list[int] | np.random.Generator | np.random.RandomState | None


def entropy_of(seed: Seed) -> list[int]:
    """Whatever PyMC takes as a ``random_seed``, as the root of our streams."""
    if isinstance(seed, np.random.Generator | np.random.RandomState):
        return [int(2**53 * seed.random())]
    return [int(word) for word in np.random.SeedSequence(seed).generate_state(2)]


def stream(entropy: list[int], *address: int) -> np.random.Generator:
    """The random numbers of one piece of work, whichever thread or machine does it."""
    return np.random.Generator(np.random.SFC64(np.random.SeedSequence(entropy, spawn_key=address)))


@dataclass
class Monitor:
    deadline: float = np.inf
    bar: Any = None

    @property
    def expired(self) -> bool:
        return time.monotonic() > self.deadline

    def report(self, activity: str, done: float) -> None:
        if self.bar is not None:
            self.bar.update(self.bar.task_ids[0], description=activity, completed=done)


@contextmanager
def monitored(progressbar: bool, time_limit: float | None = None) -> Iterator[Monitor]:
    monitor = Monitor(time.monotonic() + (np.inf if time_limit is None else time_limit))
    console = Console(stderr=True) if progressbar else None
    if console is not None and (console.is_terminal or console.is_jupyter):
        columns = TextColumn("{task.description:<24}"), BarColumn(), TimeElapsedColumn()
        monitor.bar = Progress(*columns, console=console, transient=True)
        monitor.bar.add_task("Compiling", total=1.0)
        monitor.bar.start()
    try:
        with single_threaded_blas():
            yield monitor
    finally:
        monitor.deadline = -np.inf  # after Ctrl-C, this stops the other threads
        if monitor.bar is not None:
            monitor.bar.stop()
