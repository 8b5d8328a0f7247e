"""The host's side of direct.cl."""

from collections.abc import Iterator
from dataclasses import replace

from zoo.graph import ops
from zoo_opencl.device import Device
from zoo_opencl.filters import EXACT_TERMS, Filter, padded
from zoo_opencl.launch import Launch, Stage, Values, ceil_div, flat
from zoo_opencl.task import Task

BLOCKS = ((1, 1), (1, 2), (1, 4), (2, 2), (1, 7), (2, 4), (4, 2), (4, 4), (2, 7))  # output rows and columns of an item


def is_depthwise(layer: Filter) -> bool:
    return layer.inputs == layer.outputs == 1


def suits_direct(layer: Filter) -> bool:
    """Its loops over the window are unrolled, and one pass over them must be an exact sum."""
    if not isinstance(layer.op, ops.Conv):
        return False
    return layer.taps * min(layer.inputs, 4) <= EXACT_TERMS and max(layer.op.window((0, 0, *layer.kernel))) <= 32


def direct(task: Task, layer: Filter) -> list[Stage]:
    device, depthwise = task.device, is_depthwise(layer)
    # To the kernel, a depthwise layer is one group.
    groups = 1 if depthwise else layer.op.groups
    inputs, outputs, lanes = layer.x.shape[3] // groups, layer.y.shape[3] // groups, min(layer.inputs, 4)
    weights = padded(layer.weights().reshape(groups, outputs, layer.inputs, layer.taps), {1: 4, 2: lanes})
    weights = weights.reshape(-1, ceil_div(layer.inputs, 4), lanes, layer.taps).transpose(1, 3, 2, 0)
    constants = {"w": device.upload(weights), "channels": device.upload(layer.channels(groups))}
    places = {"x": task.x.place, **constants, **task.results}
    many_runs = layer.is_integer and layer.taps * layer.inputs > EXACT_TERMS
    values = (
        layer.describe()
        | task.x.describe("x", inputs % 4 == 0)
        | task.epilogue(outputs % 4 == 0)
        | Values(
            traits={"depthwise": depthwise, "in_lanes": lanes, "many_runs": many_runs},
            sizes={"groups": groups, "inputs": inputs, "outputs": outputs},
        )
    )
    _, height, width, _ = layer.y.shape
    quads = groups * ceil_div(outputs, 4)

    def candidates(batch: int) -> Iterator[Launch]:
        for rows, columns in _rank_blocks(device, layer, batch * quads):
            items = batch * ceil_div(height, rows) * ceil_div(width, columns) * quads
            for launch in flat(device, "direct", places, values | Values({"rows": rows, "columns": columns}), items):
                yield replace(launch, label=f"block {rows} {columns} {launch.label}")

    return [candidates]


def _rank_blocks(device: Device, layer: Filter, planes: int) -> list[tuple[int, int]]:
    if not device.is_gpu:
        return [(1, 1)]
    _, height, width, _ = layer.y.shape

    def cost(block: tuple[int, int]) -> float:
        rows, columns = block
        items = planes * ceil_div(height, rows) * ceil_div(width, columns)
        return max(items, 256 * device.units) * (rows * columns + 3) * (2 if rows * columns > 8 else 1)

    return sorted(BLOCKS, key=cost)
