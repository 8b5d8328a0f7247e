"""Which layer class runs each node."""

from zoo.backend import Group, fuse
from zoo.graph import Graph, ops
from zoo_neon.layers.base import Context, Layer
from zoo_neon.layers.convolution import Convolution, Deconvolution
from zoo_neon.layers.direct import DirectConvolution
from zoo_neon.layers.elementwise import Arithmetic, Movement
from zoo_neon.layers.gathering import Gathering
from zoo_neon.layers.rows import AlongRows
from zoo_neon.layers.winograd import Winograd, choose_tile


def lower(region: Graph, context: Context) -> list[Layer]:
    groups = fuse(region, leads=lambda node: isinstance(node.op, ops.Filter | ops.MatMul | ops.Binary))
    return [_layer(group, context) for group in groups]


def _layer(group: Group, context: Context) -> Layer:
    match group.head.op:
        case ops.Conv():
            return _convolution(group, context)
        case ops.MatMul():
            return Convolution(group, context)
        case ops.Deconv():
            return Deconvolution(group, context)
        case ops.Softmax():
            return AlongRows(group, context)
        case ops.Reduce(axes=axes) if axes[-1] == len(group.head.shape) - 1:
            return AlongRows(group, context)
        case ops.Pool() | ops.Resize() | ops.Reduce():
            return Gathering(group, context)
        case ops.Unary() | ops.Binary() | ops.Quantize() | ops.Dequantize():
            return Arithmetic(group, context)
    return Movement(group, context)


def _convolution(group: Group, context: Context) -> Layer:
    node = group.head
    if tile := choose_tile(node, context.fast_math if node.hints.fast_math is None else node.hints.fast_math):
        return Winograd(group, context, tile)
    if DirectConvolution.suits(node) and node.method_hint not in ("gemm", "gemv"):
        return DirectConvolution(group, context)
    if node.is_depthwise and node.shape[3] == node.inputs[0].shape[3]:
        return Gathering(group, context)
    return Convolution(group, context)
