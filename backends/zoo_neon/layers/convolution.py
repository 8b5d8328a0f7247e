"""Convolution, its transpose and the matrix product, on the tiled kernel."""

from itertools import product

import numpy as np

from zoo.backend import Group
from zoo.graph import Tensor, ops
from zoo_neon.kernels.contracts import Reads
from zoo_neon.kernels.cpu import LANES, VECTORS
from zoo_neon.layers.base import BandedLayer, Context, Layer, Places, pixels_of, wide_values
from zoo_neon.layers.ending import Ending
from zoo_neon.layers.product import Multiplication, Panels, input_shift
from zoo_neon.layers.windows import Reader, Tiles, Windows
from zoo_neon.schedule import Stage, Task


class Convolution(BandedLayer):
    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, x, weights = self.node.op, self.x, wide_values(self.node.inputs[1])
        self.ending = Ending(group, self.heap, weights, input_shift(x.dtype))
        self.method = "direct" if _slides(self.node) else "gemm"
        if isinstance(op, ops.Conv):
            self.windows = Windows.of_conv(self.node)
            weights = _by_group(weights, op.groups, weights.shape[3] if self.method == "direct" else 1)
        else:
            self.windows, weights = Windows.tiling((1, pixels_of(x), 1), (1, 1)), weights[None, :, None, None]
        panels = Panels(weights, x.dtype, self.heap, sparse=may_be_sparse(x) and self.method == "gemm")
        finish = self.ending.finish(panels.outputs, panels.span * panels.vectors * LANES)
        self.cycles, self.weight_bytes = panels.cycles(self.windows.count), panels.packed.nbytes
        targets, reads = 0, Reads()
        if self.method == "direct":
            tiles = Tiles(self.node, VECTORS.sliding_pixels[panels.vectors + bool(panels.offset) - 1])
            self.windows, reads = tiles.windows, tiles.reads
            targets = self.heap.keep(tiles.targets.table(context.max_batch))
        self.reader = Reader(x, self.windows, context)
        self.multiplication = Multiplication(panels, self.windows.count, finish, targets, reads)
        self.detail = str(self.multiplication)

    def shares_columns(self, batch: int) -> bool | None:
        few_pixels = self.multiplication.shares_columns(batch, self.context.threads)
        return None if self.multiplication.panels.groups >= self.context.threads > 1 else few_pixels

    def stages(self, places: Places, batch: int) -> list[Stage]:
        ends = self.reader.source(places[self.x]), self.ending.arguments(places)
        return [self.multiplication.stage(*ends, batch, self.context, places[self.output].by_columns)]

    def band(self, places: Places, lines: range) -> Task:
        ends = self.reader.source(places[self.x]), self.ending.arguments(places)
        return self.multiplication.band(*ends, self.windows.in_lines(lines))

    def lines_read(self, lines: range) -> range:
        return self.windows.lines_read(lines)


def _slides(node: Tensor) -> bool:
    """Sliding a tile along the window saves loads, which counts where each tap has few inputs or few outputs."""
    if not isinstance(node.op, ops.Conv) or node.method_hint == "gemm":
        return False
    outputs, inputs, _, width = node.inputs[1].shape
    narrow = inputs < 16 or outputs // node.op.groups <= len(VECTORS.tile_rows) // 2 * LANES
    return width <= 11 and (node.method_hint == "direct" or (narrow and width > 1))


class Deconvolution(Layer):
    """Output pixels of one phase of the stride take the same few taps, so each phase is a convolution of its own."""

    method = "gemm"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, x, weights = self.node.op, self.x, wide_values(self.node.inputs[1])
        assert isinstance(op, ops.Deconv)
        self.phases: list[tuple[Reader, Ending, Multiplication]] = []
        axes = (_phases(op, axis, self.node.shape[1 + axis], weights.shape[2 + axis]) for axis in (0, 1))
        for (lines, line_taps, source_lines), (columns, column_taps, source_columns) in product(*axes):
            taken = weights[:, :, line_taps][..., column_taps]
            windows = Windows(x.shape[1], x.shape[2], source_lines, source_columns)
            targets = Windows(self.node.shape[1], self.node.shape[2], lines[:, None], columns[:, None])
            ending = Ending(group, self.heap, taken, input_shift(x.dtype))
            panels = Panels(_by_group(taken, op.groups), x.dtype, self.heap)
            finish = ending.finish(panels.outputs, panels.vectors * LANES)
            multiplication = Multiplication(
                panels, windows.count, finish, self.heap.keep(targets.table(context.max_batch))
            )
            self.phases.append((Reader(x, windows, context), ending, multiplication))
        self.detail = f"in {len(self.phases)} phases"

    def stages(self, places: Places, batch: int) -> list[Stage]:
        return [
            multiplication.stage(reader.source(places[self.x]), ending.arguments(places), batch, self.context, False)
            for reader, ending, multiplication in self.phases
        ]


def may_be_sparse(x: Tensor) -> bool:
    """Whether its zeros are worth counting, as it comes from a ReLU."""
    while isinstance(x.op, ops.Concat | ops.Pool | ops.Quantize | ops.Reduce | ops.Reshape | ops.Resize | ops.Slice):
        x = x.inputs[0]
    return isinstance(x.op, ops.Unary) and x.op.function == "clip" and x.op.a == 0


def _phases(op: ops.Deconv, axis: int, size: int, taps: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Along one axis: each phase's outputs, the taps that reach them, and the (outputs, taps) inputs read."""
    stride, offsets = op.stride[axis], op.padding[axis][0] - np.arange(taps) * op.dilation[axis]
    phases = []
    for phase in range(min(stride, size)):
        outputs, reaching = np.arange(phase, size, stride), np.flatnonzero((phase + offsets) % stride == 0)
        phases.append((outputs, reaching, (outputs[:, None] + offsets[reaching]) // stride))
    return phases


def _by_group(weights: np.ndarray, groups: int, slides: int = 1) -> np.ndarray:
    """OIHW as (groups, outputs, taps, slides, inputs). Narrow integer groups are joined to fill a vector.

    Floats are not, since a NaN times the zero weight between two groups would cross over.
    """
    outputs, inputs, taps = weights.shape[0] // groups, weights.shape[1], weights.shape[2] * weights.shape[3] // slides
    grouped = weights.reshape(groups, outputs, inputs, taps, slides).transpose(0, 1, 3, 4, 2)
    joined = max(count for count in range(1, max(1, LANES // outputs) + 1) if groups % count == 0)
    if weights.dtype.kind == "f" or joined == 1:
        return grouped
    sets = grouped.reshape(groups // joined, joined, *grouped.shape[1:])
    diagonal = np.einsum("gjotsi,jk->gjotski", sets, np.eye(joined, dtype=weights.dtype))
    return diagonal.reshape(len(sets), joined * outputs, taps, slides, joined * inputs)
