"""Convolution and the matrix product on AMX, and where that pays."""

import math

from zoo.backend import Group, round_up
from zoo.graph import DType, Tensor, ops
from zoo_neon import cpu, instructions
from zoo_neon.instructions.amx import SIDE, Amx
from zoo_neon.packing.amx import AmxLayout, pack_amx
from zoo_neon.packing.weights import Weights
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.amx import FETCH_CYCLES, AmxMultiplication, Staging
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.layers.base import BandedLayer, Places, pixels_of
from zoo_neon.planning.layers.convolution import may_be_sparse
from zoo_neon.planning.layers.padded_lines import ThinConvolution
from zoo_neon.planning.layers.winograd import TYPICAL_MAP, allows_fast_math, choose_tiling
from zoo_neon.planning.tasks import Stage, Task
from zoo_neon.planning.windows import Axis, Windows

# What the vector units do in place of AMX, fitted as its own costs are.
WORDS_PER_CYCLE = 29  # times one weight each
WINOGRAD_SHARE, STRIDED_WINOGRAD_SHARE, SKIPPING_SHARE = 0.4, 0.9, 0.75  # of a dense product's time
EXPOSED_FETCH_SHARE = 0.3  # their slower multiplies hide the rest of the wait for weights
WIDENING_COST = 1.7  # of bf16 over f32
# On a busy host AMX can fall to two fifths of its speed, so f32 in pieces needs a wide margin.
LEAST_F32_GAIN = 1.5


def choose_amx(node: Tensor, context: Context) -> AmxLayout | None:
    """How AMX would run this layer, if it can and that is quickest."""
    if not cpu.AMX or not isinstance(node.op, ops.Conv | ops.MatMul) or node.method_hint not in (None, "gemm"):
        return None
    filters = node.inputs[1]
    if node.is_depthwise or node.dtype == DType.F16 or (node.dtype == DType.U8 and not _are_signed_bytes(filters)):
        return None
    pieces = 1 if node.dtype != DType.F32 else 2 if allows_fast_math(node, context) else 3
    instruction = Amx(node.dtype, pieces, emulated=cpu.AMX == "emulated")
    layout = AmxLayout.of(filters, node.op.groups if isinstance(node.op, ops.Conv) else 1, instruction)
    return layout if cpu.AMX != "on" or _pays(node, layout, context) else None


def _are_signed_bytes(filters: Tensor) -> bool:
    assert filters.type.quantization
    return filters.type.quantization.offset == (0 if filters.dtype == DType.I8 else 128)


def _pays(node: Tensor, layout: AmxLayout, context: Context) -> bool:
    if ThinConvolution.suits(node):
        return False
    windows, filters = _windows(node), node.inputs[1]
    if context.any_size and len(node.shape) > 2:
        sides = zip(windows, TYPICAL_MAP, strict=True)
        windows = Windows(*(Axis(side * axis.stride, side, axis.stride, axis.offsets) for axis, side in sides))
    staging = Staging(windows, layout)
    on_amx = staging.cycles(len(staging.rows(range(windows.down.length))), layout.panels)

    outputs, inputs = filters.shape[:2]
    depth = instructions.for_gemm(node.dtype, inputs, outputs).depth
    words = round_up(outputs, cpu.LANES) * math.ceil(inputs / depth) * windows.taps
    on_vectors = windows.per_image * words / WORDS_PER_CYCLE
    if node.dtype == DType.F32 and isinstance(node.op, ops.Conv) and choose_tiling(node, context):
        on_vectors *= WINOGRAD_SHARE if node.op.stride == (1, 1) else STRIDED_WINOGRAD_SHARE
    elif node.dtype == DType.F32 and may_be_sparse(node.inputs[0]):
        on_vectors *= SKIPPING_SHARE
    fetching = filters.type.nbytes * FETCH_CYCLES
    on_vectors = max(on_vectors + EXPOSED_FETCH_SHARE * fetching, fetching)
    if node.dtype == DType.BF16:
        on_vectors *= WIDENING_COST
    return on_amx * (LEAST_F32_GAIN if node.dtype == DType.F32 else 1) < on_vectors


def _windows(node: Tensor) -> Windows:
    return Windows.of_conv(node) if isinstance(node.op, ops.Conv) else Windows.each_of(pixels_of(node))


class AmxConvolution(BandedLayer):
    method = "gemm"

    def __init__(self, group: Group, context: Context, layout: AmxLayout) -> None:
        super().__init__(group, context)
        bias, weights = context.packed(pack_amx, Weights.of(self.node), layout)
        self.epilogue, self.windows = EpiloguePlan.of(group, context, bias), _windows(self.node)
        staging = Staging(self.windows, layout)
        self.multiplication = AmxMultiplication(self.x, staging, weights, self.epilogue, context)
        self.cycles, self.weight_bytes = staging.cycles(self.windows.per_image, layout.panels), layout.nbytes
        self.detail = f"{SIDE}x{SIDE} {layout.instruction.name}"

    def shares_columns(self) -> bool:
        return self.multiplication.column_parts > self.multiplication.row_parts

    def stages(self, places: Places) -> list[Stage]:
        epilogue = self.epilogue.arguments(places[self.output], self.residual_place(places))
        return [self.multiplication.stage(places[self.x], epilogue)]

    def band(self, x: Place, out: Place, residual: Place, lines: range) -> Task:
        return self.multiplication.band(x, self.epilogue.arguments(out, residual), lines)
