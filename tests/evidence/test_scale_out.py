"""Other processes and another backend change the speed, and not the answer."""

import os
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import pandas as pd
import pymc as pm
import pytest
from bayeszoo.evidence import calibrate, compare, log_evidence, prior_sensitivity
from checks import assert_right
from reference import kinds


def models():
    built = {}
    for width in (0.3, 1.5, 7.0):
        with pm.Model() as built[width]:
            pm.Normal("y", pm.Normal("x", 0, width), observed=[0.8, 1.7, 0.2])
    return built


def tables(executor):
    options = {"executor": executor, "random_seed": 0}
    first, second, _ = models().values()
    return [
        compare(models(), **options).table,
        prior_sensitivity(first, second, "x", [0.2, 5], **options).table,
        calibrate(models(), 20, **options).probabilities,
    ]


def assert_same(found, expected):
    for pair in zip(found, expected, strict=True):
        pd.testing.assert_frame_equal(*pair, check_exact=True)


def test_a_thread_pool_gives_the_local_numbers():
    with ThreadPoolExecutor(3) as pool:
        assert_same(tables(pool), tables(None))


def test_a_dask_cluster_gives_the_local_numbers_though_a_worker_is_killed():
    distributed = pytest.importorskip("distributed", reason="needs the dask extra")
    cluster = distributed.LocalCluster(
        n_workers=2, threads_per_worker=1, host="127.0.0.1", dashboard_address=None
    )
    with cluster, distributed.Client(cluster) as client:
        before = client.run(os.getpid)
        killer = threading.Timer(0.7, os.kill, [next(iter(before.values())), signal.SIGKILL])
        killer.start()
        found = tables(client)
        killer.join()
        assert client.run(os.getpid) != before
    assert_same(found, tables(None))


def test_jax_backend():
    pytest.importorskip("jax", reason="needs the jax extra")
    model, truth = kinds.moving_average()
    assert_right(log_evidence(model, backend="jax", random_seed=0), truth)
