import gc
import multiprocessing
import sys
import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

import zoo
from tests.neon.checks import assert_same_bits
from zoo import graph

X = np.random.default_rng(0).standard_normal((2, 24, 20, 64), np.float32)


def _model(threads):
    x = y = graph.input(X.shape[1:])
    for index in range(4):
        y = graph.conv(y, f"conv{index}", 64, 1)
    return zoo.load(graph.Graph(x, y), weights="random", threads=threads)


@pytest.mark.emulated
def test_models_that_run_at_once_share_the_workers():
    expected, models = _model(1)(X), [_model(threads) for threads in (2, 3, 5)]
    with ThreadPoolExecutor(len(models)) as callers:
        for results in callers.map(lambda model: [model(X) for _ in range(10)], models):
            assert_same_bits(results, [expected] * 10)


def test_more_models_need_no_more_workers():
    models = [_model(4)]
    models[0](X)
    gc.collect()
    before = threading.active_count()
    for _ in range(5):
        models.append(_model(4))
        models[-1](X)
    assert 4 <= threading.active_count() <= before


@pytest.mark.skipif(sys.platform != "linux", reason="needs fork")
def test_a_forked_child_runs_its_parents_model():
    model = _model(3)
    expected = model(X)
    child = multiprocessing.get_context("fork").Process(target=lambda: assert_same_bits([model(X)], [expected]))
    child.start()
    child.join(60)
    child.kill()
    assert child.exitcode == 0


def test_the_callers_thread_keeps_its_denormals():
    _model(2)(X)
    assert np.float32(1e-38) * np.float32(0.01) != 0
