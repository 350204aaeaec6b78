"""Run independent jobs here, or on any ``concurrent.futures`` executor or Dask client."""

import math
import pickle
import time
from collections.abc import Callable, Generator, Mapping, Sequence
from concurrent.futures import Executor, Future, ThreadPoolExecutor, as_completed
from contextlib import closing, suppress
from contextvars import Context
from functools import partial
from typing import Any, Protocol

from ..inference.adapter.pickling import pickled
from ..inference.monitor import limited, seconds_left

_PATIENCE = 2.0  # seconds past a time limit, for a worker to wind up and answer


class Checkpoint(Protocol):
    """Finished jobs of one seeded call, by number, as plain values. A dict will do."""

    def get(self, job: int, /) -> Any: ...

    def __setitem__(self, job: int, result: Any, /) -> None: ...


def submit(executor: Executor, job: Callable[[], Any]) -> Any:
    """The job takes the caller's deadline with it, as a time of day."""
    payload: Any = job
    try:
        payload = pickled(job)
    except (TypeError, ValueError, pickle.PicklingError) as error:
        if not isinstance(executor, ThreadPoolExecutor):
            raise TypeError(
                f"The model cannot be sent to another process ({error}). Open such a resource "
                "inside its Python Op, or use a ThreadPoolExecutor."
            ) from error
    return executor.submit(_run, payload, time.time() + seconds_left())


def _run(payload: Any, deadline: float) -> Any:
    def run() -> Any:
        with limited(deadline - time.time()):
            return (pickle.loads(payload) if isinstance(payload, bytes) else payload)()

    # A forked worker would otherwise keep the deadline of the call that started it.
    return Context().run(run)


def run_all[R](
    jobs: Sequence[Callable[[], R]],
    executor: Executor | None,
    report: Callable[[float], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> list[R]:
    """The jobs' results, in order. Each job carries its own seed, so the executor changes none."""
    finished: Checkpoint = {} if checkpoint is None else checkpoint
    results: list[Any] = [finished.get(i) for i in range(len(jobs))]
    left = {i: job for i, job in enumerate(jobs) if results[i] is None}
    with closing(as_finished(left, executor)) as answers:
        for done, (i, answer) in enumerate(answers, len(jobs) - len(left) + 1):
            results[i] = answer()
            if results[i] is not None:
                finished[i] = results[i]
            if report is not None:
                report(done / len(jobs))
    return results


def as_finished[Key, R](
    jobs: Mapping[Key, Callable[[], R]], executor: Executor | None
) -> Generator[tuple[Key, Callable[[], R]]]:
    """A call for each job that returns its result or raises its error, the soonest first.

    Closing the generator cancels the jobs that have not started.
    """
    if executor is None:
        yield from jobs.items()
        return
    futures = {submit(executor, job): key for key, job in jobs.items()}
    last_answer = time.time() + seconds_left() + _PATIENCE
    # A Dask client's own futures cannot be waited for together, and a deadline is kept job by job.
    together = last_answer == math.inf and all(isinstance(each, Future) for each in futures)
    try:
        for future in as_completed(futures) if together else futures:
            yield futures[future], partial(_answer, future, jobs[futures[future]], last_answer)
    except BaseException:
        for future in futures:
            future.cancel()
        raise


def _answer[R](future: Any, job: Callable[[], R], deadline: float) -> R:
    """If the workers are busy or have not started, the job runs here, with no time to spend."""
    if deadline == math.inf:
        return future.result()
    with suppress(TimeoutError):
        return future.result(max(deadline - time.time(), 0.05))
    future.cancel()
    return job()


def run_sharing_time[R](jobs: Sequence[Callable[[], R]], executor: Executor | None) -> list[R]:
    """Each job may use an equal share of the time that is left when its turn comes.

    Those that are cut short are run again, if the others leave them a much larger share.
    """
    if seconds_left() == math.inf:
        return run_all(jobs, executor)
    workers = _workers(executor) or len(jobs)
    results: list[Any] = [None] * len(jobs)
    waiting = list(range(len(jobs)))
    while waiting:
        turns = [math.ceil(count / workers) for count in range(len(waiting), 0, -1)]
        shared = [partial(_in_share, jobs[i], n) for i, n in zip(waiting, turns, strict=True)]
        cut_short = {}
        for i, (result, share, late) in zip(waiting, run_all(shared, executor), strict=True):
            results[i] = result
            cut_short |= {i: share} if late else {}
        share = seconds_left() / max(1, math.ceil(len(cut_short) / workers))
        waiting = [i for i, before in cut_short.items() if share > 1.5 * abs(before)]
    return results


def _in_share[R](job: Callable[[], R], turns: int) -> tuple[R, float, bool]:
    with limited(share := seconds_left() / turns) as monitor:
        return job(), share, monitor.expired


def _workers(executor: Any) -> int | None:
    if hasattr(executor, "nthreads"):  # Dask
        return sum(executor.nthreads().values())
    return 1 if executor is None else getattr(executor, "_max_workers", None)
