"""What every layer has: a group of nodes, a way to finish, and stages of tasks."""

import math
from abc import ABC, abstractmethod
from collections.abc import Mapping
from dataclasses import dataclass, replace
from itertools import pairwise

import numpy as np

from zoo.backend import Group, Step
from zoo.graph import DType, Tensor, decode, encode, fixed_point, ops
from zoo_neon.kernels.contracts import EDGES, SLACK, Edge, Finish, FinishArguments
from zoo_neon.memory import Buffer, Heap, Place
from zoo_neon.pool import Pool
from zoo_neon.schedule import Schedule, Stage, Task

Places = Mapping[Tensor, Place]
USUAL_TASK = 600_000  # cycles
SMALLEST_TASK = 4000  # less is not worth handing to another core
_SPILL = Buffer(SLACK, local=True)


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
        self.pool.run(schedule.job, self.threads, range(1))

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


class Ending:
    """A group's last steps, as a kernel is told them."""

    def __init__(self, group: Group, heap: Heap, weights: np.ndarray | None = None, input_shift: int = 0) -> None:
        """`weights` are a filter's `wide_values`. Its kernel multiplies them by stored inputs less `input_shift`."""
        self.group = group
        head = group.head
        tensors = dict(zip("xy", head.inputs, strict=False)) | {"residual": group.residual, "head": head}
        tensors |= {"before": group.before, "add": group.add, "after": group.after}
        if isinstance(head.op, ops.Unary):
            tensors |= {"head": head.inputs[0], "before": head}
        if weights is not None:
            del tensors["y"]
        edges = {name: _edge(tensor) for name, tensor in tensors.items() if tensor}
        for name, follower in (("head", "before"), ("add", "after")):
            x, clip = tensors[name], tensors[follower]
            if x and clip and x.type.quantization and x.type == clip.type and _function(clip) == "clip":
                # The result is clamped to its type's range anyway, so the clip only narrows that.
                low, high = encode(np.array(edges[follower][:2]), x.type) - np.float32(edges[name].offset)
                edges[name], tensors[follower] = edges[name]._replace(low=low, high=high), None
        self.spec = Finish(
            group.output.dtype, _function(tensors["before"]), bool(group.add), _function(tensors["after"])
        )
        self._edges = heap.keep([edges.get(name, Edge()) for name in EDGES], np.float32)
        self._bias = self._multipliers = self._shifts = 0
        if weights is None:
            return
        x, filters, biases = head.inputs
        bias = wide_values(biases)
        if x.type.quantization:
            bias = bias + (input_shift - x.type.quantization.offset) * weights.sum(axis=tuple(range(1, weights.ndim)))
            multipliers, shifts = fixed_point(x.type, filters.type, head.type)
            self._multipliers, self._shifts = heap.keep(multipliers), heap.keep(shifts)
            self.spec = replace(self.spec, amplifies=bool(shifts.min() <= 0), signed=bool(edges["head"].low < 0))
        self._bias = heap.keep(bias.astype(weights.dtype))

    def finish(self, channels: int, width: int) -> Finish:
        """For a kernel that stores `width` channels at a time."""
        return replace(self.spec, ragged=channels % width != 0)

    def arguments(self, places: Places | None) -> FinishArguments:
        """With no `places`, for a kernel that is told its addresses in another way."""
        out, residual = (places[x] if places and x else Place(0, 0) for x in (self.group.output, self.group.residual))
        constants = self._edges, self._bias, self._multipliers, self._shifts
        return FinishArguments(out.start, out.pitch, residual.start, residual.pitch, _SPILL.at(), *constants)


def _function(node: Tensor | None) -> str | None:
    return node.op.function if node and isinstance(node.op, ops.Unary) else None


def _edge(x: Tensor) -> Edge:
    edge = Edge()
    if isinstance(x.op, ops.Softmax):
        edge = Edge(x.op.beta)
    elif isinstance(x.op, ops.Unary):
        negative_sign = {0: 1, 1: -1}.get(x.op.a % 2, math.nan)  # type: ignore[call-overload]
        edge = Edge(x.op.a, negative_sign if x.op.function == "power" else x.op.b)
    if x.dtype != DType.U8 or not x.type.quantization:
        return edge
    scale, offset = np.asarray(x.type.quantization.scale, np.float32).item(), x.type.quantization.offset
    return edge._replace(scale=scale, inverse_scale=1 / scale, offset=offset, low=-offset, high=255 - offset)
