"""How each TFLite operator becomes zoo's. Both hold maps as NHWC, and the file declares every result's shape."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

import numpy as np
import tflite

import zoo
from zoo.graph import Tensor, crop, dequantize, identity, ops, quantize, reshape, split, transpose
from zoo_tflite.layer import Layer


def conv(layer: Layer, order: tuple[int, ...]) -> Tensor:
    x, options = layer.tensor(), layer.options
    weights, bias = layer.parameters(x, 2, order)
    dilation = options.DilationHFactor(), options.DilationWFactor()
    op = ops.Conv(_stride(layer), dilation=dilation, groups=x.shape[3] // weights.shape[1])
    op = replace(op, padding=_padding(layer, x.shape, layer.output.shape, op.window(weights.shape)))
    return layer.activate(layer.apply(op, x, weights, bias))


def transpose_conv(layer: Layer) -> Tensor:
    x, stride, shape = layer.tensor(2), _stride(layer), layer.output.shape
    weights, bias = layer.parameters(x, 3, (0, 3, 1, 2))
    padding = _padding(layer, shape, x.shape, weights.shape[2:])
    _, rows, columns, _ = ops.Deconv(stride, padding).shape(x.shape, weights.shape, bias.shape)
    op = ops.Deconv(stride, padding, extra=(shape[1] - rows, shape[2] - columns))
    return layer.activate(layer.apply(op, x, weights, bias))


def fully_connected(layer: Layer) -> Tensor:
    if layer.options and layer.options.WeightsFormat():
        raise zoo.Error("its weights are shuffled")
    weights, bias = layer.parameters(layer.tensor(), 2, (0, 1))
    x = reshape(layer.tensor(), (*layer.output.shape[1:-1], weights.shape[1]), layer.output.name)
    return layer.activate(layer.apply(ops.MatMul(), x, weights, bias))


def pool(layer: Layer, function: ops.PoolKind) -> Tensor:
    x, window = layer.tensor(), (layer.options.FilterHeight(), layer.options.FilterWidth())
    padding = _padding(layer, x.shape, layer.output.shape, window)
    if window == x.shape[1:3] and padding == ops.NO_PADDING:
        return layer.activate(layer.apply(ops.Reduce("max" if function == "max" else "mean", (1, 2)), x))
    return layer.activate(layer.apply(ops.Pool(function, window, _stride(layer), padding, count_padding=False), x))


def reduce(layer: Layer, function: ops.ReduceKind) -> Tensor:
    x = layer.tensor()
    axes = tuple(sorted({axis % len(x.shape) for axis in layer.integers(1)}))
    return reshape(layer.apply(ops.Reduce(function, axes), x), layer.output.shape[1:], layer.output.name)


def unary(layer: Layer, function: ops.UnaryFunction, a: float = 0.0, b: float = 0.0) -> Tensor:
    return layer.apply(ops.Unary(function, a, b), layer.tensor())


def gelu(layer: Layer) -> Tensor:
    if layer.options and layer.options.Approximate():
        raise zoo.Error("it is the tanh approximation")
    return unary(layer, "gelu")


def binary(layer: Layer, function: ops.BinaryFunction) -> Tensor:
    x, y = layer.tensor(0), layer.tensor(1)
    if function in ("max", "min", "prelu"):
        return layer.apply(ops.Binary(function), x, y)
    if function == "mul" and not layer.output.quantization:
        for source, gate in (x, y), (y, x):
            if gate.op == ops.Unary("sigmoid") and gate.inputs == (source,):  # as one node, backends fuse it
                return layer.activate(layer.apply(ops.Unary("swish", 1.0), source))
    return layer.activate(layer.apply(ops.Binary(function), x, y))


def concatenate(layer: Layer) -> Tensor:
    parts = map(layer.tensor, range(len(layer.operator.inputs)))
    return layer.activate(layer.apply(ops.Concat(layer.options.Axis() % len(layer.output.shape)), *parts))


def reshape_to_output(layer: Layer) -> Tensor:
    return reshape(layer.tensor(), layer.output.shape[1:], layer.output.name)


def pad(layer: Layer, mode: ops.PadMode) -> Tensor:
    if mode == "reflect" and layer.options.Mode() != tflite.MirrorPadMode.REFLECT:
        raise zoo.Error("its mode is SYMMETRIC")
    widths = tuple(map(tuple, layer.slot(1).stored().tolist()))
    return layer.apply(ops.Pad(widths, mode, layer.slot(2).real().item() if layer.has(2) else 0.0), layer.tensor())


def resize(layer: Layer, mode: ops.ResizeMode) -> Tensor:
    _, rows, columns, _ = layer.output.shape
    op = ops.Resize((rows, columns), mode, "asymmetric", "floor")
    if layer.options and layer.options.AlignCorners():
        op = replace(op, coordinates="align_corners", rounding="round_prefer_ceil")
    elif layer.options and layer.options.HalfPixelCenters():
        op = replace(op, coordinates="half_pixel", rounding="round_prefer_ceil")
    return layer.apply(op, layer.tensor())


def strided_slice(layer: Layer) -> Tensor:
    options = layer.options
    if options.EllipsisMask() or options.NewAxisMask() or options.Offset():
        raise zoo.Error("it has an ellipsis, a new axis or relative ends")
    spans = []
    for axis, (start, stop, step) in enumerate(zip(*map(layer.integers, (1, 2, 3)), strict=True)):
        first = None if options.BeginMask() >> axis & 1 else start
        if options.ShrinkAxisMask() >> axis & 1:
            spans.append(slice(first, (first or 0) + 1 or None))
        else:
            spans.append(slice(first, None if options.EndMask() >> axis & 1 else stop, step))
    return _cut(layer, spans)


def plain_slice(layer: Layer) -> Tensor:
    bounds = zip(layer.integers(1), layer.integers(2), strict=True)
    return _cut(layer, [slice(start, None if size < 0 else start + size) for start, size in bounds])


def split_outputs(layer: Layer, source: int, axis_at: int) -> list[Tensor]:
    (axis,) = layer.integers(axis_at)
    sizes = [slot.shape[axis] for slot in layer.operator.outputs]
    return split(layer.tensor(source), sizes, layer.output.name, axis=axis)


def depth_to_space(layer: Layer) -> Tensor:
    _, rows, columns, _ = layer.tensor().shape
    block = layer.options.BlockSize()
    return _swap_blocks(layer, (rows, columns, block, -1))


def space_to_depth(layer: Layer) -> Tensor:
    _, rows, columns, _ = layer.output.shape
    return _swap_blocks(layer, (rows, layer.options.BlockSize(), columns, -1))


def change_type(layer: Layer) -> Tensor:
    x, steps, name = layer.tensor(), layer.output.quantization, layer.output.name
    if not steps:
        return dequantize(x, name)
    return identity(x, name, quantization=steps) if x.type.quantization else quantize(x, steps, name)


CONVERTERS: dict[str, Callable[[Layer], Tensor | list[Tensor]]] = {
    "ABS": partial(unary, function="abs"),
    "ADD": partial(binary, function="add"),
    "AVERAGE_POOL_2D": partial(pool, function="average"),
    "CONCATENATION": concatenate,
    "CONV_2D": partial(conv, order=(0, 3, 1, 2)),
    "DEPTHWISE_CONV_2D": partial(conv, order=(3, 0, 1, 2)),
    "DEPTH_TO_SPACE": depth_to_space,
    "DEQUANTIZE": change_type,
    "DIV": partial(binary, function="div"),
    "ELU": partial(unary, function="elu", a=1.0),
    "EXP": partial(unary, function="exp"),
    "EXPAND_DIMS": reshape_to_output,
    "FULLY_CONNECTED": fully_connected,
    "GELU": gelu,
    "HARD_SWISH": partial(unary, function="hard_swish"),
    "LEAKY_RELU": lambda layer: unary(layer, "leaky_relu", layer.options.Alpha()),
    "LOGISTIC": partial(unary, function="sigmoid"),
    "MAXIMUM": partial(binary, function="max"),
    "MAX_POOL_2D": partial(pool, function="max"),
    "MEAN": partial(reduce, function="mean"),
    "MINIMUM": partial(binary, function="min"),
    "MIRROR_PAD": partial(pad, mode="reflect"),
    "MUL": partial(binary, function="mul"),
    "PAD": partial(pad, mode="constant"),
    "PADV2": partial(pad, mode="constant"),
    "PRELU": partial(binary, function="prelu"),
    "QUANTIZE": change_type,
    "REDUCE_MAX": partial(reduce, function="max"),
    "RELU": partial(unary, function="clip", b=math.inf),
    "RELU6": partial(unary, function="clip", b=6.0),
    "RELU_N1_TO_1": partial(unary, function="clip", a=-1.0, b=1.0),
    "RESHAPE": reshape_to_output,
    "RESIZE_BILINEAR": partial(resize, mode="bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(resize, mode="nearest"),
    "SLICE": plain_slice,
    "SOFTMAX": lambda layer: layer.apply(ops.Softmax(layer.options.Beta()), layer.tensor()),
    "SPACE_TO_DEPTH": space_to_depth,
    "SPLIT": partial(split_outputs, source=1, axis_at=0),
    "SPLIT_V": partial(split_outputs, source=0, axis_at=2),
    "SQUEEZE": reshape_to_output,
    "STRIDED_SLICE": strided_slice,
    "SUB": partial(binary, function="sub"),
    "SUM": partial(reduce, function="sum"),
    "TANH": partial(unary, function="tanh"),
    "TRANSPOSE": lambda layer: transpose(layer.tensor(), layer.integers(1), layer.output.name),
    "TRANSPOSE_CONV": transpose_conv,
}


def _stride(layer: Layer) -> ops.Pair:
    return layer.options.StrideH(), layer.options.StrideW()


def _padding(layer: Layer, covered: Sequence[int], counts: Sequence[int], window: Sequence[int]) -> ops.Padding:
    """What `counts` windows need around a map of the shape `covered`. An odd pixel goes after."""
    totals = np.maximum((np.array(counts[1:3]) - 1) * _stride(layer) + window - covered[1:3], 0)
    rows, columns = totals.tolist()
    return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)


def _cut(layer: Layer, spans: Sequence[slice]) -> Tensor:
    x = layer.tensor()
    for axis, span in enumerate(spans[1:], 1):  # the batch is 1 before and after
        x = crop(x, span, layer.output.name, axis=axis)
    return reshape(x, layer.output.shape[1:], layer.output.name)


def _swap_blocks(layer: Layer, blocks: Sequence[int]) -> Tensor:
    name = layer.output.name
    return reshape(
        transpose(reshape(layer.tensor(), blocks, name), (0, 1, 3, 2, 4), name), layer.output.shape[1:], name
    )
