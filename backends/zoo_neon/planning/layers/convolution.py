"""Convolution and the matrix product, on the tiled kernel."""

import math

from zoo.backend import Group, ceil_div, round_up
from zoo.graph import Tensor, ops
from zoo_neon import instructions
from zoo_neon.contracts.gemm import Reads
from zoo_neon.cpu import LANES
from zoo_neon.packing.panels import pack_paired, pack_panels
from zoo_neon.packing.weights import Weights
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.gemm import Multiplication, gemm_cycles
from zoo_neon.planning.layers.base import BandedLayer, Places, pixels_of
from zoo_neon.planning.paired import saved_by_pairing
from zoo_neon.planning.tasks import Stage, Task
from zoo_neon.planning.windows import Axis, Windows

FEW_INPUTS = 16
WIDEST_SLIDING_FILTER = 11
_KEEP_ZEROS = (ops.Concat, ops.Pool, ops.Quantize, ops.Reduce, ops.Reshape, ops.Resize, ops.Slice)


class Convolution(BandedLayer):
    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, x, slides = self.node.op, self.x, _slides(self.node)
        if isinstance(op, ops.Conv):
            self.windows, groups = Windows.of_conv(self.node), op.groups
        else:
            self.windows, groups = Windows.each_of(pixels_of(x)), 1
        sparse = not slides and may_be_sparse(x)
        pixels = context.if_fixed(self.windows.per_image) if len(x.shape) > 2 else 1
        if groups == 1 and not slides and _pairs(self.node, sparse, pixels):
            panels = context.packed(pack_paired, Weights.of(self.node))
        else:
            panels = context.packed(pack_panels, Weights.of(self.node), x.dtype, groups, slides, sparse)
        self.epilogue = EpiloguePlan.of(group, context, panels.bias)
        self.cycles, self.weight_bytes = gemm_cycles(panels, self.windows.per_image), panels.nbytes
        targets, reads = None, Reads()
        if slides:
            most = panels.instruction.sliding_pixels[panels.vectors + bool(panels.offset) - 1]
            tile_pixels = _tile_pixels(context.if_fixed(self.node.shape[2]), most)
            targets = Windows.tiling(self.node.shape, (1, tile_pixels))
            self.windows, reads = _in_tiles(self.windows, tile_pixels)
        self.multiplication = Multiplication(x, self.windows, panels, self.epilogue, context, targets, reads)
        self.method, self.detail = "direct" if slides else "gemm", str(self.multiplication)

    def shares_columns(self) -> bool | None:
        if self.multiplication.panels.groups >= self.context.threads > 1:
            return None
        return self.multiplication.shares_columns()

    def stages(self, places: Places) -> list[Stage]:
        out = places[self.output]
        epilogue = self.epilogue.arguments(out, self.residual_place(places))
        return [self.multiplication.stage(places[self.x], epilogue, out.by_columns)]

    def band(self, x: Place, out: Place, residual: Place, lines: range) -> Task:
        return self.multiplication.band(x, self.epilogue.arguments(out, residual), self.windows.in_lines(lines))


def _pairs(node: Tensor, sparse: bool, pixels: int | None) -> bool:
    """Skipping zeros saves as much as pairing does, with nothing to balance."""
    outputs, inputs, *size = node.inputs[1].shape
    if sparse and instructions.for_words(node.dtype).skipping_tile(inputs, outputs):
        return False
    return saved_by_pairing(node.dtype, inputs * math.prod(size), outputs, pixels) > 0


def _slides(node: Tensor) -> bool:
    """Sliding a tile along the window saves loads, which counts where each tap has few inputs or few outputs."""
    if not isinstance(node.op, ops.Conv) or node.method_hint == "gemm":
        return False
    outputs, inputs, _, width = node.inputs[1].shape
    widest_tile = len(instructions.for_words(node.dtype).tile_rows)
    narrow = inputs < FEW_INPUTS or outputs // node.op.groups <= widest_tile // 2 * LANES
    return width <= WIDEST_SLIDING_FILTER and (node.method_hint == "direct" or (narrow and width > 1))


def _tile_pixels(width: int | None, most: int) -> int:
    """Each tile costs about one pixel more than it has, and the last of a line is computed whole."""
    if width is None:
        return most
    return min(range(most, 0, -1), key=lambda pixels: round_up(width, pixels) * (1 + 1 / pixels))


def _in_tiles(windows: Windows, pixels: int) -> tuple[Windows, Reads]:
    """The windows of tiles of neighbours along a line, which share most of their columns, and which each reads."""
    side, length, stride, offsets = windows.across
    columns_read = [[pixel * stride + offset for offset in offsets] for pixel in range(pixels)]
    columns = tuple(sorted(set().union(*columns_read)))
    reads = tuple(tuple(map(columns.index, read)) for read in columns_read)
    return Windows(windows.down, Axis(side, ceil_div(length, pixels), stride * pixels, columns)), reads


def may_be_sparse(x: Tensor) -> bool:
    """Whether its zeros are worth counting, as it comes from a ReLU."""
    while isinstance(x.op, _KEEP_ZEROS):
        x = x.inputs[0]
    return isinstance(x.op, ops.Unary) and x.op.function == "clip" and x.op.a == 0
