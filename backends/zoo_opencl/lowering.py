"""Cuts a region into fused layers, gives each tensor its memory, and finds the nodes that need no kernel."""

from collections.abc import Container
from dataclasses import replace
from functools import partial

from zoo.backend import Group, Nested, fuse, nest_channels
from zoo.graph import DType, Graph, Tensor, ops
from zoo_opencl import attention, layers, strided
from zoo_opencl.convolution import convolution_methods
from zoo_opencl.device import Device
from zoo_opencl.fused_layer import FusedLayer, Method, Operand


def lower(region: Graph, device: Device) -> tuple[list[FusedLayer], dict[Tensor, Operand]]:
    """The layers in order, and the operand that holds each input and each layer's result."""
    groups = fuse(region, _takes_followers)
    nested = nest_channels(region, partial(_may_nest, region, {group.output for group in groups}))
    operands = {x: Operand.new(x.type) for x in region.inputs}
    callers = {operand.place for operand in operands.values()}  # an output can share no memory with these

    def own_memory(x: Tensor) -> Operand:
        """A concat's is needed from its first part on."""
        if x not in operands:
            operands[x] = Operand.new(x.type, DType.F32 if _ends_as_float(region, x) else None)
        return operands[x]

    fused_layers = []
    for group in groups:
        node = group.output
        inputs = [x for member in group.nodes for x in member.inputs if x.batched and x not in group.nodes]
        sources = {x: operands[x] for x in inputs}
        source, is_view = sources.get(group.head.inputs[0]), False
        if node in nested:
            y = own_memory(nested[node].host).part(node.type, nested[node].first)
        elif source and _is_view(region, group, source) and not (node in region.outputs and source.place in callers):
            y, is_view = replace(source, type=node.type), True
        else:
            y = own_memory(node)
        if node in region.outputs:
            callers.add(y.place)
        operands[node] = y
        fused_layers.append(FusedLayer(device, group, sources, y, is_view))
    return fused_layers, operands


def methods(fused: FusedLayer) -> list[Method]:
    """The ways to do a layer, with the default first."""
    if fused.is_view or strided.is_in_place(fused):
        return [Method("view", list)]
    match op := fused.node.op:
        case ops.Filter() | ops.MatMul():
            return convolution_methods(fused)
        case ops.Attention():
            return [Method("attention", lambda: attention.attention(fused, op))]
        case ops.BatchMatMul():
            return [Method("gemm", lambda: attention.batch_matmul(fused))]
        case ops.Normalize():
            return [Method("normalize", lambda: layers.normalize(fused, op))]
        case ops.Pool():
            return [Method("pool", lambda: layers.pool(fused, op))]
        case ops.Reduce():
            return [Method("reduce", lambda: layers.reduce(fused, op))]
        case ops.Softmax():
            return [Method("softmax", lambda: layers.softmax(fused, op))]
        case ops.Resize():
            return [Method("resample", lambda: layers.resize(fused, op))]
        case ops.Pad():
            return [Method("resample", lambda: layers.pad(fused, op))]
        case ops.Binary():
            return [Method("elementwise", lambda: strided.binary(fused, op))]
        case ops.Slice() | ops.Transpose() | ops.Concat():
            return [Method("elementwise", lambda: strided.move(fused, op))]
        case ops.Unary() | ops.Reshape() | ops.Quantize() | ops.Dequantize():
            return [Method("elementwise", lambda: strided.copy(fused))]
    raise AssertionError(f"{fused.node} should have been declined")


def _takes_followers(node: Tensor) -> bool:
    """Whether its kernel has an epilogue. An activation or a residual add is left free to be in another's."""
    if isinstance(node.op, ops.Binary):
        return node.op.function != "add" or not all(x.batched for x in node.inputs)
    products = ops.Filter | ops.MatMul | ops.BatchMatMul | ops.Attention
    return isinstance(node.op, products | ops.Normalize | ops.Pool | ops.Reduce | ops.Slice | ops.Transpose)


def _is_view(region: Graph, group: Group, source: Operand) -> bool:
    node = group.head
    if isinstance(node.op, ops.Dequantize):
        return source.stored == DType.F32
    if isinstance(node.op, ops.Quantize):
        # A first layer rounds what it reads, which saves a launch. A wide one would do that too many times.
        reader = region.only_reader(node)
        return bool(reader and isinstance(reader.op, ops.Conv) and node.shape[-1] <= 4)
    keeps_gaps = node.shape[-1] == source.type.shape[-1] and not region.is_output(node)
    return _only_reshapes(node) and (keeps_gaps or not source.pitch)


def _may_nest(region: Graph, results: Container[Tensor], x: Tensor, place: Nested) -> bool:
    """Kernels read up to 16 aligned bytes at a time. What may turn out to be a view has its place already."""
    counts = x.shape[-1], place.first, place.host.shape[-1]
    is_aligned = all(count * x.dtype.storage.itemsize % 16 == 0 for count in counts)
    may_be_view = isinstance(x.op, ops.Reshape | ops.Quantize | ops.Dequantize)
    is_converted = _ends_as_float(region, x) or _ends_as_float(region, place.host)
    return x in results and is_aligned and not (may_be_view or is_converted)


def _ends_as_float(region: Graph, node: Tensor) -> bool:
    """Whether nothing is done with `node` but to dequantize it, which its own kernel can then do."""
    reader = region.only_reader(node)
    while reader and _only_reshapes(reader):
        reader = region.only_reader(reader)
    return bool(reader and isinstance(reader.op, ops.Dequantize))


def _only_reshapes(node: Tensor) -> bool:
    return isinstance(node.op, ops.Reshape) and node.type.quantization == node.inputs[0].type.quantization
