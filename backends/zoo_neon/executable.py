"""A compiled region."""

import time
from collections.abc import Sequence
from itertools import accumulate, pairwise

import numpy as np

from zoo.backend import Executable, Settings
from zoo.graph import Graph, Tensor
from zoo_neon.kernels.cpu import VECTORS
from zoo_neon.layers.base import Context
from zoo_neon.lowering import lower
from zoo_neon.memory import Address, Heap
from zoo_neon.placement import place, place_constants
from zoo_neon.pool import shared_pool
from zoo_neon.schedule import Schedule
from zoo_neon.strips import chain


class Region(Executable):
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.threads = graph, settings.threads
        largest = max(node.type.nbytes for node in graph.nodes)
        self.max_batch = max(1, min(4, 8 * self.threads * VECTORS.cache_bytes // largest))
        heap = Heap()
        self.layers = lower(graph, Context(heap, self.threads, self.max_batch, settings.fast_math))
        self.constants = place_constants(self.layers, heap)
        self.runs = chain(graph, self.layers)
        self._batches = {1: _Batch(self, 1)}
        self._pool = shared_pool()
        self.steps = [run.step for run in self.runs]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        batch = self._filled(inputs)
        self._pool.run(batch.schedule.job, self.threads, range(batch.boundaries[-1]))
        return [output.copy() for output in batch.outputs]

    def time_steps(self, inputs: Sequence[np.ndarray]) -> list[float]:
        batch, clock = self._filled(inputs), [time.perf_counter()]
        for first, stop in pairwise(batch.boundaries):
            self._pool.run(batch.schedule.job, self.threads, range(first, stop))
            clock.append(time.perf_counter())
        return np.diff(clock).tolist()

    def close(self) -> None:
        self.layers, self.runs, self._batches = [], [], {}
        self.__dict__.pop("_pool", None)

    def _filled(self, inputs: Sequence[np.ndarray]) -> "_Batch":
        size = len(inputs[0])
        if size not in self._batches:
            self._batches[size] = _Batch(self, size)
        for target, values in zip(self._batches[size].inputs, inputs, strict=True):
            target[...] = values
        return self._batches[size]


class _Batch:
    """The schedule for one batch size, and arrays over its ends."""

    def __init__(self, region: Region, size: int) -> None:
        graph = region.graph
        places = region.constants | place(graph, region.layers, size)
        stages = [run.stages(places, size) for run in region.runs]
        self.boundaries = [0, *accumulate(map(len, stages))]

        def start(x: Tensor) -> Address:
            assert isinstance(address := places[x].start, Address)
            return address

        def array(x: Tensor) -> np.ndarray:
            raw = self.schedule.bytes_of(start(x).buffer)[: size * x.type.nbytes]
            return raw.view(x.dtype.storage).reshape(size, *x.shape[1:])

        ends = ([start(x).buffer for x in tensors] for tensors in (graph.inputs, graph.outputs))
        self.schedule = Schedule([stage for some in stages for stage in some], region.threads, *ends)
        self.inputs, self.outputs = [array(x) for x in graph.inputs], [array(x) for x in graph.outputs]
