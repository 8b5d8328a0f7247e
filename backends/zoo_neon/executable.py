"""A compiled region."""

import time
from collections.abc import Sequence
from itertools import accumulate, chain, pairwise

import numpy as np

from zoo.backend import Executable, Resampler, Settings
from zoo.graph import Graph
from zoo_neon import photos
from zoo_neon.kernels.cpu import VECTORS
from zoo_neon.layers.base import Context
from zoo_neon.lowering import lower
from zoo_neon.memory import Address, Heap, padded_empty, safe_to_overread
from zoo_neon.placement import place, place_constants
from zoo_neon.pool import shared_pool
from zoo_neon.schedule import Schedule
from zoo_neon.strips import join_into_strips


class Region(Executable):
    def __init__(self, graph: Graph, settings: Settings) -> None:
        self.graph, self.threads = graph, settings.threads
        # Images in a batch share each pass over the weights, which pays while their maps still fit the caches.
        largest = max(node.type.nbytes for node in graph.nodes)
        self.max_batch = max(1, min(4, 8 * self.threads * VECTORS.cache_bytes // largest))
        heap, self._pool = Heap(), shared_pool()
        self.layers = lower(graph, Context(heap, self._pool, self.threads, self.max_batch, settings.fast_math))
        self.constants = place_constants(self.layers, heap)
        self.runs = join_into_strips(graph, self.layers)
        self._schedules = {1: self._schedule(1)}
        self.steps = [run.step for run in self.runs]

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        schedule, boundaries, arrays = self._attached(inputs)
        self._pool.run(schedule.job, schedule.threads, range(boundaries[-1]))
        return arrays[len(inputs) :]

    def time_steps(self, inputs: Sequence[np.ndarray]) -> list[float]:
        schedule, boundaries, _arrays = self._attached(inputs)
        clock = [time.perf_counter()]
        for first, stop in pairwise(boundaries):
            self._pool.run(schedule.job, schedule.threads, range(first, stop))
            clock.append(time.perf_counter())
        return np.diff(clock).tolist()

    def resampler(self) -> Resampler:
        return photos.resampler()

    def close(self) -> None:
        self.layers, self.runs, self._schedules = [], [], {}
        self.__dict__.pop("_pool", None)

    def _attached(self, inputs: Sequence[np.ndarray]) -> tuple[Schedule, list[int], list[np.ndarray]]:
        """Kernels read the caller's arrays and write new ones directly. Those must be held until the run ends."""
        batch = len(inputs[0])
        if batch not in self._schedules:
            self._schedules[batch] = self._schedule(batch)
        schedule, boundaries = self._schedules[batch]
        outputs = (padded_empty((batch, *x.shape[1:]), x.dtype.storage) for x in self.graph.outputs)
        arrays = [*map(safe_to_overread, inputs), *outputs]
        schedule.attach([array.ctypes.data for array in arrays])
        return schedule, boundaries, arrays

    def _schedule(self, batch: int) -> tuple[Schedule, list[int]]:
        """With the stage at which each step begins, and then the number of stages."""
        places = self.constants | place(self.graph, self.layers, batch)
        stages = [run.stages(places, batch) for run in self.runs]
        starts = (places[x].start for x in (*self.graph.inputs, *self.graph.outputs))
        ends = [start.buffer for start in starts if isinstance(start, Address)]
        return Schedule(list(chain(*stages)), self.threads, ends), [0, *accumulate(map(len, stages))]
