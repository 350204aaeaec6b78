"""Run independent jobs here, or on any ``concurrent.futures`` executor or Dask client."""

import pickle
from collections.abc import Callable, Sequence
from concurrent.futures import Executor
from typing import Any

import cloudpickle


def _run(payload: bytes) -> Any:
    return pickle.loads(payload)()


def run_all[R](
    jobs: Sequence[Callable[[], R]],
    executor: Executor | None,
    report: Callable[[float], None] | None = None,
) -> list[R]:
    """The jobs' results, in order. Each job carries its own seed, so the executor changes none."""
    # Models hold closures, which a process pool's own pickling would refuse.
    futures = [executor.submit(_run, cloudpickle.dumps(job)) for job in jobs] if executor else []
    results = []
    try:
        for result_of in [future.result for future in futures] or jobs:
            results.append(result_of())
            if report is not None:
                report(len(results) / len(jobs))
    except BaseException:
        for future in futures:
            future.cancel()
        raise
    return results
