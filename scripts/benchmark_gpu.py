#!/usr/bin/env python3
"""Times the opencl backend on an NVIDIA card, beside PyTorch with cuDNN, and its narrow types beside its own f32.

Both run the same graph on the same seeded random weights, in true f32 (TF32 off), with the data already on the device,
and each call ends with a wait. We are timed through `model(array)`. PyTorch replays a CUDA graph, and its time is the
best of NCHW and channels-last, each plain and compiled. Each contestant has a process of its own, they take turns
over several rounds, and a time counts only if the output agrees with `reference`. It needs PyTorch built for CUDA.

\b
    scripts/benchmark_gpu.py
    scripts/benchmark_gpu.py resnet50 --batch 8 --dtype f32 --no-compile
"""

import json
import multiprocessing
import time
from collections import defaultdict
from collections.abc import Callable, Sequence
from concurrent.futures import ProcessPoolExecutor
from contextlib import AbstractContextManager, ExitStack
from functools import partial
from pathlib import Path
from statistics import median
from typing import Any

import click
import numpy as np

import zoo

MODELS = ("resnext50", "mobilenet_v1", "mobilenet_v2", "yolov3")
ROUND_SECONDS = 0.1
TOLERANCE = 1e-3  # relative L2 error

Key = tuple[str, int, str]  # model, batch, contestant

# What a worker process has made ready: each call, and a function that gives its first image's result.
_entries: dict[Key, tuple[Callable[[], object], Callable[[], np.ndarray]]] = {}
_allowed: dict[Key, tuple[np.ndarray, float]] = {}
_later: list[Callable[[], object]] = []  # slow work on the card, kept back while cuDNN times its algorithms


def noise(model: zoo.Model, batch: int, seed: int = 0) -> np.ndarray:
    return np.random.default_rng(seed).standard_normal((batch, *model.graph.inputs[0].shape[1:]), np.float32)


def distance(result: np.ndarray, expected: np.ndarray) -> float:
    return float(np.linalg.norm(result - expected) / np.linalg.norm(expected))


def prepare_zoo(name: str, batches: Sequence[int], dtype: str, device: str) -> str:
    import pyopencl.array

    from zoo_opencl.choosing import choose_device

    exact = zoo.load(name, "reference", weights="random", threads=2)
    calibration = [noise(exact, 1, seed=1)] if dtype == "int8" else None
    narrow = zoo.load(name, "reference", weights="random", threads=2, dtype=dtype, calibration=calibration)
    expected = narrow(noise(exact, 1))
    # Two 16-bit runs round differently, so they may be as far apart as both are from f32.
    drift = 2 * distance(expected, exact(noise(exact, 1))) if dtype in ("f16", "bf16") else 0

    queue = choose_device(device).queue
    model = zoo.load(narrow.graph, "opencl", device=queue, strict=True)
    for batch in batches:
        call = partial(model, pyopencl.array.to_device(queue, noise(exact, batch)))
        _later.append(call)  # builds the kernels for this batch size
        _entries[name, batch, dtype] = call, lambda call=call: call()[:1].get()
        _allowed[name, batch, dtype] = expected, TOLERANCE + drift
    return f"{queue.device.name}, driver {queue.device.driver_version}"


def prepare_pytorch(name: str, batch: int, compiles: bool, gpu: AbstractContextManager) -> str:
    import torch

    from benchmarking.pytorch import to_pytorch

    torch.backends.cudnn.benchmark = True
    torch.backends.cudnn.allow_tf32 = torch.backends.cuda.matmul.allow_tf32 = False
    torch.set_grad_enabled(False)
    reference = zoo.load(name, "reference", weights="random", threads=2)
    expected = reference(noise(reference, 1))
    images = torch.tensor(noise(reference, batch), device="cuda").permute(0, 3, 1, 2)

    def capture(way: str, function: Callable[[Any], Any], x: Any) -> None:
        with gpu:  # cuDNN picks its algorithms by timing them, so it must have the card to itself
            function(x)
            torch.cuda.synchronize()
            with torch.cuda.graph(recording := torch.cuda.CUDAGraph()):
                y = function(x)

        def call(keep: object = (function, x)) -> None:
            recording.replay()
            torch.cuda.synchronize()

        _entries[name, batch, way] = call, lambda: y[:1].cpu().numpy()
        _allowed[name, batch, way] = expected, TOLERANCE

    layouts = {"nchw": torch.contiguous_format, "nhwc": torch.channels_last}
    forms = {way: (to_pytorch(reference.graph, x), images.contiguous(memory_format=x)) for way, x in layouts.items()}
    for way, (function, x) in forms.items():
        capture(f"torch {way}", function, x)
    for way, (function, x) in forms.items() if compiles else ():
        # Left to itself, the compiler turns everything channels-last, which can be the slower in f32.
        compiled = torch.compile(function, fullgraph=True, dynamic=False, options={"layout_optimization": False})
        _later.extend([partial(compiled, x), partial(capture, f"torch.compile {way}", compiled, x)])
    return f"PyTorch {torch.__version__}, cuDNN {torch.backends.cudnn.version()}"


def finish_preparing() -> None:
    for work in _later:
        work()


def take_turn() -> dict[Key, tuple[list[float], float, float]]:
    """In a worker: each entry's times in milliseconds, its error, and the most that is allowed."""
    found = {}
    for key, (call, result) in _entries.items():
        call()
        clock = [time.perf_counter()]
        while len(clock) < 3 or clock[-1] - clock[0] < ROUND_SECONDS:
            call()
            clock.append(time.perf_counter())
        expected, limit = _allowed[key]
        found[key] = (1000 * np.diff(clock)).tolist(), distance(result(), expected), limit
    return found


def table(times: dict[Key, float], models: Sequence[str], batches: Sequence[int], narrow: Sequence[str]) -> str:
    def beside(slower: float | None, ours: float | None) -> str:
        return f"{slower / ours:.2f}x" if slower and ours else "-"

    rows = [["Model", "Batch", "PyTorch, ms", "f32, ms", "Ratio", *(f"{dtype}, ms (against f32)" for dtype in narrow)]]
    rows.append(["---"] * len(rows[0]))
    for name in models:
        for batch in batches:
            row = {key[2]: ms for key, ms in times.items() if key[:2] == (name, batch)}
            peer = min((ms for way, ms in row.items() if way.startswith("torch")), default=None)
            shown = defaultdict(lambda: "-", {way: f"{ms:#.3g}" for way, ms in {**row, "peer": peer}.items() if ms})
            others = (f"{shown[dtype]} ({beside(row.get('f32'), row.get(dtype))})" for dtype in narrow)
            rows.append([name, str(batch), shown["peer"], shown["f32"], beside(peer, row.get("f32")), *others])
    return "\n".join(f"| {' | '.join(row)} |" for row in rows)


@click.command(help=__doc__, context_settings={"show_default": True, "max_content_width": 120})
@click.argument("models", nargs=-1)
@click.option("--batch", "batches", type=click.IntRange(min=1), multiple=True, default=[1, 64])
@click.option("--dtype", "dtypes", multiple=True, default=["f32", "f16", "bf16", "int8"], help="Ours.")
@click.option("--device", default="nvidia", help="Our OpenCL device. It must be the card that PyTorch uses.")
@click.option("--compile/--no-compile", "compiles", default=True, help="Whether torch.compile takes part.")
@click.option("--rounds", type=click.IntRange(min=1), default=3)
@click.option("--output", type=click.Path(dir_okay=False, path_type=Path), help="A JSON file for every figure.")
def main(
    models: Sequence[str],
    batches: Sequence[int],
    dtypes: Sequence[str],
    device: str,
    compiles: bool,
    rounds: int,
    output: Path | None,
) -> None:
    models, spawn = models or MODELS, multiprocessing.get_context("spawn")
    samples, errors, wrong = defaultdict(list), {}, set()
    with ExitStack() as stack:
        gpu = stack.enter_context(spawn.Manager()).Lock()
        jobs = [partial(prepare_pytorch, name, batch, compiles, gpu) for name in models for batch in batches]
        jobs += [partial(prepare_zoo, name, batches, dtype, device) for name in models for dtype in dtypes]
        workers = [stack.enter_context(ProcessPoolExecutor(1, spawn)) for _ in jobs]
        ready = [worker.submit(job) for worker, job in zip(workers, jobs, strict=True)]
        failures = [f"{job.args[:3]}: {x.exception()!r}" for job, x in zip(jobs, ready, strict=True) if x.exception()]
        versions = sorted({x.result() for x in ready if not x.exception()})
        for finishing in [worker.submit(finish_preparing) for worker in workers]:
            failures += [repr(finishing.exception())] if finishing.exception() else []
        for worker in workers * rounds:
            for key, (times, error, limit) in worker.submit(take_turn).result().items():
                samples[key] += times
                errors[key] = error
                if not error <= limit:
                    wrong.add(key)

    medians = {key: median(times) for key, times in samples.items() if key not in wrong}
    click.echo("\n".join([*versions, "", table(medians, models, batches, [x for x in dtypes if x != "f32"])]))
    if output:
        fields = ("model", "batch", "contestant", "ms", "error")
        rows = [dict(zip(fields, (*key, medians.get(key), errors[key]), strict=True)) for key in samples]
        output.write_text(json.dumps({"versions": versions, "rows": rows}, indent=1), encoding="utf-8")
    if problems := failures + [f"{key} is {errors[key]:.2g} from the reference" for key in sorted(wrong)]:
        raise click.ClickException("\n".join(problems))


if __name__ == "__main__":
    main()
