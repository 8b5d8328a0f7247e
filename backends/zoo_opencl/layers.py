"""The host's side of pooling, reduction, softmax, resizing and padding."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from zoo.backend import ceil_div
from zoo.graph import Shape, ops, resize_taps
from zoo_opencl.device import Device
from zoo_opencl.filters import window
from zoo_opencl.launch import Launch, Place, Stage, Values, flat
from zoo_opencl.task import Operand, Task, single

Taps = tuple[np.ndarray, np.ndarray]  # sources and weights, each (outputs, taps)


def pool(task: Task, op: ops.Pool) -> list[Stage]:
    device, x, y = task.device, task.x.type, task.node.type
    _, height, width, channels = x.shape
    if op.size == (height, width) and op.reach == ops.NO_PADDING and op.function != "l2":
        return reduce(task, ops.Reduce("max" if op.function == "max" else "mean", (1, 2)))
    (top, bottom), (left, right) = op.padding if op.count_padding else ops.NO_PADDING
    counted = {"top": -top, "bottom": height + bottom, "left": -left, "right": width + right}
    sizes = {"channels": channels} | {f"counted_{side}": edge for side, edge in counted.items()}
    values = (
        window(x, y, op.size, op.stride, op.padding)
        | task.x.describe("x", channels % 4 == 0)
        | task.epilogue(channels % 4 == 0)
        | Values(traits={"function": op.function, **sizes})
    )
    places, items = {"x": task.x.place, **task.results}, y.size // channels * ceil_div(channels, 4)
    return [lambda batch: flat(device, "pool", places, values, batch * items)]


def reduce(task: Task, op: ops.Reduce) -> list[Stage]:
    shape, first, stop = task.x.type.shape, op.axes[0], op.axes[-1] + 1
    outer, length, inner = map(math.prod, (shape[:first], shape[first:stop], shape[stop:]))
    values = (
        task.x.describe("x", inner % 4 == 0)
        | task.epilogue(inner % 4 == 0)
        | Values(traits={"function": op.function, "length": length, "inner": inner})
    )
    places = {"x": task.x.place, **task.results}
    return [_in_teams(task.device, "reduce", places, values, outer * ceil_div(inner, 4), length // 4)]


def softmax(task: Task, op: ops.Softmax) -> list[Stage]:
    length = task.node.shape[-1]
    values = task.x.describe("x", length % 4 == 0) | task.y.describe("y", length % 4 == 0)
    values |= Values(traits={"length": length}, passed={"beta": single(op.beta)})
    places = {"x": task.x.place, "y": task.y.place}
    return [_in_teams(task.device, "softmax", places, values, task.node.type.size // length, length // 8)]


def resize(task: Task, op: ops.Resize) -> list[Stage]:
    shape = task.x.type.shape
    return [_resample(task.device, task.x, task.y, shape, [resize_taps(op, axis, shape[1 + axis]) for axis in (0, 1)])]


def pad(task: Task, op: ops.Pad) -> list[Stage]:
    """Two neighbouring axes at a time."""
    widths, shape = [*op.widths, (0, 0), (0, 0)], [*task.x.type.shape, 1, 1]
    pairs: list[int] = []
    for axis in range(1, len(op.widths)):
        if any(widths[axis]) and axis - 1 not in pairs:
            pairs.append(axis)
    stages, x, pairs = [], task.x, pairs or [1]
    for axis in pairs:
        view = (math.prod(shape[:axis]), *shape[axis : axis + 2], math.prod(shape[axis + 2 :]))
        taps = [_pad_taps(op, shape[side], widths[side]) for side in (axis, axis + 1)]
        shape[axis : axis + 2] = (len(sources) for sources, _ in taps)
        y = task.y if axis == pairs[-1] else Operand.new(replace(task.node.type, shape=tuple(shape)))
        stages.append(_resample(task.device, x, y, view, taps, op.value))
        x = y
    return stages


def _pad_taps(op: ops.Pad, size: int, widths: ops.Pair) -> Taps:
    inside = np.arange(size, dtype=np.int32)
    sources = np.pad(inside, widths, constant_values=-1) if op.mode == "constant" else np.pad(inside, widths, op.mode)
    return sources[:, None], np.ones((len(sources), 1), np.float32)


def _resample(device: Device, x: Operand, y: Operand, shape: Shape, taps: Sequence[Taps], fill: float = 0) -> Stage:
    outer, height, width, channels = shape
    rows, columns = (np.stack([sources, weights.view(np.int32)], axis=2) for sources, weights in taps)
    places = {"x": x.place, "rows": device.upload(rows), "columns": device.upload(columns), "y": y.place}
    sizes = {"height": height, "width": width, "channels": channels, "out_height": len(rows), "out_width": len(columns)}
    values = x.describe("x", channels % 4 == 0) | y.describe("y", channels % 4 == 0)
    values |= Values(
        traits=sizes | {"row_taps": rows.shape[1], "column_taps": columns.shape[1]}, passed={"fill": single(fill)}
    )
    items = outer * len(rows) * len(columns) * ceil_div(channels, 4)
    return lambda batch: flat(device, "resample", places, values, batch * items)


def _in_teams(
    device: Device, kernel: str, places: Mapping[str, Place], values: Values, results: int, helpers: int
) -> Stage:
    """Up to `helpers` items share each result. Their number decides the order of its sum, so it is not tuned."""

    def candidates(batch: int) -> Iterator[Launch]:
        for group in (size for size in (64, 8, 1) if size <= device.max_group):
            team = min(1 << max(helpers.bit_length() - 1, 0), group)
            shared = values | Values({"group": group}, {"team": team}, {"results": batch * results})
            yield Launch(kernel, places, shared, batch * results * team, group)

    return candidates
