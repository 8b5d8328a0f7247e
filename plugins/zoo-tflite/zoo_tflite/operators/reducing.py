"""Operators that sum or compare along axes."""

import math
from collections.abc import Callable
from functools import partial

from zoo.graph import apply, clip, ops, sqrt, square
from zoo_tflite.layer import Layer, axis_of
from zoo_tflite.values import Value

_LEAST_NORM = 1e-6  # LiteRT's


def reduce(layer: Layer, function: ops.ReduceKind) -> Value:
    shape = layer.value().shape
    axes = {axis_of(axis, shape) for axis in layer.integers(1)}
    runs: list[list[int]] = []  # of neighbouring axes, which is what one node takes
    for axis in sorted(axes):
        if axis - 1 in axes:
            runs[-1].append(axis)
        else:
            runs.append([axis])
    x = layer.value() if len(runs) == 1 else layer.floats()
    for run in runs:
        tensor, shift = x.along(*run)
        x = x.becomes(layer.apply(ops.Reduce(function, tuple(axis + shift for axis in run)), tensor), shift)
    return x if layer.options["KeepDims"] else x.reshaped([size for axis, size in enumerate(shape) if axis not in axes])


def softmax(layer: Layer) -> Value:
    x = layer.value() if layer.output.quantization else layer.floats()
    tensor, shift = x.along(len(x.shape) - 1)
    return x.becomes(layer.apply(ops.Softmax(layer.options["Beta"]), tensor), shift)


def l2_normalize(layer: Layer) -> Value:
    x = layer.floats()
    tensor, shift = x.along(len(x.shape) - 1)
    norm = sqrt(apply(ops.Reduce("sum", (len(tensor.shape) - 1,)), square(tensor)))
    return x.becomes(layer.activate(layer.apply(ops.Binary("div"), tensor, clip(norm, _LEAST_NORM, math.inf))), shift)


CONVERTERS: dict[str, Callable[[Layer], Value]] = {
    "L2_NORMALIZATION": l2_normalize,
    "MEAN": partial(reduce, function="mean"),
    "REDUCE_MAX": partial(reduce, function="max"),
    "REDUCE_MIN": partial(reduce, function="min"),
    "SOFTMAX": softmax,
    "SUM": partial(reduce, function="sum"),
}
