"""The host's side of direct.cl."""

from collections.abc import Iterator
from itertools import chain, product

from zoo.backend import ceil_div
from zoo.graph import ops
from zoo_opencl.conv_layer import EXACT_TERMS, LONG_SUM, ConvLayer, padded
from zoo_opencl.device import Device
from zoo_opencl.fused_layer import FusedLayer
from zoo_opencl.launch import Launch, Launcher, Values, flat

# The output rows and columns of a work item. Only a depthwise layer has few enough weights to hold for several rows.
STRIPS = tuple((1, columns) for columns in (1, 2, 3, 4, 5, 7, 8))
BLOCKS = (*STRIPS, (2, 2), (2, 4), (4, 2), (7, 1), (7, 2))
BUSY_ITEMS = 128  # for each compute unit. Fewer take as long as this many.
MOST_HELD_INPUTS = 45  # quads that a depthwise block may read before it runs out of registers


def suits_direct(layer: ConvLayer) -> bool:
    """One pass over the window is unrolled, and must be an exact sum."""
    return isinstance(layer.op, ops.Conv) and layer.taps * min(layer.inputs, 4) <= EXACT_TERMS


def direct(fused: FusedLayer, layer: ConvLayer) -> list[Launcher]:
    device, depthwise = fused.device, layer.is_depthwise
    groups = 1 if depthwise else layer.op.groups  # to the kernel, a depthwise layer is one group
    inputs, outputs, lanes = layer.x.shape[3] // groups, layer.y.shape[3] // groups, min(layer.inputs, 4)
    weights = padded(layer.weights().reshape(groups, outputs, layer.inputs, layer.taps), {1: 4, 2: lanes})
    weights = weights.reshape(-1, ceil_div(layer.inputs, 4), lanes, layer.taps).transpose(1, 3, 2, 0)
    places = {"x": fused.x.place, "w": device.upload(weights, layer.channels(groups)), **fused.results}
    traits = {
        "groups": groups,
        "inputs": inputs,
        "outputs": outputs,
        "depthwise": depthwise,
        "in_lanes": lanes,
        "many_runs": layer.taps * layer.inputs > (EXACT_TERMS if layer.is_integer else LONG_SUM),
        "channels_at": weights.nbytes // 16,
    }
    values = layer.describe() | fused.x.describe("x", inputs % 4 == 0) | fused.epilogue(outputs % 4 == 0)
    values |= Values(traits=traits)
    quads = groups * ceil_div(outputs, 4)

    def candidates(batch: int) -> Iterator[Launch]:
        """Blocks matter most, so all of them come before the next size of work group."""
        families = []
        limits, blocks = _rank_register_limits(device, layer), _rank_blocks(device, layer, batch * quads)
        for registers, (rows, columns) in product(limits, blocks):
            items = batch * layer.pixels // (rows * columns) * quads
            label = f"{rows}x{columns}, {registers} registers, "
            block = values | Values({"rows": rows, "columns": columns})
            families.append(flat(device, "direct", places, block, items, registers, label))
        return chain.from_iterable(zip(*families, strict=True))

    return [candidates]


def _rank_register_limits(device: Device, layer: ConvLayer) -> tuple[int, ...]:
    """A small first layer gains from more items in flight, and a strided one from more loads."""
    if not device.has_ptx:
        return (0,)
    if 1 < layer.inputs < 4 and layer.taps <= 9:
        return 96, 168, 255
    return (255, 168, 96) if layer.inputs >= 4 and layer.op.stride[1] > 1 else (168, 96, 255)


def _rank_blocks(device: Device, layer: ConvLayer, planes: int) -> list[tuple[int, int]]:
    if not device.is_gpu or layer.op.dilation != (1, 1):
        return [(1, 1)]
    _, height, width, _ = layer.y.shape
    (stride_y, stride_x), (span_y, span_x) = layer.op.stride, layer.kernel
    weights = layer.taps * min(layer.inputs, 4)

    def cost(block: tuple[int, int]) -> tuple[bool, float]:
        """Loads and multiplies, with idle items counted as busy."""
        rows, columns = block
        inputs = ((rows - 1) * stride_y + span_y) * ((columns - 1) * stride_x + span_x)
        items = max(planes * height * width // (rows * columns), BUSY_ITEMS * device.units)
        spills = 4 * rows * columns > device.max_sums or (
            layer.is_depthwise and inputs > max(MOST_HELD_INPUTS, span_y * span_x)
        )
        return spills, items * (inputs + weights + rows * columns * weights / 4)

    blocks = BLOCKS if layer.is_depthwise else STRIPS
    return sorted((block for block in blocks if height % block[0] == width % block[1] == 0), key=cost)
