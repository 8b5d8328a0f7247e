"""Convolution, its transpose and the matrix product, on the tiled kernel."""

from dataclasses import replace
from itertools import product

import numpy as np

from zoo.backend import Group
from zoo.graph import Tensor, ops
from zoo_neon.kernels.contracts import Source
from zoo_neon.kernels.cpu import LANES
from zoo_neon.layers.base import BandedLayer, Context, Ending, Layer, Places, pixels_of, wide_values
from zoo_neon.layers.copies import Copier, View
from zoo_neon.layers.product import Multiplication, Panels, input_shift
from zoo_neon.layers.windows import Reader, Windows
from zoo_neon.memory import Buffer, Place
from zoo_neon.schedule import Stage, Task


class Convolution(BandedLayer):
    method = "gemm"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, x, weights = self.node.op, self.x, wide_values(self.node.inputs[1])
        self.ending = Ending(group, self.heap, weights, input_shift(x.dtype))
        self.margins: ops.Pair | None = None
        if isinstance(op, ops.Conv):
            self.windows, weights = Windows.of_conv(self.node), _by_group(weights, op.groups)
            if x.shape[3] < 8 and op.groups == op.dilation[1] == 1 and self.windows.columns.shape[1] > 1:
                # A photo has too few channels for a loop, so a window's line is read as one tap, from a padded copy.
                self.margins, self.copier = op.padding[1], Copier(x, x, context)
                self.padded_width = x.shape[2] + sum(self.margins)
                columns = self.windows.columns[:, :1] + self.margins[0]
                self.windows = replace(self.windows, width=self.padded_width, columns=columns)
                weights = weights.reshape(*weights.shape[:2], self.windows.taps, -1)
                self.padded = Buffer(context.max_batch * x.type.nbytes // x.shape[2] * self.padded_width)
        else:
            self.windows, weights = Windows.tiling((1, pixels_of(x), 1), (1, 1)), weights[None, :, None]
        panels = Panels(weights, x.dtype, self.heap, sparse=may_be_sparse(x))
        finish = self.ending.finish(panels.outputs, panels.span * panels.vectors * LANES)
        self.reader = Reader(x, self.windows, context, length=panels.groups * panels.inputs)
        self.multiplication = Multiplication(panels, self.windows.count, finish)
        self.detail = str(self.multiplication)
        self.cycles, self.weight_bytes = panels.cycles(self.windows.count), panels.packed.nbytes

    def prelude(self, places: Places, batch: int) -> list[Stage]:
        if self.margins is None:
            return []
        shape = (batch, self.x.shape[1], self.padded_width, self.x.shape[3])
        out = View.of(self._padded_place(), shape, self.x.dtype)
        return [
            self.copier.pad(View.of_tensor(self.x, places, batch), out, ops.Pad(((0, 0), (0, 0), self.margins, (0, 0))))
        ]

    def stages(self, places: Places, batch: int) -> list[Stage]:
        stages = self.multiplication.stages(self._source(places), self.ending.arguments(places), batch, self.context)
        return self.prelude(places, batch) + stages

    def band(self, places: Places, lines: range) -> Task:
        return self.multiplication.task(
            self._source(places), self.ending.arguments(places), self.windows.in_lines(lines)
        )

    def lines_read(self, lines: range) -> range:
        return self.windows.lines_read(lines)

    def _source(self, places: Places) -> Source:
        return self.reader.source(places[self.x] if self.margins is None else self._padded_place())

    def _padded_place(self) -> Place:
        return Place(self.padded.at(), self.x.shape[3] * self.x.dtype.storage.itemsize)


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
            stage
            for reader, ending, multiplication in self.phases
            for stage in multiplication.stages(
                reader.source(places[self.x]), ending.arguments(places), batch, self.context
            )
        ]


def may_be_sparse(x: Tensor) -> bool:
    """Whether its zeros are worth counting, as it comes from a ReLU."""
    while (
        isinstance(x.op, ops.Concat | ops.Reshape | ops.Slice | ops.Quantize) or getattr(x.op, "function", "") == "max"
    ):
        x = x.inputs[0]
    return isinstance(x.op, ops.Unary) and x.op.function == "clip" and x.op.a == 0


def _phases(op: ops.Deconv, axis: int, size: int, taps: int) -> list[tuple[np.ndarray, np.ndarray, np.ndarray]]:
    """Along one axis, each phase's outputs, the taps that reach them, and the (outputs, taps) inputs that those read."""
    stride, offsets = op.stride[axis], op.padding[axis][0] - np.arange(taps) * op.dilation[axis]
    phases = []
    for phase in range(min(stride, size)):
        outputs, reaching = np.arange(phase, size, stride), np.flatnonzero((phase + offsets) % stride == 0)
        phases.append((outputs, reaching, (outputs[:, None] + offsets[reaching]) // stride))
    return phases


def _by_group(weights: np.ndarray, groups: int) -> np.ndarray:
    """OIHW as (groups, outputs, taps, inputs). Narrow integer groups are joined to fill a vector.

    Floats are not, since a NaN times the zero weight between two groups would cross over.
    """
    outputs, inputs, taps = weights.shape[0] // groups, weights.shape[1], weights.shape[2] * weights.shape[3]
    grouped = weights.reshape(groups, outputs, inputs, taps).transpose(0, 1, 3, 2)
    joined = max(count for count in range(1, max(1, LANES // outputs) + 1) if groups % count == 0)
    if weights.dtype.kind == "f" or joined == 1:
        return grouped
    diagonal = np.einsum(
        "gjoti,jk->gjotki", grouped.reshape(-1, joined, outputs, taps, inputs), np.eye(joined, dtype="i4")
    )
    return diagonal.reshape(groups // joined, joined * outputs, taps, joined * inputs)
