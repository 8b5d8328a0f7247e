"""Writes an f32 or int8 graph as ONNX, in the operators that runtimes know best how to fuse."""

import math
from collections.abc import Callable, Iterable
from functools import singledispatch
from typing import Literal

import numpy as np
import onnx
from onnx import helper

from zoo import limits
from zoo.catalogue import plugins
from zoo.catalogue.network import Network
from zoo.compiler.simplify import simplify
from zoo.errors import Error
from zoo.formats.onnx.axes import CHANNELS_FIRST, Order, arrange, plain, through_reshape
from zoo.formats.onnx.qdq_export import parameter, rounded, with_fused_biases
from zoo.formats.onnx.writer import Writer
from zoo.graph import DType, Graph, Tensor, decode, ops, resize_taps
from zoo.vision.metadata import to_metadata

OPSET = 17
IR_VERSION = 8  # the one that came with that opset, so that older runtimes open the file

Written = tuple[str, Order]


def export(
    graph: Graph, *, layout: Literal["nhwc", "nchw"] = "nhwc", batch: int | None = None, fixed_batch: bool = False
) -> onnx.ModelProto:
    """`graph`, whose weights are bound, as a model that takes and gives the same arrays.

    With `layout="nchw"`, inputs and outputs of four axes are NCHW instead. The batch is left open unless `batch` is
    given. `fixed_batch` is that of an imported `Network`: it leaves our batch axis out, as the original file did.
    """
    graph = _exportable(graph)
    if layout not in ("nhwc", "nchw"):
        raise Error(f"There is no layout {layout!r}. Choose from: nhwc, nchw.")
    if batch is not None and batch < 1:
        raise Error(f"A batch of {batch} is empty. Give 1 or more, or None to leave it open.")
    model = onnx.ModelProto(ir_version=IR_VERSION, producer_name="zoo", opset_import=[helper.make_opsetid("", OPSET)])
    model.graph.name = "model"
    out = Writer(model.graph)

    def declare(name: str, x: Tensor) -> tuple[onnx.ValueInfoProto, Order]:
        item = x.shape[1:] if x.shape[:1] == (1,) else x.shape
        is_transposed = layout == "nchw" and len(item) == 3 and not fixed_batch
        order = CHANNELS_FIRST if is_transposed else plain(1 + len(item))
        shape = item if fixed_batch else arrange((batch or "batch", *item), order)
        return helper.make_tensor_value_info(out.unique(name), onnx.TensorProto.FLOAT, shape), order

    inputs = [declare(x.name or "input", x) for x in graph.inputs]
    outputs = [declare("output", x) for x in graph.outputs]
    for x, (info, order) in zip(graph.inputs, inputs, strict=True):
        model.graph.input.append(info)
        out.written[x] = {order: out.emit("Unsqueeze", info.name, [0]) if fixed_batch else info.name}
    for node in graph.nodes:
        out.scope = node.name
        name, order = write(node.op, node, out)
        steps = node.type.quantization
        out.written[node] = {order: rounded(out, name, steps) if steps else name}
    for x, (info, order) in zip(graph.outputs, outputs, strict=True):
        model.graph.output.append(info)
        name = out.get_batch(x, order)
        if fixed_batch:
            out.emit("Squeeze", name, [0], result=info.name)
        else:
            out.emit("Identity", name, result=info.name)
    return model


def export_network(
    network: Network, graph: Graph, layout: str | None = None, batch: int | None = None
) -> onnx.ModelProto:
    """`graph`, which was prepared from `network`, with its recipe and labels. By default, maps are NCHW."""
    check_exportable(network)
    # The graph of a model that has a layout of its own already takes arrays in it.
    transposed = not network.layout and layout != "nhwc"
    model = export(graph, layout="nchw" if transposed else "nhwc", batch=batch, fixed_batch=network.fixed_batch)
    helper.set_model_props(model, {**network.metadata, **(to_metadata(network.recipe) if network.recipe else {})})
    return model


def check_exportable(network: Network) -> None:
    """For what is known before any weight is read, or any range measured."""
    if network.resized:
        raise Error("An export has fixed sizes, and this model leaves some open. Choose them with shapes= or size=.")
    if node := next((x for x in network.graph.nodes if isinstance(x.op, ops.Host)), None):
        raise _host_error(node)
    _require_f32([*network.graph.inputs, *network.graph.outputs])


def _host_error(node: Tensor) -> Error:
    remedy = "Cut the model in front of it with outputs=."
    return Error(f"Layer {node.name!r} ({node.op.kind}) runs on the host, and cannot be exported. {remedy}")


def _require_f32(tensors: Iterable[Tensor]) -> None:
    if other := next((x for x in tensors if x.dtype != DType.F32), None):
        exportable = "Only f32 graphs can be exported, or int8 ones that take and give f32"
        raise Error(f"{exportable}, and layer {other.name!r} is {other.dtype}. Use one of those.")


def _exportable(graph: Graph) -> Graph:
    if graph.parameters:
        raise Error(
            f"The parameter {next(iter(graph.parameters))!r} has no values. Export the graph of a loaded model."
        )
    graph = with_fused_biases(simplify(graph, plugins.reference()))
    _require_f32(x for x in graph.nodes if not x.type.quantization)
    _require_f32([*graph.inputs, *graph.outputs])
    weights = sum(x.type.nbytes for node in graph.nodes for x in node.inputs if not x.batched)
    limits.enforce("The ONNX file", weights, onnx.checker.MAXIMUM_PROTOBUF, "bytes of weights")
    return graph


@singledispatch
def write(op: ops.Op, node: Tensor, out: Writer) -> Written:
    raise _host_error(node)


@write.register
def _convert(op: ops.Quantize | ops.Dequantize, node: Tensor, out: Writer) -> Written:
    """Every 8-bit result is rounded as it is written, and is real again for its readers."""
    order = out.order_of(*node.inputs)
    return out.get(node.inputs[0], order), order


@write.register
def _conv(op: ops.Conv, node: Tensor, out: Writer) -> Written:
    x, weights, bias = node.inputs
    operands = out.get(x, CHANNELS_FIRST), parameter(out, weights), parameter(out, bias)
    return out.emit("Conv", *operands, pads=_pads(op.padding), **_filter_attributes(op, weights)), CHANNELS_FIRST


@write.register
def _deconv(op: ops.Deconv, node: Tensor, out: Writer) -> Written:
    x, weights, bias = node.inputs

    def inputs_first(values: np.ndarray) -> np.ndarray:
        by_group = values.reshape(op.groups, -1, *weights.shape[1:])
        return by_group.swapaxes(1, 2).reshape(x.shape[3], -1, *weights.shape[2:])

    if op.groups == 1:
        filters = parameter(out, weights, inputs_first(weights.read()), axis=1)
    else:  # no axis runs over the outputs, so their scales have no place
        filters = out.constant(inputs_first(decode(weights.read(), weights.type)))
    operands = out.get(x, CHANNELS_FIRST), filters
    (top, bottom), (left, right) = op.padding
    pads = top, left, max(bottom - op.extra[0], 0), max(right - op.extra[1], 0)
    beyond = max(op.extra[0] - bottom, 0), max(op.extra[1] - right, 0)  # rows and columns that no tap reaches
    attributes = {"pads": pads, **_filter_attributes(op, weights)}
    if not any(beyond):
        return out.emit("ConvTranspose", *operands, parameter(out, bias), **attributes), CHANNELS_FIRST
    padded = out.emit("Pad", out.emit("ConvTranspose", *operands, **attributes), (0, 0, 0, 0, 0, 0, *beyond))
    return out.emit("Add", padded, out.get(bias, CHANNELS_FIRST)), CHANNELS_FIRST


@write.register
def _matmul(op: ops.MatMul, node: Tensor, out: Writer) -> Written:
    x, weights, bias = node.inputs
    order = plain(len(x.shape))
    if len(order) == 2:
        return out.emit("Gemm", out.get(x, order), parameter(out, weights), parameter(out, bias), transB=1), order
    return out.emit("Add", out.emit("MatMul", out.get(x, order), weights.read().T), bias.read()), order


@write.register
def _batch_matmul(op: ops.BatchMatMul, node: Tensor, out: Writer) -> Written:
    order = plain(len(node.shape))
    return out.emit("MatMul", *(out.get(x, order) for x in node.inputs)), order


@write.register
def _attention(op: ops.Attention, node: Tensor, out: Writer) -> Written:
    """Spelt out, since ONNX has its own operator only from opset 23."""
    queries, keys, values, *bias = node.inputs
    order = plain(len(node.shape))
    leading, tokens, heads, width = order[:-2], order[-2], order[-1], len(order)  # the axes, once the heads have one
    heads_first = (*leading, heads, tokens, width)

    def by_head(x: Tensor, moves: Order) -> str:
        split = out.emit("Reshape", out.get(x, order), (0, *x.shape[1:-1], op.heads, x.shape[-1] // op.heads))
        return out.emit("Transpose", split, perm=moves)

    scores = out.emit("MatMul", by_head(queries, heads_first), by_head(keys, (*leading, heads, width, tokens)))
    scores = _times(out, scores, op.scale)
    if bias:
        scores = out.emit("Add", scores, bias[0].read())
    mixed = out.emit("MatMul", out.emit("Softmax", scores, axis=-1), by_head(values, heads_first))
    return out.emit("Reshape", out.emit("Transpose", mixed, perm=heads_first), (0, *node.shape[1:])), order


@write.register
def _normalize(op: ops.Normalize, node: Tensor, out: Writer) -> Written:
    x, scale, shift = node.inputs
    last, epsilon = len(x.shape) - 1, float(op.epsilon)
    if op.axis == last and op.groups == 1:
        order = (*(axis for axis in out.order_of(x) if axis != last), last)
        return out.emit("LayerNormalization", out.get(x, order), scale.read(), shift.read(), epsilon=epsilon), order
    order = (*range(op.axis), last, *range(op.axis, last))  # each group's values are now in one run
    if op.axis == 1 < last and op.groups == x.shape[-1]:
        return out.emit("InstanceNormalization", out.get(x, order), scale.read(), shift.read(), epsilon=epsilon), order
    # As PyTorch spells group norm, since ONNX has its own operator only from opset 18.
    runs = math.prod(x.shape[1 : op.axis]) * op.groups
    rows = out.emit("Reshape", out.get(x, order), (0, runs, x.type.size // runs))
    rows = out.emit("InstanceNormalization", rows, np.ones(runs), np.zeros(runs), epsilon=epsilon)
    scaled = out.emit("Mul", out.emit("Reshape", rows, (0, *arrange(x.shape, order)[1:])), out.get(scale, order))
    return out.emit("Add", scaled, out.get(shift, order)), order


@write.register
def _pool(op: ops.Pool, node: Tensor, out: Writer) -> Written:
    sides = node.inputs[0].shape[1:3]
    x = out.get(node.inputs[0], CHANNELS_FIRST)
    if op.function == "l2":
        x = out.emit("Mul", x, x)
    operator = "MaxPool" if op.function == "max" else "AveragePool"
    if op.size == sides and op.reach == ops.NO_PADDING:
        x = out.emit(f"Global{operator}", x)
    else:
        before = np.array(op.padding)[:, 0]
        # Only as much as the last window needs, since runtimes refuse padding that is as wide as a window.
        after = np.maximum((np.array(node.shape[1:3]) - 1) * op.stride + op.size - before - sides, 0)
        counted = op.function != "max" and op.count_padding and op.padding != ops.NO_PADDING
        if counted and any(op.overhang):
            zeros = np.minimum(after, np.array(op.padding)[:, 1])
            x = out.emit("Pad", x, (0, 0, *before, 0, 0, *zeros))
            before, after, counted = np.zeros_like(before), after - zeros, False
        attributes = {"count_include_pad": 1} if counted else {}
        pads = [*before.tolist(), *after.tolist()]
        x = out.emit(operator, x, kernel_shape=op.size, strides=op.stride, pads=pads, **attributes)  # type: ignore[arg-type]
    if op.function == "l2":
        x = out.emit("Sqrt", x)
    return x, CHANNELS_FIRST


@write.register
def _reduce(op: ops.Reduce, node: Tensor, out: Writer) -> Written:
    order = out.order_of(*node.inputs)
    x, axes = out.get(node.inputs[0], order), sorted(order.index(axis) for axis in op.axes)
    if op.function == "mean" and axes == [2, 3] and len(order) == 4:
        return out.emit("GlobalAveragePool", x), order
    if op.function == "sum":
        return out.emit("ReduceSum", x, axes), order
    return out.emit(f"Reduce{op.function.title()}", x, axes=axes), order


def _clip(out: Writer, x: str, low: float, high: float) -> str:
    return out.emit("Relu", x) if (low, high) == (0, math.inf) else out.emit("Clip", x, low, high)


def _gelu(out: Writer, x: str, a: float, b: float) -> str:
    gate = out.emit("Add", out.emit("Erf", out.emit("Div", x, math.sqrt(2))), 1.0)
    return out.emit("Mul", out.emit("Mul", x, gate), 0.5)


def _gelu_tanh(out: Writer, x: str, a: float, b: float) -> str:
    cubic = out.emit("Add", x, out.emit("Mul", out.emit("Pow", x, 3.0), 0.044715))
    gate = out.emit("Add", out.emit("Tanh", out.emit("Mul", cubic, math.sqrt(2 / math.pi))), 1.0)
    return out.emit("Mul", out.emit("Mul", x, gate), 0.5)


def _times(out: Writer, x: str, factor: float) -> str:
    return x if factor == 1 else out.emit("Mul", x, float(factor))


SPELLINGS: dict[str, Callable[[Writer, str, float, float], str]] = {
    "clip": _clip,
    "elu": lambda out, x, a, b: out.emit("Elu", x, alpha=a),
    "gelu": _gelu,
    "gelu_tanh": _gelu_tanh,
    "hard_swish": lambda out, x, a, b: out.emit("HardSwish", x),
    "leaky_relu": lambda out, x, a, b: out.emit("LeakyRelu", x, alpha=a),
    "linear": lambda out, x, a, b: out.emit("Add", _times(out, x, a), b),
    "power": lambda out, x, a, b: out.emit("Pow", x, a),
    "square": lambda out, x, a, b: out.emit("Mul", x, x),
    "swish": lambda out, x, a, b: out.emit("Mul", x, out.emit("Sigmoid", _times(out, x, a))),
}


@write.register
def _unary(op: ops.Unary, node: Tensor, out: Writer) -> Written:
    order = out.order_of(*node.inputs)
    x = out.get(node.inputs[0], order)
    if spell := SPELLINGS.get(op.function):
        return spell(out, x, float(op.a), float(op.b)), order
    return out.emit(op.function.title(), x), order


@write.register
def _binary(op: ops.Binary, node: Tensor, out: Writer) -> Written:
    order = out.order_of(*node.inputs)
    x, y = (out.get(source, order) for source in node.inputs)
    if op.function != "prelu":
        return out.emit(op.function.title(), x, y), order
    if node.inputs[0].batched and node.inputs[0].shape == node.shape:  # PRelu broadcasts its slope alone
        return out.emit("PRelu", x, y), order
    return out.emit("Where", out.emit("Greater", x, 0.0), x, out.emit("Mul", x, y)), order


@write.register
def _softmax(op: ops.Softmax, node: Tensor, out: Writer) -> Written:
    order = out.order_of(*node.inputs)
    x = _times(out, out.get(node.inputs[0], order), op.beta)
    return out.emit("Softmax", x, axis=order.index(len(order) - 1)), order


@write.register
def _resize(op: ops.Resize, node: Tensor, out: Writer) -> Written:
    sides = node.inputs[0].shape[1:3]
    x = out.get(node.inputs[0], CHANNELS_FIRST)
    ratios = np.divide(op.size, sides)
    own_ratios = op.scales is None or np.array_equal(op.scales, ratios)
    whole = own_ratios and not (ratios % 1).any()
    attributes = {"coordinate_transformation_mode": op.coordinates}
    scales = np.array([1, 1, *ratios])
    if op.mode == "bilinear" and whole:
        return out.emit("Resize", x, "", scales, mode="linear", **attributes), CHANNELS_FIRST
    if op.mode == "bilinear" and own_ratios:
        sizes = out.emit("Concat", out.emit("Shape", x, end=2), op.size, axis=0)
        return out.emit("Resize", x, "", "", sizes, mode="linear", **attributes), CHANNELS_FIRST
    if op.mode == "nearest" and whole and op.coordinates != "align_corners":
        return out.emit("Resize", x, "", scales, nearest_mode=op.rounding, **attributes), CHANNELS_FIRST
    # ONNX has no area mode, and at other ratios its f32 arithmetic can pick another pixel: spell the taps out.
    for axis, side in enumerate(sides):
        indices, weights = resize_taps(op, axis, side)
        if op.mode == "nearest":
            x = out.emit("Gather", x, indices[:, 0], axis=2 + axis)
        else:
            taps = out.emit("Gather", x, indices, axis=2 + axis)
            weighted = out.emit("Mul", taps, weights if axis else weights[..., None])
            x = out.emit("ReduceSum", weighted, [3 + axis], keepdims=0)
    return x, CHANNELS_FIRST


@write.register
def _pad(op: ops.Pad, node: Tensor, out: Writer) -> Written:
    order = out.order_of(*node.inputs)
    pads = _pads(arrange(op.widths, order))
    return out.emit("Pad", out.get(node.inputs[0], order), pads, float(op.value), mode=op.mode), order


@write.register
def _slice(op: ops.Slice, node: Tensor, out: Writer) -> Written:
    (x,), order = node.inputs, out.order_of(*node.inputs)
    stop = op.indices.stop if op.indices.stop >= 0 else -x.shape[op.axis] - 1  # ONNX counts -1 from the end
    bounds = [op.indices.start], [stop], [order.index(op.axis)], [op.indices.step]
    return out.emit("Slice", out.get(x, order), *bounds), order


@write.register
def _concat(op: ops.Concat, node: Tensor, out: Writer) -> Written:
    order = out.order_of(*node.inputs)
    return out.emit("Concat", *(out.get_batch(x, order) for x in node.inputs), axis=order.index(op.axis)), order


@write.register
def _reshape(op: ops.Reshape, node: Tensor, out: Writer) -> Written:
    (x,) = node.inputs
    before, after = through_reshape(x.shape, out.order_of(x), node.shape)
    return out.emit("Reshape", out.get(x, before), (0, *arrange(node.shape, after)[1:])), after


@write.register
def _transpose(op: ops.Transpose, node: Tensor, out: Writer) -> Written:
    held = out.order_of(*node.inputs)
    return out.get(node.inputs[0], held), tuple(op.order.index(axis) for axis in held)


def _filter_attributes(op: ops.Filter, weights: Tensor) -> dict:
    return {"kernel_shape": weights.shape[2:], "strides": op.stride, "dilations": op.dilation, "group": op.groups}


def _pads(widths: tuple[ops.Pair, ...]) -> list[int]:
    return [before for before, _ in widths] + [after for _, after in widths]
