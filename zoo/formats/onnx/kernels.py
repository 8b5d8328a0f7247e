"""The few operators that we compute in NumPy ourselves, because the onnx package's evaluator is too slow for them."""

import itertools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np

from zoo import limits

Array = np.ndarray
Taps = list[tuple[Array, Array]]  # along one axis, the indices and weights of the pixels that samples read


def slice_ranges(shape: tuple[int, ...], starts: Any, ends: Any, axes: Any, steps: Any) -> Iterator[tuple[int, range]]:
    """Each axis that a Slice cuts, and the indices that it keeps."""
    axes = range(len(starts)) if axes is None else axes
    steps = [1] * len(starts) if steps is None else steps
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        # Unlike Python, ONNX moves a start that lies before the first element onto it when stepping back, too.
        first = max(int(start), -shape[axis])
        yield int(axis) % len(shape), range(shape[axis])[first : int(end) : int(step)]


def _slice(x: Array, starts: Any, ends: Any, axes: Any = None, steps: Any = None) -> Array:
    for axis, indices in slice_ranges(x.shape, starts, ends, axes, steps):
        x = x.take(np.array(indices, np.intp), axis)
    return x


def _reshape(x: Array, shape: Array, *, allowzero: int = 0) -> Array:
    return x.reshape([size if size or allowzero else x.shape[axis] for axis, size in enumerate(shape.tolist())])


def _divide(x: Array, y: Array) -> Array:
    """Integers round toward zero."""
    with np.errstate(all="ignore"):
        return x / y if x.dtype.kind == "f" else (x - np.fmod(x, y)) // y


def _product(x: Array, axes: Any = None, *, keepdims: int = 1, noop_with_empty_axes: int = 0) -> Array:
    chosen = () if axes is None else tuple(axes)
    return x.prod(chosen if chosen or noop_with_empty_axes else None, x.dtype, keepdims=bool(keepdims))


def non_max_suppression(
    boxes: Array,
    scores: Array,
    most_per_class: Array | None = None,
    iou_threshold: Array | None = None,
    score_threshold: Array | None = None,
    *,
    center_point_box: int = 0,
) -> list[Array]:
    """Rows of (item, class, box)."""
    most, largest_iou = _scalar(most_per_class, 0), _scalar(iou_threshold, 0)
    first, second = boxes[..., :2], boxes[..., 2:]
    if center_point_box:
        lows, highs = first - second / 2, first + second / 2
    else:  # any two opposite corners
        lows, highs = np.minimum(first, second), np.maximum(first, second)
    areas = (highs - lows).prod(axis=-1)
    passing = scores > _scalar(score_threshold, -np.inf)
    selected = []
    for item, label in np.argwhere(passing.any(axis=2)).tolist():
        left = np.flatnonzero(passing[item, label])
        left = left[np.argsort(-scores[item, label, left], kind="stable")]
        low, high, area = lows[item], highs[item], areas[item]
        for _ in range(most):
            if not left.size:
                break
            best, left = left[0], left[1:]
            selected.append((item, label, best))
            sides = np.minimum(high[best], high[left]) - np.maximum(low[best], low[left])
            overlap = sides.clip(0).prod(axis=-1)
            suppressed = overlap / (area[best] + area[left] - overlap) > largest_iou
            left = left[~suppressed]
    return [np.array(selected, np.int64).reshape(-1, 3)]


def top_k(x: Array, k: Any, *, axis: int = -1, largest: int = 1, sorted: int = 1) -> list[Array] | None:
    """For one long row, of which only the values near the top need sorting. Equal ones keep their order."""
    count, row = np.array(k).item(), x.ravel()
    if x.shape[axis] != x.size or x.dtype.kind != "f" or not 0 < count <= x.size or np.isnan(row).any():
        return None
    keys = -row if largest else row
    candidates = np.flatnonzero(keys <= np.partition(keys, count - 1)[count - 1])
    chosen = candidates[np.argsort(keys[candidates], kind="stable")[:count]]
    shape = [1] * x.ndim
    shape[axis] = count
    return [row[chosen].reshape(shape), chosen.astype(np.int64).reshape(shape)]


def grid_sample(
    x: Array, grid: Array, *, align_corners: int = 0, mode: str = "linear", padding_mode: str = "zeros"
) -> list[Array] | None:
    """For maps, with the usual modes."""
    if x.ndim != 4 or mode not in ("linear", "bilinear", "nearest") or padding_mode not in ("zeros", "border"):
        return None
    height, width = x.shape[2:]
    taps = []
    for side, fractions in (height, grid[..., 1]), (width, grid[..., 0]):
        places = (fractions + 1) / 2 * (side - 1) if align_corners else ((fractions + 1) * side - 1) / 2
        places = places.clip(0, side - 1) if padding_mode == "border" else places
        taps.append(_around(np.rint(places), side)[:1] if mode == "nearest" else _around(places, side))
    return [_sample(x, *taps).transpose(0, 3, 1, 2)]


def _around(places: Array, side: int) -> Taps:
    """The pixels before and after each place, for linear interpolation. Those outside the map count as zeros."""
    places = places.clip(-2, side + 1)
    before = np.floor(places)
    both = [(before, before + 1 - places), (before + 1, places - before)]
    return [(at.astype(np.intp).clip(0, side - 1), share * ((at >= 0) & (at < side))) for at, share in both]


def _sample(x: Array, row_taps: Taps, column_taps: Taps) -> Array:
    """From NCHW maps, and taps of (batch, rows, columns), to NHWC."""
    pixels, items = x.transpose(0, 2, 3, 1), np.arange(len(x))[:, None, None]
    total = np.zeros((*row_taps[0][0].shape, x.shape[1]), x.dtype)
    for (rows, row_share), (columns, column_share) in itertools.product(row_taps, column_taps):
        total += pixels[items, rows, columns] * (row_share * column_share)[..., None]
    return total


def roi_align(
    x: Array,
    boxes: Array,
    items: Array,
    *,
    coordinate_transformation_mode: str = "half_pixel",
    mode: str = "avg",
    output_height: int = 1,
    output_width: int = 1,
    sampling_ratio: int = 0,
    spatial_scale: float = 1.0,
) -> list[Array] | None:
    """An average of bilinear samples is separable, so each box takes two small matrix products."""
    if mode != "avg":
        return None
    corners = boxes * np.float32(spatial_scale)
    starts, sizes = corners[:, :2], corners[:, 2:] - corners[:, :2]
    if coordinate_transformation_mode == "half_pixel":
        starts = starts - np.float32(0.5)
    else:
        sizes = np.maximum(sizes, 1)
    channels, height, width = x.shape[1:]
    pixels = np.ascontiguousarray(x.transpose(0, 2, 3, 1)) if len(boxes) else x
    pooled = np.empty((len(boxes), output_height, output_width, channels), x.dtype)
    for result, item, (left, top), (box_width, box_height) in zip(pooled, items, starts, sizes, strict=True):
        rows, row_shares = _bin_shares(top, box_height, output_height, sampling_ratio, height)
        columns, column_shares = _bin_shares(left, box_width, output_width, sampling_ratio, width)
        result[:] = column_shares @ np.tensordot(row_shares, pixels[item, rows][:, columns], 1)
    return [pooled.transpose(0, 3, 1, 2)]


def _bin_shares(start: np.float32, size: np.float32, bins: int, samples: int, side: int) -> tuple[Array, Array]:
    """Along one axis of a box: the pixels that it reads, and each one's share in each bin."""
    step = size / np.float32(bins)
    samples = samples if samples > 0 else max(int(np.ceil(step)), 0)
    limits.enforce("A box", bins * samples, limits.IMAGE_SIDE, "samples along a side")
    within_bin = (np.arange(samples, dtype=np.float32) + np.float32(0.5)) * step / np.float32(samples)
    places = start + np.arange(bins, dtype=np.float32)[:, None] * step + within_bin
    weights = ((places >= -1) & (places <= side)) / np.float32(samples)  # a sample further out counts as zero
    places = places.clip(0, side - 1)
    before, each_bin = places.astype(np.intp), np.arange(bins)[:, None]
    shares = np.zeros((bins, side + 1), np.float32)
    np.add.at(shares, (each_bin, before), weights * (before + 1 - places))
    np.add.at(shares, (each_bin, before + 1), weights * (places - before))
    read = np.flatnonzero(shares.any(axis=0))
    return read, shares[:, read]


def scatter_elements(
    x: Array, indices: Array, updates: Array, *, axis: int = 0, reduction: str = "none"
) -> list[Array] | None:
    if reduction != "none":
        return None
    places: list[Array] = list(np.indices(indices.shape, sparse=True))
    places[axis] = indices
    result = x.copy()
    result[tuple(places)] = updates
    return [result]


def deform_conv(
    x: Array,
    weights: Array,
    offsets: Array,
    bias: Array | None = None,
    mask: Array | None = None,
    *,
    dilations: Sequence[int] = (1, 1),
    group: int = 1,
    kernel_shape: Sequence[int] = (),
    offset_group: int = 1,
    pads: Sequence[int] = (0, 0, 0, 0),
    strides: Sequence[int] = (1, 1),
) -> list[Array] | None:
    """For maps. Each tap samples the whole map at its own places, and adds its product."""
    if x.ndim != 4:
        return None
    (batch, _, height, width), size = x.shape, offsets.shape[2:]
    outputs, inputs, *window = weights.shape
    maps = x.reshape(batch * offset_group, -1, height, width)  # each group of channels has its own offsets
    offsets = offsets.reshape(len(maps), *window, 2, *size)
    factors = None if mask is None else mask.reshape(len(maps), *window, *size, 1)
    tops, lefts = np.arange(size[0], dtype=np.float32)[:, None], np.arange(size[1], dtype=np.float32)
    total = np.zeros((batch, group, outputs // group, size[0] * size[1]), x.dtype)
    for row, column in np.ndindex(*window):
        rows = tops * strides[0] - pads[0] + row * dilations[0] + offsets[:, row, column, 0]
        columns = lefts * strides[1] - pads[1] + column * dilations[1] + offsets[:, row, column, 1]
        sampled = _sample(maps, _around(rows, height), _around(columns, width))
        if factors is not None:
            sampled *= factors[:, row, column]
        by_group = sampled.transpose(0, 3, 1, 2).reshape(batch, group, inputs, -1)
        total += weights[:, :, row, column].reshape(group, -1, inputs) @ by_group
    total = total.reshape(batch, outputs, *size)
    return [total if bias is None else total + bias[:, None, None]]


def lstm(
    x: Array,
    weights: Array,
    recurrent: Array,
    bias: Array | None = None,
    lengths: Array | None = None,
    hidden: Array | None = None,
    cell: Array | None = None,
    peepholes: Array | None = None,
    *,
    direction: str = "forward",
    layout: int = 0,
    **checked_already: Any,
) -> list[Array] | None:
    """With the input's products made for all steps at once, and both directions taken side by side."""
    if layout or peepholes is not None or not x.size:
        return None
    strides = {"forward": [1], "reverse": [-1], "bidirectional": [1, -1]}[direction]
    (steps, batch, _), ways, size = x.shape, len(strides), recurrent.shape[-1]
    from_input = x.reshape(steps * batch, -1) @ weights.swapaxes(1, 2)
    if bias is not None:
        from_input += bias.reshape(ways, 2, 1, 4 * size).sum(axis=1)
    from_input = from_input.reshape(ways, steps, batch, 4, size)
    gates = np.stack([own[::stride] for own, stride in zip(from_input, strides, strict=True)])
    zeros = np.zeros((ways, batch, size), x.dtype)
    states, cell = _lstm_steps(
        gates.transpose(1, 3, 0, 2, 4),
        recurrent.reshape(ways, 4, size, size).transpose(1, 0, 3, 2),
        zeros if hidden is None else hidden,
        zeros if cell is None else cell,
    )
    return [np.stack([states[::stride, way] for way, stride in enumerate(strides)], axis=1), states[-1], cell]


def _lstm_steps(from_input: Array, recurrent: Array, hidden: Array, cell: Array) -> tuple[Array, Array]:
    """Each step's hidden state, and the last cell state. The gates are: input, output, forget and candidate.

    A step is so small that its time is that of its calls into NumPy, so they are few, on arrays made beforehand.
    One tanh serves all four gates, since sigmoid(z) = (tanh(z / 2) + 1) / 2.
    """
    halves = np.array([0.5, 0.5, 0.5, 1], hidden.dtype).reshape(4, 1, 1, 1)
    from_input, recurrent = np.multiply(from_input, halves, order="C"), np.multiply(recurrent, halves, order="C")
    gates, states = np.empty_like(from_input[0]), np.empty_like(from_input[:, 0])
    sigmoids, half, cell = gates[:3], np.full_like(gates[:3], 0.5), cell.copy()
    input_gate, output_gate, forget_gate, candidate = gates
    for step, state in zip(from_input, states, strict=True):
        np.matmul(hidden, recurrent, gates)
        gates += step
        np.tanh(gates, gates)
        sigmoids *= half
        sigmoids += half
        candidate *= input_gate
        cell *= forget_gate
        cell += candidate
        hidden = np.tanh(cell, state)
        hidden *= output_gate
    return states, cell


def _scalar(given: Array | None, default: float) -> Any:
    return default if given is None or not given.size else given.item()


# For small operands, which these cannot make large.
SHAPE_ARITHMETIC: dict[str, Callable[..., Any]] = {
    "Add": lambda x, y: x + y,
    "Ceil": lambda x: np.ceil(x),
    "Concat": lambda *parts, axis: np.concatenate(parts, axis),
    "Div": _divide,
    "Equal": lambda x, y: x == y,
    "Floor": lambda x: np.floor(x),
    "Gather": lambda x, indices, axis=0: x.take(indices, axis),
    "Mul": lambda x, y: x * y,
    "ReduceProd": _product,
    "Slice": _slice,
    "Sqrt": lambda x: np.sqrt(x),
    "Sub": lambda x, y: x - y,
    "Where": np.where,
}
# On arrays of any size, these take a tenth of the time that the evaluator spends around a node.
PLAIN = {name: SHAPE_ARITHMETIC[name] for name in ("Add", "Concat", "Div", "Equal", "Gather", "Mul", "Sub", "Where")}
PLAIN["Reshape"] = _reshape
# Each gives its results, or None to leave these operands to the evaluator.
QUICKER: dict[str, Callable[..., list[Array] | None]] = {
    "DeformConv": deform_conv,
    "GridSample": grid_sample,
    "LSTM": lstm,
    "NonMaxSuppression": non_max_suppression,
    "RoiAlign": roi_align,
    "ScatterElements": scatter_elements,
    "TopK": top_k,
}
