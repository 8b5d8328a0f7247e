"""A model as a guest in someone else's process."""

import os
import signal
import threading
import time
import timeit
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np

import zoo
from tests.soak.trial import Figure, Trial, megabytes, noise_for
from zoo import graph as g

THREADS = 8


def threads(trial: Trial) -> Iterator[Figure]:
    calls = trial.size(10_000, 800)
    models = trial.load(), trial.load()
    inputs = [noise_for(models[0], seed) for seed in range(11)]
    serial = [models[0](x).tobytes() for x in inputs]

    def count_wrong(thread: int, calls: int, model_count: int) -> int:
        model = models[thread % model_count]
        turns = (call % len(inputs) for call in range(thread, calls, THREADS))
        return sum(model(inputs[turn]).tobytes() != serial[turn] for turn in turns)

    with ThreadPoolExecutor(THREADS) as pool:
        wrong = sum(pool.map(partial(count_wrong, calls=calls // 10, model_count=2), range(THREADS)))
        yield Figure(f"wrong results of {calls // 10:,} calls from {THREADS} threads on two models", wrong, most=0)
        warm = megabytes()
        wrong = sum(pool.map(partial(count_wrong, calls=calls, model_count=1), range(THREADS)))
        yield Figure(f"wrong results of {calls:,} calls from {THREADS} threads on one model", wrong, most=0)
        yield Figure("growth after warm-up, MB", megabytes() - warm, most=10)


def loads(trial: Trial) -> Iterator[Figure]:
    def after(rounds: int, close: bool) -> tuple[float, int]:
        for _ in range(rounds):
            model = trial.load()
            model(noise_for(model))
            if close:
                model.close()
            del model
        time.sleep(0.2)  # the system lists a thread for a moment after it has been joined
        return megabytes(), len(os.listdir("/proc/self/task"))  # noqa: PTH208 - only counted

    memory, thread_count = after(10, close=True)
    for verb, rounds in ("closes", trial.size(200, 20)), ("drops", trial.size(50, 10)):
        later_memory, later_threads = after(rounds, close=verb == "closes")
        yield Figure(f"growth over {rounds} loads and {verb}, MB", later_memory - memory, most=10)
        yield Figure("threads left behind", later_threads - thread_count, most=0)


def idle(trial: Trial) -> Iterator[Figure]:
    model, seconds = trial.load(), 0.3 if trial.short else 2
    model(noise_for(model))
    time.sleep(0.5)  # for BLAS's own threads, which spin after NumPy is imported
    model(noise_for(model))
    start = time.process_time()
    time.sleep(seconds)
    yield Figure(f"CPU seconds in the {seconds} s after a call", time.process_time() - start, most=0.1)


def interrupt(trial: Trial) -> Iterator[Figure]:
    model, delay = trial.load(), 0.1
    x = noise_for(model)
    expected = model(x)
    batch = np.broadcast_to(x, (2**30 // expected.nbytes, *x.shape[1:]))
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's background job would ignore it
    threading.Timer(delay, os.kill, (os.getpid(), signal.SIGINT)).start()
    start = time.perf_counter()
    try:
        model(batch)
    except KeyboardInterrupt:
        yield Figure("seconds from Ctrl-C to the end of a long batch", time.perf_counter() - start - delay, most=1)
    yield Figure("values that differ in the next call", np.count_nonzero(model(x) != expected), most=0)


def denormals(trial: Trial) -> Iterator[Figure]:
    x = g.input((56, 56, 64))
    graph = g.Graph(x, g.conv(g.conv(x, "wide", 64, 3), "narrow", 64, 1))
    seconds = []
    for size in (1e-40, 1e-2):
        weights = {name: np.full(parameter.shape, size, np.float32) for name, parameter in graph.parameters.items()}
        model = zoo.load(graph, weights=weights)
        seconds.append(min(timeit.repeat(partial(model, noise_for(model)), number=1, repeat=trial.size(200, 5))))
    yield Figure("time with weights of 1e-40, over that with 1e-2", seconds[0] / seconds[1], most=1.5, timed=True)
