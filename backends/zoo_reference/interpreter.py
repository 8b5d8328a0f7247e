"""Runs a region one node at a time, and gives each number type its meaning."""

import os
import threading
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, nullcontext
from functools import cache

import numpy as np
from threadpoolctl import ThreadpoolController

from zoo.backend import Executable, Step
from zoo.graph import Graph, Tensor, decode, encode, fixed_point, ops, requantize
from zoo_reference.operators import evaluate

_blas = cache(ThreadpoolController)
_blas_lock = threading.Lock()
if hasattr(os, "register_at_fork"):  # a fork while another thread is in OpenBLAS can leave the child's copy locked
    os.register_at_fork(
        before=_blas_lock.acquire, after_in_parent=_blas_lock.release, after_in_child=_blas_lock.release
    )


@contextmanager
def _blas_on_one_thread() -> Iterator[None]:
    """The limit is the whole process's, so models take turns to set and restore it."""
    with _blas_lock, _blas().limit(limits=1):
        yield


class Interpreter(Executable):
    """Takes one item at a time, on one thread, since the order in which BLAS sums depends on both."""

    max_batch = 1

    def __init__(self, region: Graph) -> None:
        self.region = region
        self.steps = [Step((node,), "numpy") for node in region.nodes]
        self.constants = {x: x.read() for x in region.tensors if isinstance(x.op, ops.Constant)}
        self.uses_blas = any(node.multiplies for node in region.nodes)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        return self._run(inputs, [])

    def time_steps(self, inputs: Sequence[np.ndarray]) -> list[float]:
        clock = [time.perf_counter()]
        self._run(inputs, clock)
        return np.diff(clock).tolist()

    def _run(self, inputs: Sequence[np.ndarray], clock: list[float]) -> list[np.ndarray]:
        values = self.constants | dict(zip(self.region.inputs, inputs, strict=True))
        with np.errstate(all="ignore"), _blas_on_one_thread() if self.uses_blas else nullcontext():
            for node in self.region.nodes:
                values[node] = _compute(node, [values[x] for x in node.inputs])
                for x in set(node.inputs):
                    if self.region.readers[x][-1] is node and not self.region.is_output(x):
                        del values[x]
                clock.append(time.perf_counter())
        return [np.array(values[x], order="C") for x in self.region.outputs]


def _compute(node: Tensor, stored: list[np.ndarray]) -> np.ndarray:
    """An operator works on real values in f32, and its result is rounded to the node's type. Integer sums are exact."""
    types = [x.type for x in node.inputs]
    if node.type.quantization and isinstance(node.op, ops.Filter | ops.MatMul):
        sums = evaluate(node.op, *map(_steps, stored, node.inputs))
        return requantize(sums, *fixed_point(types[0], types[1], node.type), node.type.quantization.offset)
    if types[0].quantization and isinstance(node.op, ops.Pool | ops.Reduce):
        steps = evaluate(node.op, _steps(stored[0], node.inputs[0]).astype(np.float32))
        return encode(steps * np.asarray(types[0].quantization.scale, np.float32), node.type)
    return encode(evaluate(node.op, *map(decode, stored, types)), node.type)


def _steps(stored: np.ndarray, x: Tensor) -> np.ndarray:
    """Whole steps from real zero, in float64, which BLAS can sum and which holds any int32 exactly."""
    assert x.type.quantization
    return stored.astype(np.float64) - x.type.quantization.offset
