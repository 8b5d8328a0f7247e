"""A model inside someone else's threads and processes. What needs a clock or a long run is in tests/soak."""

import multiprocessing
import operator
import os
import threading
import weakref
from concurrent.futures import ProcessPoolExecutor

import numpy as np
import pytest
from threadpoolctl import threadpool_info

import zoo
from tests.tiny import classifier, pixels
from zoo_reference import interpreter

pytestmark = pytest.mark.filterwarnings("ignore:.*multi-threaded.*fork:DeprecationWarning")


@pytest.fixture(scope="module", params=["reference", "neon"])
def model(request):
    return classifier(request.param, threads=2)


def in_fork(function):
    """What `function` returns or raises in a child of this process."""

    def report():
        try:
            sender.send(function())
        except zoo.Error as error:
            sender.send(error)

    receiver, sender = multiprocessing.Pipe(duplex=False)
    child = multiprocessing.get_context("fork").Process(target=report)
    child.start()
    try:
        assert receiver.poll(30), "the child hangs or has died"
        return receiver.recv()
    finally:
        child.kill()
        child.join()


def test_a_quota_holds_blas_too(monkeypatch):
    evaluate, seen = interpreter.evaluate, set()

    def spy(*arguments):
        seen.update(pool["num_threads"] for pool in threadpool_info() if "numpy" in pool["filepath"])
        return evaluate(*arguments)

    monkeypatch.setattr(zoo.loading, "usable_cores", lambda: 1)
    model = classifier()
    monkeypatch.setattr(interpreter, "evaluate", spy)
    model.predict(pixels())
    assert seen == {1}


@pytest.mark.parametrize("cores", [1, 2])
def test_the_affinity_mask_is_obeyed_and_left_alone(cores):
    mask = set(sorted(os.sched_getaffinity(0))[:cores])

    def run():
        os.sched_setaffinity(0, mask)
        model = classifier("neon")
        before = set(os.listdir("/proc/self/task"))  # noqa: PTH208 - these are ids
        model.predict(pixels())
        threads = set(os.listdir("/proc/self/task"))  # noqa: PTH208
        return model.program.settings.threads, len(threads - before), [os.sched_getaffinity(int(id)) for id in threads]

    threads, started, masks = in_fork(run)
    assert started < threads <= cores
    assert all(found == mask for found in masks)


def test_a_forked_child_predicts_even_if_another_thread_was_in_a_call(model):
    photos, done = [pixels(0), pixels(1)], threading.Event()
    expected = [result.to_json() for result in model.predict(photos)]

    def keep_calling():
        x = np.zeros((64, 16, 16, 3), np.float32)
        while not done.is_set():
            model(x)

    caller = threading.Thread(target=keep_calling)
    caller.start()
    try:
        for _ in range(5):
            assert in_fork(lambda: [result.to_json() for result in model.predict(photos)]) == expected
    finally:
        done.set()
        caller.join()


def test_a_forked_child_gets_an_error_from_opencl():
    model = classifier("opencl")
    expected = model.predict(pixels()).to_json()
    error = in_fork(lambda: model.predict(pixels()))
    assert isinstance(error, zoo.Error)
    assert "fork" in str(error)
    assert model.predict(pixels()).to_json() == expected


def test_a_model_pickled_to_a_spawned_worker_gives_the_same(model):
    x = model.preprocess(pixels())[None]
    with ProcessPoolExecutor(1, multiprocessing.get_context("spawn")) as pool:
        np.testing.assert_array_equal(pool.submit(operator.call, model, x).result(), model(x))


def test_the_callers_float_mode_is_unchanged(model):
    model.predict(pixels())
    assert (np.array([1e-38], np.float32) / np.float32(100)).view(np.uint32)[0] > 0


def test_a_result_outlives_later_calls_and_the_model(model):
    with model.reload() as copy:
        first = copy(copy.preprocess(pixels(0))[None])
        kept = first.copy()
        assert not np.array_equal(copy(copy.preprocess(pixels(1))[None]), kept)
    np.testing.assert_array_equal(first, kept)


@pytest.mark.parametrize("close", [True, False])
def test_a_model_is_freed_without_waiting_for_the_collector(model, close):
    copy = model.reload()
    copy.predict([pixels()])
    executable = weakref.ref(copy.program.executables[0])
    if close:
        copy.close()
    else:
        del copy
    assert executable() is None
