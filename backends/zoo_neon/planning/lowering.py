"""Which layer class runs each node. `zoo_neon.support` says which nodes there can be."""

from zoo.backend import Group, fuse
from zoo.graph import DType, Graph, Tensor, ops
from zoo_neon.contracts.epilogue import TAIL_ROLES
from zoo_neon.planning.context import Context
from zoo_neon.planning.layers.amx import AmxConvolution, choose_amx
from zoo_neon.planning.layers.base import Layer
from zoo_neon.planning.layers.convolution import Convolution
from zoo_neon.planning.layers.deconvolution import Deconvolution, SubpixelConvolution
from zoo_neon.planning.layers.direct import DirectConvolution, WideDepthwiseConvolution
from zoo_neon.planning.layers.elementwise import Arithmetic, MapArithmetic, Movement
from zoo_neon.planning.layers.gathering import AnyDepthwise, MapReduction, Pooling, Reduction, Resizing
from zoo_neon.planning.layers.norms import Normalization
from zoo_neon.planning.layers.padded_lines import CHANNELS_LAST, StemConvolution, ThinConvolution
from zoo_neon.planning.layers.products import BatchedProduct, BlockedAttention
from zoo_neon.planning.layers.rows import AlongRows
from zoo_neon.planning.layers.winograd import Winograd, choose_tiling

_PRODUCTS = ops.Filter | ops.MatMul | ops.BatchMatMul | ops.Attention
_TAKE_EPILOGUES = _PRODUCTS | ops.Normalize | ops.Pool | ops.Resize | ops.Unary | ops.Binary


def lower(region: Graph, context: Context) -> list[Layer]:
    groups = fuse(region, lambda node: isinstance(node.op, _TAKE_EPILOGUES), len(TAIL_ROLES), quantized_tails=True)
    # A first layer that can read an NCHW input takes the transpose with it.
    transposes = {stem: node for node in region.nodes if (stem := _stem_behind(node, region, context))}
    return [
        StemConvolution(group, context, transposes[group.head]) if group.head in transposes else _layer(group, context)
        for group in groups
        if group.head not in transposes.values()
    ]


def _stem_behind(node: Tensor, region: Graph, context: Context) -> Tensor | None:
    if node.op != CHANNELS_LAST or node.dtype != DType.F32 or node.inputs[0] not in region.inputs:
        return None
    reader = region.only_reader(node)
    if not reader or not StemConvolution.suits(reader) or ThinConvolution.suits(reader):
        return None
    return None if choose_amx(reader, context) else reader


def _layer(group: Group, context: Context) -> Layer:
    if amx := choose_amx(group.head, context):
        return AmxConvolution(group, context, amx)
    match group.head.op:
        case ops.Conv():
            return _convolution(group, context)
        case ops.MatMul():
            return Convolution(group, context)
        case ops.Deconv() if SubpixelConvolution.suits(group):
            return SubpixelConvolution(group, context)
        case ops.Deconv():
            return Deconvolution(group, context)
        case ops.BatchMatMul():
            return BatchedProduct(group, context)
        case ops.Attention():
            return BlockedAttention(group, context)
        case ops.Normalize():
            return Normalization(group, context)
        case ops.Softmax():
            return AlongRows(group, context)
        case ops.Reduce(axes=axes) if axes[-1] == len(group.head.shape) - 1:
            return AlongRows(group, context)
        case ops.Reduce() if MapReduction.suits(group.head):
            return MapReduction(group, context)
        case ops.Reduce():
            return Reduction(group, context)
        case ops.Pool():
            return Pooling(group, context)
        case ops.Resize():
            return Resizing(group, context)
        case ops.Unary() | ops.Binary() if MapArithmetic.suits(group.head):
            return MapArithmetic(group, context)
        case ops.Unary() | ops.Binary() | ops.Quantize() | ops.Dequantize():
            return Arithmetic(group, context)
        case ops.Pad() | ops.Slice() | ops.Concat() | ops.Reshape() | ops.Transpose():
            return Movement(group, context)
    raise AssertionError(f"{group.head} was claimed, but has no layer")


def _convolution(group: Group, context: Context) -> Layer:
    node = group.head
    if ThinConvolution.suits(node):
        return ThinConvolution(group, context)
    if StemConvolution.suits(node):
        return StemConvolution(group, context)
    if tiling := choose_tiling(node, context):
        return Winograd(group, context, tiling)
    if WideDepthwiseConvolution.suits(node) and node.method_hint not in ("gemm", "gemv"):
        return WideDepthwiseConvolution(group, context)
    if DirectConvolution.suits(node) and node.method_hint not in ("gemm", "gemv"):
        return DirectConvolution(group, context)
    if node.is_depthwise and node.shape[3] == node.inputs[0].shape[3]:
        return AnyDepthwise(group, context)
    return Convolution(group, context)
