"""Layers that combine a window of pixels channel by channel."""

import math
from dataclasses import replace

from zoo.backend import Group, ceil_div
from zoo.graph import DType, Tensor, apply, ops, resize_taps
from zoo_neon.contracts import Spec
from zoo_neon.contracts.gather import NEUTRAL, Gather, GatherArguments, GatherAxis, GatherFunction, SmallGather
from zoo_neon.cpu import LANES
from zoo_neon.packing.channelwise import pack_depthwise
from zoo_neon.packing.weights import Bias, Weights
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.layers.base import Layer, Places
from zoo_neon.planning.layers.channelwise import Channelwise
from zoo_neon.planning.strided import lanes_for, vectors_for
from zoo_neon.planning.tasks import Call, Stage, Task
from zoo_neon.planning.windows import Axis, Windows

VECTORS_FOR_ANY_CHANNELS = 2
MOST_UNROLLED_TAPS = 9
SHORTEST_REDUCED_LINE = 24  # in pixels: with fewer, a second stage costs as much as it saves
CYCLES_PER_TAP = 1.5  # of one vector
EPILOGUE_TAPS = 2  # what finishing a vector costs, as so many more taps
_POOL_FUNCTIONS: dict[str, GatherFunction] = {"max": "max", "average": "mean", "l2": "l2"}


class Gathering(Channelwise):
    """A subclass gives its `windows`, and then `prepare`s."""

    method = "gather"
    filters = 0

    def prepare(
        self,
        function: GatherFunction,
        down: GatherAxis,
        across: GatherAxis,
        channels: int | None,
        bias: Bias | None = None,
        unrolls: bool = False,
    ) -> None:
        """`channels` is None if the kernel must suit any number."""
        context, x = self.context, self.x
        self.down, self.across = down, across
        self.epilogue = EpiloguePlan.of(self.group, context, bias or Bias())
        self.padding = context.filled(x, NEUTRAL[function], x.shape[-1] * x.dtype.storage.itemsize)
        spec: Spec
        if unrolls:
            lanes, vectors = lanes_for(x.shape[-1]), 1 if context.any_size else vectors_for(x.shape[-1])
            self.channel_unit = lanes * vectors
            epilogue = self.epilogue.spec(channels, self.channel_unit)
            spec = SmallGather(x.dtype, epilogue, function, (down.taps, across.taps), lanes, vectors)
        else:
            vectors = vectors_for(channels) if channels else VECTORS_FOR_ANY_CHANNELS
            self.channel_unit = vectors * LANES
            spec = Gather(x.dtype, self.epilogue.spec(channels, self.channel_unit), function, vectors)
        self.kernel = context.space.kernel(spec)
        results = self.windows.per_image * ceil_div(x.shape[-1], LANES)
        self.cycles = results * (self.windows.taps + EPILOGUE_TAPS) * CYCLES_PER_TAP

    def tasks(self, x: Place, out: Place, residual: Place, blocks: list[tuple[range, range]]) -> list[Task]:
        epilogue, filters_pitch = self.epilogue.arguments(out, residual), 4 * self.x.shape[-1]
        arguments = GatherArguments(
            x.start, x.pitch, self.padding, self.down, self.across, epilogue, self.filters, filters_pitch
        )
        return [[Call(self.kernel, arguments, lines, channels)] for lines, channels in blocks]


class Pooling(Gathering):
    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op = self.node.op
        assert isinstance(op, ops.Pool)
        self.windows = Windows.sliding(self.x.shape, self.node.shape, op.size, op.stride, op.padding)
        down, across = map(_regular, self.windows, op.padding if op.count_padding else ops.NO_PADDING)
        # An average's window may follow the input's size, and integers' averages must round as a division does.
        is_plain_average = op.function == "average" and not context.any_size and self.x.dtype != DType.U8
        unrolls = math.prod(op.size) <= MOST_UNROLLED_TAPS and (op.function == "max" or is_plain_average)
        self.prepare(_POOL_FUNCTIONS[op.function], down, across, self.x.shape[-1], unrolls=unrolls)


class Reduction(Gathering):
    """One that leaves the last axis alone. Its input is seen as a map whose lines end at the first reduced axis."""

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, shape = self.node.op, self.x.shape
        assert isinstance(op, ops.Reduce)
        first, stop = op.axes[0], op.axes[-1] + 1
        outer, inner = math.prod(shape[:first]), math.prod(shape[stop:-1])
        lines, columns = shape[first], math.prod(shape[first + 1 : stop]) * inner
        self.windows = Windows(
            Axis(outer * lines, outer, lines, range(lines)), Axis(columns, inner, 1, range(0, columns, inner))
        )
        self.prepare(
            op.function, _regular(self.windows.down), _regular(self.windows.across), context.if_fixed(shape[-1])
        )


class MapReduction(Layer):
    """Over a large map: first along each line, which the thread that wrote it still has, and then down the lines."""

    method = "gather"

    @staticmethod
    def suits(node: Tensor) -> bool:
        x = node.inputs[0]
        is_over_map = isinstance(node.op, ops.Reduce) and node.op.axes == (1, 2) and len(x.shape) == 4
        return is_over_map and x.dtype == DType.F32 and x.shape[1] > 1 and x.shape[2] >= SHORTEST_REDUCED_LINE

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        assert isinstance(self.node.op, ops.Reduce)
        self._lines = apply(ops.Reduce(self.node.op.function, (2,)), self.x)
        self._along = Reduction(Group(self._lines), context)
        self._down = Reduction(Group(replace(self.node, inputs=(self._lines,))), context)

    def stages(self, places: Places) -> list[Stage]:
        x, start = places[self.x], self.context.space.map(self.context.batch * self._lines.type.nbytes)
        lines = Place(start, 4 * self.x.shape[-1], x.by_columns)
        own = {self.x: x, self._lines: lines, self._down.output: places[self.output]}
        return self._along.stages(own) + self._down.stages(own)


class Resizing(Gathering):
    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, axes = self.node.op, []
        assert isinstance(op, ops.Resize)
        for axis, side in enumerate(self.x.shape[1:3]):
            positions, weights = resize_taps(op, axis, side)
            tables = context.space.constant(positions.tobytes()), context.space.constant(weights.tobytes())
            length, taps = positions.shape
            axes.append(GatherAxis(side, length, taps, positions=tables[0], weights=tables[1]))
        self.windows = Windows(*(Axis(axis.side, axis.length, 0, range(axis.taps)) for axis in axes))  # for their sizes
        self.prepare("blend", axes[0], axes[1], self.x.shape[-1], unrolls=op.mode != "area")


class AnyDepthwise(Gathering):
    """A depthwise convolution of a shape that `DirectConvolution` does not suit."""

    method = "gemv"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        bias, self.filters = context.packed(pack_depthwise, Weights.of(self.node))
        self.windows = Windows.of_conv(self.node)
        self.prepare("depthwise", _regular(self.windows.down), _regular(self.windows.across), self.x.shape[-1], bias)


def _regular(axis: Axis, counted_padding: ops.Pair = (0, 0)) -> GatherAxis:
    side, length, stride, offsets = axis
    assert isinstance(offsets, range)
    before, after = counted_padding
    return GatherAxis(side, length, len(offsets), offsets.start, stride, offsets.step, -before, side + after)
