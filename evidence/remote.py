"""Run independent jobs here, or on any ``concurrent.futures`` executor or Dask client."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any, Protocol

import cloudpickle


class Checkpoint(Protocol):
    """Finished jobs of one seeded call, by number, as plain values. A dict will do."""

    def get(self, job: int, /) -> Any: ...

    def __setitem__(self, job: int, result: Any, /) -> None: ...


def submit(executor: Executor, job: Callable[[], Any]) -> Any:
    # Models hold closures, which a process pool's own pickling would refuse.
    return executor.submit(_run, cloudpickle.dumps(job))


def _run(payload: bytes) -> Any:
    return pickle.loads(payload)()


def run_all[R](
    jobs: Sequence[Callable[[], R]],
    executor: Executor | None,
    report: Callable[[float], None] | None = None,
    checkpoint: Checkpoint | None = None,
) -> list[R]:
    """The jobs' results, in order. Each job carries its own seed, so the executor changes none."""
    finished: Checkpoint = {} if checkpoint is None else checkpoint
    results: list[Any] = [finished.get(i) for i in range(len(jobs))]
    left = [i for i, result in enumerate(results) if result is None]
    futures = {i: submit(executor, jobs[i]) for i in left} if executor else {}
    try:
        for done, i in enumerate(left, len(jobs) - len(left) + 1):
            finished[i] = results[i] = futures[i].result() if futures else jobs[i]()
            if report is not None:
                report(done / len(jobs))
    except BaseException:
        for future in futures.values():
            future.cancel()
        raise
    return results
