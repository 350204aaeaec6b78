"""Threads that change how fast the work goes, and never its result."""

import os
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import copy_context
from functools import cache
from typing import Any

import numpy as np
from threadpoolctl import ThreadpoolController

_share = threading.local()
_blas_lock = threading.Lock()
_blas_users: list[Any] = []


def available_threads() -> int:
    """The threads that the caller may use: its share of ``BAYESZOO_THREADS``, or of the cores."""
    cores = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    total = int(os.environ.get("BAYESZOO_THREADS") or cores or 1)
    return max(1, getattr(_share, "threads", total))


def in_parallel[T, R](work: Callable[[T], R], items: Sequence[T]) -> list[R]:
    """``work`` on each item, in order. Nested calls divide the threads between them."""
    threads = available_threads()
    workers = min(threads, len(items))
    if workers <= 1:
        return [work(item) for item in items]

    def run(worker: int) -> list[R]:
        _share.threads = threads // workers
        try:
            with np.errstate(all="ignore"):
                return [work(item) for item in items[worker::workers]]
        finally:
            _share.threads = threads

    pool = _pool(os.getpid(), threading.get_ident())
    others = [pool.submit(copy_context().run, run, worker) for worker in range(1, workers)]
    nested = hasattr(_share, "threads")
    try:
        shares = [run(0), *(other.result() for other in others)]
    finally:
        if not nested:
            del _share.threads
    return [shares[i % workers][i // workers] for i in range(len(items))]


@cache
def _pool(process: int, caller: int) -> ThreadPoolExecutor:
    """One pool for each calling thread, so that nested calls cannot wait on each other."""
    return ThreadPoolExecutor(max_workers=256, thread_name_prefix=f"bayeszoo-{process}-{caller}")


@cache
def _controller() -> ThreadpoolController:
    return ThreadpoolController()


@contextmanager
def single_threaded_blas() -> Iterator[None]:
    """BLAS rounds differently on different numbers of threads, and competes with ours."""
    # The limit is the whole process's, so only the last thread to leave may lift it.
    with _blas_lock:
        _blas_users.append(
            _blas_users[0] if _blas_users else _controller().limit(limits=1, user_api="blas")
        )
    try:
        with np.errstate(all="ignore"):
            yield
    finally:
        with _blas_lock:
            limit = _blas_users.pop()
            if not _blas_users:
                limit.restore_original_limits()
