"""Operators that move values without changing them. Their rules for shapes and indices are the host's."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from itertools import accumulate, pairwise

import numpy as np

from zoo.graph import Shape, quantize
from zoo_tflite.host import indexing
from zoo_tflite.layer import Layer, NeedsHost, axis_of
from zoo_tflite.values import Value, joined


def reshape(layer: Layer, rule: Callable[..., np.ndarray]) -> Value:
    x = layer.value()
    arguments = [layer.constant(1).stored()] if layer.has(1) else []
    return x.reshaped(rule(layer.options, _blank(x.shape), *arguments).shape)


def transpose(layer: Layer) -> Value:
    x = layer.value()
    return x.transposed([axis_of(axis, x.shape) for axis in layer.integers(1)])


def concatenate(layer: Layer) -> Value:
    parts = _parts(layer)
    y = joined(parts, axis_of(layer.options["Axis"], parts[0].shape), layer.output.quantization)
    return replace(y, tensor=layer.activate(y.tensor))


def pack(layer: Layer) -> Value:
    parts = _parts(layer)
    shape = np.expand_dims(_blank(parts[0].shape), layer.options["Axis"]).shape
    return joined([x.reshaped(shape) for x in parts], axis_of(layer.options["Axis"], shape), layer.output.quantization)


def unpack(layer: Layer) -> list[Value]:
    x = layer.value()
    axis = axis_of(layer.options["Axis"], x.shape)
    return [part.reshaped(x.shape[:axis] + x.shape[axis + 1 :]) for part in _cut(layer, x, axis, [1] * x.shape[axis])]


def split_evenly(layer: Layer) -> list[Value]:
    x, count = layer.value(1), len(layer.operator.outputs)
    axis = axis_of(layer.integers(0)[0], x.shape)
    return _cut(layer, x, axis, indexing.split_sizes([x.shape[axis] // count] * count, x.shape[axis]))


def split_by_sizes(layer: Layer) -> list[Value]:
    x = layer.value()
    axis = axis_of(layer.integers(2)[0], x.shape)
    return _cut(layer, x, axis, indexing.split_sizes(layer.integers(1), x.shape[axis]))


def strided_slice(layer: Layer) -> Value:
    return _indexed(layer.value(), indexing.strided_index(layer.options, *map(layer.integers, (1, 2, 3))))


def plain_slice(layer: Layer) -> Value:
    x = layer.value()
    return _indexed(x, indexing.slice_index(x.shape, layer.integers(1), layer.integers(2)))


def gather(layer: Layer) -> Value:
    """Evenly spaced indices, as converters write for PyTorch's indexing, are a slice."""
    x, indices = layer.value(), layer.integers(1)
    axis = axis_of(layer.options["Axis"], x.shape)
    step = max(indices[1] - indices[0], 1) if len(indices) > 1 else 1
    span = slice(indices[0], indices[-1] + 1, step)
    if layer.options["BatchDims"] or list(range(x.shape[axis])[span]) != indices:
        raise NeedsHost("its indices are no slice")
    return x.cropped(axis, span).reshaped((*x.shape[:axis], *layer.constant(1).shape, *x.shape[axis + 1 :]))


def pad(layer: Layer) -> Value:
    value = layer.constant(2).values().item() if layer.has(2) else 0.0
    return layer.value().padded(layer.constant(1).stored().tolist(), "constant", value)


def mirror_pad(layer: Layer) -> Value:
    widths = layer.constant(1).stored()
    if indexing.mirror_mode(layer.options) == "reflect":
        return layer.value().padded(widths.tolist(), "reflect")
    if widths.max() > 1:
        raise NeedsHost("it mirrors more than the edge")
    return layer.value().padded(widths.tolist(), "edge")


def depth_to_space(layer: Layer) -> Value:
    x, block = layer.value(), layer.options["BlockSize"]
    images, rows, columns, channels = x.shape
    y = x.reshaped((images, rows, columns, block, channels // block)).transposed((0, 1, 3, 2, 4))
    return y.reshaped((images, rows * block, columns * block, channels // block**2))


def space_to_depth(layer: Layer) -> Value:
    x, block = layer.value(), layer.options["BlockSize"]
    images, rows, columns, channels = x.shape
    y = x.reshaped((images, rows // block, block, columns // block, block * channels)).transposed((0, 1, 3, 2, 4))
    return y.reshaped((images, rows // block, columns // block, channels * block**2))


def space_to_batch(layer: Layer) -> Value:
    x, (down, across), widths = _as_maps(layer)
    x = x.padded([(0, 0), *widths, (0, 0)])
    images, rows, columns, channels = x.shape
    y = x.reshaped((images, rows // down, down, columns // across, across, channels)).transposed((2, 4, 0, 1, 3, 5))
    return _in_own_rank(layer, y.reshaped((down * across * images, rows // down, columns // across, channels)))


def batch_to_space(layer: Layer) -> Value:
    x, (down, across), crops = _as_maps(layer)
    blocks, rows, columns, channels = x.shape
    images = blocks // (down * across)
    y = x.reshaped((down, across, images, rows, columns, channels)).transposed((2, 3, 0, 4, 1, 5))
    y = y.reshaped((images, rows * down, columns * across, channels))
    for axis, (before, after) in enumerate(crops, 1):
        y = y.cropped(axis, slice(before, y.shape[axis] - after))
    return _in_own_rank(layer, y)


def _as_maps(layer: Layer) -> tuple[Value, list[int], list[list[int]]]:
    """The input, the block and the borders. A sequence becomes a map of one column."""
    x, block, borders = layer.value(), layer.integers(1), layer.constant(2).stored().tolist()
    if len(x.shape) == 3:
        return x.reshaped((*x.shape[:2], 1, x.shape[2])), [*block, 1], [*borders, [0, 0]]
    return x, block, borders


def _in_own_rank(layer: Layer, y: Value) -> Value:
    return y.reshaped((*y.shape[:2], y.shape[3])) if len(layer.value().shape) == 3 else y


def _blank(shape: Shape) -> np.ndarray:
    """An array that takes no memory, on which NumPy works out a shape."""
    return np.broadcast_to(np.False_, shape)


def _parts(layer: Layer) -> list[Value]:
    """The inputs, with constants in the number type of the others."""
    parts, steps = list(map(layer.value, layer.input_numbers)), layer.output.quantization
    return [
        replace(x, tensor=quantize(x.tensor, steps)) if steps and not x.tensor.type.quantization else x for x in parts
    ]


def _cut(layer: Layer, x: Value, axis: int, sizes: Sequence[int]) -> list[Value]:
    spans = pairwise(accumulate(sizes, initial=0))
    return [replace(x, name=f"{layer.name}/{index}").cropped(axis, slice(*span)) for index, span in enumerate(spans)]


def _indexed(x: Value, index: indexing.Index) -> Value:
    shape = _blank(x.shape)[index].shape
    entries = [entry for entry in index if entry is not None]
    axis = 0
    for entry in entries:
        if entry is Ellipsis:
            axis += len(x.shape) - len(entries) + 1
        else:
            x = x.cropped(axis, entry if isinstance(entry, slice) else slice(entry, entry + 1 or None))
            axis += 1
    return x.reshaped(shape)


CONVERTERS: dict[str, Callable[[Layer], Value | list[Value]]] = {
    "BATCH_TO_SPACE_ND": batch_to_space,
    "CONCATENATION": concatenate,
    "DEPTH_TO_SPACE": depth_to_space,
    "EXPAND_DIMS": partial(reshape, rule=indexing.expand_dims),
    "GATHER": gather,
    "MIRROR_PAD": mirror_pad,
    "PACK": pack,
    "PAD": pad,
    "PADV2": pad,
    "RESHAPE": partial(reshape, rule=indexing.reshape),
    "SLICE": plain_slice,
    "SPACE_TO_BATCH_ND": space_to_batch,
    "SPACE_TO_DEPTH": space_to_depth,
    "SPLIT": split_evenly,
    "SPLIT_V": split_by_sizes,
    "SQUEEZE": partial(reshape, rule=indexing.squeeze),
    "STRIDED_SLICE": strided_slice,
    "TRANSPOSE": transpose,
    "UNPACK": unpack,
}
