"""Operators over the rows and columns of a map: convolutions, pools and resizes."""

import struct
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial

from tflite import Padding

import zoo
from zoo.backend import ceil_div, round_up
from zoo.graph import Tensor, apply, local_response_norm, ops
from zoo_tflite.layer import Layer
from zoo_tflite.operators.products import weighted
from zoo_tflite.values import Value, joined

_MEDIAPIPE_SAME = 1  # its options are a C struct, whose enumeration is not the schema's


def conv(layer: Layer, order: tuple[int, ...]) -> Value:
    x, weights, bias = weighted(layer, 0, 2, order)
    images, _, _, channels = x.shape
    dilation = layer.options["DilationHFactor"], layer.options["DilationWFactor"]
    op = ops.Conv(_stride(layer), dilation=dilation, groups=channels // weights.shape[1])
    window = op.window(weights.shape)
    op = replace(op, padding=_padding(layer, x.shape[1:3], window))
    if images == 1:
        return x.becomes(layer.activate(layer.apply(op, x.viewed(x.shape), weights, bias)))

    # Several images, as space-to-batch makes them, go one below the other with their padding between them.
    _, rows, columns, outputs = op.shape(x.shape, weights.shape, bias.shape)
    (top, bottom), step = op.padding[0], op.stride[0]
    pitch = round_up(top + x.shape[1] + bottom, step)
    tall = x.padded([(0, 0), (top, pitch - top - x.shape[1]), (0, 0), (0, 0)])
    op = replace(op, padding=((0, max(window[0] - step, 0)), op.padding[1]))
    y = layer.activate(layer.apply(op, tall.viewed((1, images * pitch, *x.shape[2:])), weights, bias))
    return Value(y, (images, pitch // step, columns, outputs), layer.name).cropped(1, slice(rows))


def transpose_conv(layer: Layer) -> Value:
    x, weights, bias = weighted(layer, 2, 3, (0, 3, 1, 2))
    _, *sides, _ = layer.integers(0)
    stride, padding = _stride(layer), _padding(layer, sides, weights.shape[2:])
    _, rows, columns, _ = ops.Deconv(stride, padding).shape(x.shape, weights.shape, bias.shape)
    op = ops.Deconv(stride, padding, extra=(sides[0] - rows, sides[1] - columns))
    return _each_image(x, lambda image: layer.activate(layer.apply(op, image, weights, bias)))


def mediapipe_transpose_conv(layer: Layer) -> Value:
    x, weights, bias = weighted(layer, 0, 2, (0, 3, 1, 2))
    mode, across, down = struct.unpack_from("<3i", layer.options["Custom"])
    padding = _same(x.shape[1:3], weights.shape[2:], (down, across)) if mode == _MEDIAPIPE_SAME else ops.NO_PADDING
    return _each_image(x, lambda image: layer.apply(ops.Deconv((down, across), padding), image, weights, bias))


def pool(layer: Layer, function: ops.PoolKind) -> Value:
    x, window = layer.value(), (layer.options["FilterHeight"], layer.options["FilterWidth"])
    padding = _padding(layer, x.shape[1:3], window)
    op: ops.Op = ops.Pool(function, window, _stride(layer), padding, count_padding=False)
    if window == x.shape[1:3] and padding == ops.NO_PADDING and function != "l2":
        op = ops.Reduce("max" if function == "max" else "mean", (1, 2))
    return _each_image(x, lambda image: layer.activate(apply(op, image, name=layer.name)))


def resize(layer: Layer, mode: ops.ResizeMode) -> Value:
    rows, columns = layer.integers(1)
    op = ops.Resize((rows, columns), mode, "asymmetric", "floor")
    if layer.options["AlignCorners"] and layer.options["HalfPixelCenters"]:
        raise zoo.Error("it has both aligned corners and half-pixel centres")
    if layer.options["AlignCorners"]:
        op = replace(op, coordinates="align_corners", rounding="round_prefer_ceil")
    elif layer.options["HalfPixelCenters"]:
        op = replace(op, coordinates="half_pixel", rounding="round_prefer_ceil")
    return _each_image(layer.value(), lambda image: apply(op, image, name=layer.name))


def response_norm(layer: Layer) -> Value:
    size, kappa, alpha, beta = (layer.options[key] for key in ("Radius", "Bias", "Alpha", "Beta"))
    normalize = partial(local_response_norm, name=layer.name, alpha=alpha, beta=beta, kappa=kappa, scaled=False)
    return _each_image(layer.floats(), partial(normalize, size=2 * size + 1))


def _each_image(x: Value, function: Callable[[Tensor], Tensor]) -> Value:
    images = (x.cropped(0, slice(index, index + 1)).viewed((1, *x.shape[1:])) for index in range(x.shape[0]))
    results = [x.becomes(function(image)) for image in images]
    return results[0] if len(results) == 1 else joined(results, 0)


def _stride(layer: Layer) -> ops.Pair:
    return layer.options["StrideH"], layer.options["StrideW"]


def _padding(layer: Layer, sides: Sequence[int], window: Sequence[int]) -> ops.Padding:
    if layer.options["Padding"] not in (Padding.SAME, Padding.VALID):
        raise zoo.Error(f"its padding, number {layer.options['Padding']}, is not supported")
    return _same(sides, window, _stride(layer)) if layer.options["Padding"] == Padding.SAME else ops.NO_PADDING


def _same(sides: Sequence[int], window: Sequence[int], stride: ops.Pair) -> ops.Padding:
    """What ceil(side / stride) windows need. An odd pixel goes after."""
    axes = zip(sides, window, stride, strict=True)
    rows, columns = (max((ceil_div(side, step) - 1) * step + size - side, 0) for side, size, step in axes)
    return (rows // 2, rows - rows // 2), (columns // 2, columns - columns // 2)


CONVERTERS: dict[str, Callable[[Layer], Value]] = {
    "AVERAGE_POOL_2D": partial(pool, function="average"),
    "CONV_2D": partial(conv, order=(0, 3, 1, 2)),
    "Convolution2DTransposeBias": mediapipe_transpose_conv,
    "DEPTHWISE_CONV_2D": partial(conv, order=(3, 0, 1, 2)),
    "L2_POOL_2D": partial(pool, function="l2"),
    "LOCAL_RESPONSE_NORMALIZATION": response_norm,
    "MAX_POOL_2D": partial(pool, function="max"),
    "RESIZE_BILINEAR": partial(resize, mode="bilinear"),
    "RESIZE_NEAREST_NEIGHBOR": partial(resize, mode="nearest"),
    "TRANSPOSE_CONV": transpose_conv,
}
