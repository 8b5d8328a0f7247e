"""A compiled region."""

import time
from collections.abc import Sequence
from itertools import pairwise
from weakref import WeakSet

import numpy as np

from zoo.backend import Executable, Resampler, Settings
from zoo.graph import Graph
from zoo_neon import photos
from zoo_neon.caches import CACHES
from zoo_neon.packing.block import Block
from zoo_neon.packing.store import WeightStore
from zoo_neon.plans import plan_for, weights_key
from zoo_neon.runtime.memory import Workspace, padded_empty, safe_to_overread
from zoo_neon.runtime.schedule import Runner

LARGEST_BATCH = 4
BATCH_CACHES = 8  # a batch's largest map may be this many times the threads' own caches
RUNS_OF_A_DRAFT = 3  # a size that comes more often than this is worth planning well
MOST_PIXELS = 2**31  # in a batch, since tables number them in 32 bits


class Shared:
    """What executables that take turns can have in common."""

    def __init__(self) -> None:
        self.blocks: WeakSet[Block] = WeakSet()
        self.workspace = Workspace()


class Region(Executable):
    def __init__(self, graph: Graph, settings: Settings, shared: Shared) -> None:
        self.graph, self.settings = graph, settings
        # Images in a batch share each pass over the weights, which pays while their maps still fit the caches.
        largest = max(node.type.nbytes for node in graph.nodes)
        cached = BATCH_CACHES * settings.threads * CACHES.second_level // largest
        numbered = MOST_PIXELS // max(x.type.size for x in graph.inputs)
        self.max_batch = max(1, min(LARGEST_BATCH, cached, numbered))
        self._workspace = shared.workspace
        self._weights = WeightStore(lambda: weights_key(graph, settings), shared.blocks)
        self._runners: dict[tuple[int, bool], Runner] = {}  # by batch, and whether it is a draft
        self._runs = 0
        self._output_items = [(x.shape[1:], x.dtype.storage) for x in graph.outputs]
        self._runner(1, draft=settings.any_size)

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        self._runs += 1
        runner, ends = self._attached(inputs, draft=self.settings.any_size and self._runs <= RUNS_OF_A_DRAFT)
        runner.run(runner.schedule.step_starts[0], runner.schedule.step_starts[-1])
        return list(ends[len(inputs) :])

    def time_steps(self, inputs: Sequence[np.ndarray]) -> list[float]:
        runner, _ends = self._attached(inputs, draft=self.settings.any_size)  # the plan that `steps` shows
        clock = [time.perf_counter()]
        for first, stop in pairwise(runner.schedule.step_starts):
            runner.run(first, stop)
            clock.append(time.perf_counter())
        return np.diff(clock).tolist()

    def resampler(self) -> Resampler:
        return photos.resampler()

    def close(self) -> None:
        self._runners, self._workspace = {}, Workspace()
        self._weights = WeightStore(lambda: None, WeakSet())

    def _attached(self, inputs: Sequence[np.ndarray], draft: bool) -> tuple[Runner, Sequence[np.ndarray]]:
        batch = len(inputs[0])
        runner = self._runner(batch, draft)
        outputs = [padded_empty((batch, *shape), dtype) for shape, dtype in self._output_items]
        ends, addresses = zip(*map(safe_to_overread, inputs), *outputs, strict=True)
        runner.attach(addresses)
        return runner, ends

    def _runner(self, batch: int, draft: bool) -> Runner:
        if (batch, draft) not in self._runners:
            schedule, blocks, steps = plan_for(self.graph, self.settings, batch, self._weights, draft)
            if not self._runners:
                self.steps = steps
            self._runners[batch, draft] = Runner(schedule, [block.data for block in blocks], self._workspace)
        return self._runners[batch, draft]
