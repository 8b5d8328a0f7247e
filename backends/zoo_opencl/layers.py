"""The host's side of pooling, reduction, softmax, norms, resizing and padding."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace

import numpy as np

from zoo.backend import ceil_div
from zoo.graph import Shape, ops, resize_taps
from zoo_opencl.conv_layer import window
from zoo_opencl.device import Device
from zoo_opencl.fused_layer import FusedLayer, Operand, to_float32
from zoo_opencl.launch import Launch, Launcher, Place, Values, flat

Taps = tuple[np.ndarray, np.ndarray]  # sources and weights, each (outputs, taps)

GLOBAL_POOLS: dict[str, ops.ReduceKind] = {"max": "max", "average": "mean"}
TEAM_GROUPS = (64, 8, 1)  # sizes of work group, of which the first that the device can run is used


def pool(fused: FusedLayer, op: ops.Pool) -> list[Launcher]:
    device, x, y = fused.device, fused.x.type, fused.node.type
    _, height, width, channels = x.shape
    if op.size == (height, width) and op.reach == ops.NO_PADDING and op.function in GLOBAL_POOLS:
        return reduce(fused, ops.Reduce(GLOBAL_POOLS[op.function], (1, 2)))
    (top, bottom), (left, right) = op.padding if op.count_padding else ops.NO_PADDING
    counted = {"top": -top, "bottom": height + bottom, "left": -left, "right": width + right}
    sizes = {"channels": channels} | {f"counted_{side}": edge for side, edge in counted.items()}
    values = (
        window(x, y, op.size, op.stride, op.padding)
        | fused.x.describe("x", channels % 4 == 0)
        | fused.epilogue(channels % 4 == 0)
        | Values(traits={"function": op.function, **sizes})
    )
    places, items = {"x": fused.x.place, **fused.results}, y.size // channels * ceil_div(channels, 4)
    return [lambda batch: flat(device, "pool", places, values, batch * items)]


def reduce(fused: FusedLayer, op: ops.Reduce) -> list[Launcher]:
    shape, first, stop = fused.x.type.shape, op.axes[0], op.axes[-1] + 1
    outer, length, inner = map(math.prod, (shape[:first], shape[first:stop], shape[stop:]))
    values = (
        fused.x.describe("x", inner % 4 == 0)
        | fused.epilogue(inner % 4 == 0)
        | Values(traits={"function": op.function, "length": length, "inner": inner})
    )
    places = {"x": fused.x.place, **fused.results}
    return [_in_teams(fused.device, "reduce", places, values, outer * ceil_div(inner, 4), length // 4)]


def softmax(fused: FusedLayer, op: ops.Softmax) -> list[Launcher]:
    length = fused.node.shape[-1]
    values = fused.x.describe("x", length % 4 == 0) | fused.y.describe("y", length % 4 == 0)
    values |= Values(traits={"length": length}, passed={"beta": to_float32(op.beta)})
    places = {"x": fused.x.place, "y": fused.y.place}
    return [_in_teams(fused.device, "softmax", places, values, fused.node.type.size // length, length // 8)]


def normalize(fused: FusedLayer, op: ops.Normalize) -> list[Launcher]:
    shape = fused.node.shape
    channels, outer, length = shape[-1], math.prod(shape[: op.axis]), math.prod(shape[op.axis : -1])
    per_channel = op.groups == channels
    width = 4 if per_channel else channels // op.groups  # four groups of one channel are done side by side
    aligned = channels % 4 == width % 4 == 0
    x, scale, shift = map(fused.operand, fused.node.inputs)
    places = {"x": x.place, "scale": scale.place, "shift": shift.place, **fused.results}
    values = x.describe("x", aligned) | scale.describe("scale", aligned) | shift.describe("shift", aligned)
    traits = {"length": length, "channels": channels, "group_width": width, "per_channel": per_channel}
    values |= fused.epilogue(aligned) | Values(traits=traits, passed={"epsilon": to_float32(op.epsilon)})
    teams, quads = outer * ceil_div(channels, width), length * ceil_div(width, 4)
    groups = (256, *TEAM_GROUPS) if fused.device.is_gpu and quads >= 1024 else TEAM_GROUPS
    return [_in_teams(fused.device, "normalization", places, values, teams, quads // 2, groups)]


def resize(fused: FusedLayer, op: ops.Resize) -> list[Launcher]:
    shape = fused.x.type.shape
    return [
        _resample(fused.device, fused.x, fused.y, shape, [resize_taps(op, axis, shape[1 + axis]) for axis in (0, 1)])
    ]


def pad(fused: FusedLayer, op: ops.Pad) -> list[Launcher]:
    """Two neighbouring axes at a time."""
    widths, shape = [*op.widths, (0, 0), (0, 0)], [*fused.x.type.shape, 1, 1]
    pairs: list[int] = []
    for axis in range(1, len(op.widths)):
        if any(widths[axis]) and axis - 1 not in pairs:
            pairs.append(axis)
    launchers, x, pairs = [], fused.x, pairs or [1]
    for axis in pairs:
        view = (math.prod(shape[:axis]), *shape[axis : axis + 2], math.prod(shape[axis + 2 :]))
        taps = [_pad_taps(op, shape[side], widths[side]) for side in (axis, axis + 1)]
        shape[axis : axis + 2] = (len(sources) for sources, _ in taps)
        y = fused.y if axis == pairs[-1] else Operand.new(replace(fused.node.type, shape=tuple(shape)))
        launchers.append(_resample(fused.device, x, y, view, taps, op.value))
        x = y
    return launchers


def _pad_taps(op: ops.Pad, size: int, widths: ops.Pair) -> Taps:
    inside = np.arange(size, dtype=np.int32)
    sources = np.pad(inside, widths, constant_values=-1) if op.mode == "constant" else np.pad(inside, widths, op.mode)
    return sources[:, None], np.ones((len(sources), 1), np.float32)


def _resample(device: Device, x: Operand, y: Operand, shape: Shape, taps: Sequence[Taps], fill: float = 0) -> Launcher:
    outer, height, width, channels = shape
    rows, columns = (np.stack([sources, weights.view(np.int32)], axis=2) for sources, weights in taps)
    places = {"x": x.place, "rows": device.upload(rows), "columns": device.upload(columns), "y": y.place}
    sizes = {"height": height, "width": width, "channels": channels, "out_height": len(rows), "out_width": len(columns)}
    values = x.describe("x", channels % 4 == 0) | y.describe("y", channels % 4 == 0)
    values |= Values(
        traits=sizes | {"row_taps": rows.shape[1], "column_taps": columns.shape[1]}, passed={"fill": to_float32(fill)}
    )
    items = outer * len(rows) * len(columns) * ceil_div(channels, 4)
    return lambda batch: flat(device, "resample", places, values, batch * items)


def _in_teams(
    device: Device,
    kernel: str,
    places: Mapping[str, Place],
    values: Values,
    results: int,
    helpers: int,
    groups: Sequence[int] = TEAM_GROUPS,
) -> Launcher:
    """Up to `helpers` items share each result. Their number decides the order of its sum, so it is not tuned."""
    power_of_two = 1 << max(helpers.bit_length() - 1, 0)

    def candidates(batch: int) -> Iterator[Launch]:
        for group in (size for size in groups if size <= device.max_group):
            team = min(power_of_two, group)
            shared = values | Values({"group": group}, {"team": team}, {"results": batch * results})
            yield Launch(kernel, places, shared, batch * results * team, group)

    return candidates
