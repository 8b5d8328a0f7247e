"""The host's side of direct.cl."""

from collections.abc import Iterator
from dataclasses import replace

from zoo.graph import ops
from zoo_opencl.device import Device
from zoo_opencl.filters import EXACT_TERMS, Filter, padded
from zoo_opencl.launch import Launch, Stage, Values, ceil_div, flat
from zoo_opencl.task import Task

# The output rows and columns of a work item. Only a depthwise layer has few enough weights to hold for several rows.
STRIPS = tuple((1, columns) for columns in (1, 2, 3, 4, 5, 7, 8))
BLOCKS = (*STRIPS, (2, 2), (2, 4), (4, 2), (7, 1), (7, 2))
REGISTERS = 168


def suits_direct(layer: Filter) -> bool:
    """Its loops over the window are unrolled, and one pass over them must be an exact sum."""
    if not isinstance(layer.op, ops.Conv):
        return False
    return layer.taps * min(layer.inputs, 4) <= EXACT_TERMS and max(layer.op.window((0, 0, *layer.kernel))) <= 32


def direct(task: Task, layer: Filter) -> list[Stage]:
    device, depthwise = task.device, layer.is_depthwise
    groups = 1 if depthwise else layer.op.groups  # to the kernel, a depthwise layer is one group
    inputs, outputs, lanes = layer.x.shape[3] // groups, layer.y.shape[3] // groups, min(layer.inputs, 4)
    weights = padded(layer.weights().reshape(groups, outputs, layer.inputs, layer.taps), {1: 4, 2: lanes})
    weights = weights.reshape(-1, ceil_div(layer.inputs, 4), lanes, layer.taps).transpose(1, 3, 2, 0)
    places = {"x": task.x.place, "w": device.upload(weights, layer.channels(groups)), **task.results}
    many_runs = layer.is_integer and layer.taps * layer.inputs > EXACT_TERMS
    values = (
        layer.describe()
        | task.x.describe("x", inputs % 4 == 0)
        | task.epilogue(outputs % 4 == 0)
        | Values(
            traits={"depthwise": depthwise, "in_lanes": lanes, "many_runs": many_runs}
            | {"groups": groups, "inputs": inputs, "outputs": outputs, "channels_at": weights.nbytes // 16},
        )
    )
    _, height, width, _ = layer.y.shape
    quads = groups * ceil_div(outputs, 4)

    def candidates(batch: int) -> Iterator[Launch]:
        for rows, columns in _rank_blocks(device, layer, batch * quads):
            items = batch * ceil_div(height, rows) * ceil_div(width, columns) * quads
            for launch in flat(
                device, "direct", places, values | Values({"rows": rows, "columns": columns}), items, REGISTERS
            ):
                yield replace(launch, label=f"block {rows} {columns} {launch.label}")

    return [candidates]


def _rank_blocks(device: Device, layer: Filter, planes: int) -> list[tuple[int, int]]:
    if not device.is_gpu:
        return [(1, 1)]
    _, height, width, _ = layer.y.shape

    (stride_y, stride_x), (span_y, span_x) = layer.op.stride, layer.op.window((0, 0, *layer.kernel))
    weights = layer.taps * min(layer.inputs, 4)

    def cost(block: tuple[int, int]) -> tuple[bool, float]:
        """Loads and multiplies, with idle items counted as busy."""
        rows, columns = block
        inputs = ((rows - 1) * stride_y + span_y) * ((columns - 1) * stride_x + span_x)
        items = max(planes * height * width // (rows * columns), 128 * device.units)
        spills = 4 * rows * columns > device.max_sums or (layer.is_depthwise and inputs > max(45, span_y * span_x))
        return spills, items * (inputs + weights + rows * columns * weights / 4)

    blocks = BLOCKS if layer.is_depthwise else STRIPS
    return sorted((block for block in blocks if height % block[0] == width % block[1] == 0), key=cost)
