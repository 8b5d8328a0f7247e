"""What every layer has: a group of nodes, and stages of tasks that compute it."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import pairwise

import numpy as np

from zoo.backend import Group, Step
from zoo.graph import Tensor, decode
from zoo_neon.memory import Heap, Place
from zoo_neon.pool import Pool
from zoo_neon.schedule import Schedule, Stage, Task

Places = Mapping[Tensor, Place]
USUAL_TASK = 600_000  # cycles
SMALLEST_TASK = 4000  # less is not worth handing to another core


@dataclass(frozen=True)
class Context:
    """Nothing that changes a result may depend on `threads` or `max_batch`."""

    heap: Heap
    pool: Pool
    threads: int
    max_batch: int  # tables are made for this many images, and a smaller batch uses their beginnings
    fast_math: bool

    def run_now(self, stage: Stage) -> None:
        schedule = Schedule([stage], self.threads, ends=())
        self.pool.run(schedule.job, schedule.threads, range(1))

    def tasks_for(self, cycles: float) -> int:
        """Several for each thread, so that quick cores can take work from slow ones, but none too small to pay."""
        if self.threads == 1 or cycles < 2 * self.threads * SMALLEST_TASK:
            return max(1, min(self.threads, int(cycles / SMALLEST_TASK)))
        return self.threads * max(2, min(8, int(cycles / self.threads / USUAL_TASK)))


def split(whole: range, parts: int, unit: int = 1) -> list[range]:
    """At most `parts` nearly equal runs, each but the last a multiple of `unit` long."""
    units = -(-len(whole) // unit)
    parts = max(1, min(parts, units))
    cuts = [min(whole.start + units * part // parts * unit, whole.stop) for part in range(parts + 1)]
    return [range(start, stop) for start, stop in pairwise(cuts)]


def pixels_of(x: Tensor) -> int:
    return math.prod(x.shape[:-1])


def wide_values(x: Tensor) -> np.ndarray:
    """A constant as kernels sum it: float32, or int32 steps from real zero."""
    quantization = x.type.quantization
    return x.read().astype(np.int32) - quantization.offset if quantization else decode(x.read(), x.type)


class Layer(ABC):
    method: str
    detail = ""

    def __init__(self, group: Group, context: Context) -> None:
        self.group, self.context, self.heap = group, context, context.heap
        self.node, self.x, self.output = group.head, group.head.inputs[0], group.output

    @property
    def step(self) -> Step:
        return Step(self.group.nodes, self.method, self.detail)

    def shares_columns(self, batch: int) -> bool | None:
        """Whether threads should share out output channels. None follows the input, which keeps data in its core."""
        return False

    @abstractmethod
    def stages(self, places: Places, batch: int) -> list[Stage]: ...


class BandedLayer(Layer):
    """Can compute any band of its output's lines, which are numbered on through the batch."""

    cycles: float  # a rough cost for one image
    weight_bytes = 0
    line_unit = 1  # a band that is no multiple of this wastes part of a tile

    @abstractmethod
    def band(self, places: Places, lines: range) -> Task: ...

    @abstractmethod
    def lines_read(self, lines: range) -> range: ...
