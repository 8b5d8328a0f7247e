"""Runs a depthwise layer inside the 1x1 convolution after it, at batch sizes where launches cost more than work."""

from collections.abc import Iterable, Sequence
from dataclasses import replace
from itertools import pairwise

from zoo.graph import Graph, Tensor
from zoo_opencl.conv_layer import ConvLayer, window
from zoo_opencl.fused_layer import FusedLayer, activation, number
from zoo_opencl.gemm import Gemm
from zoo_opencl.launch import Launch, Launcher, Values

SMALL_MAP = 4096  # values for each compute unit
MOST_TAPS = 5 * 5  # of a depthwise layer that is joined


def join_separable(
    region: Graph, fused_layers: Sequence[FusedLayer], launchers: list[Sequence[Launcher]]
) -> dict[Tensor, int]:
    """Replaces the `launchers` of each pair that can be joined. Gives each depthwise layer's largest joined batch."""
    joined = {}
    for index, (first, second) in enumerate(pairwise(fused_layers)):
        match launchers[index], launchers[index + 1]:
            case [depthwise], [Gemm() as pointwise] if _can_join(region, first, second):
                joined[first.node] = largest = SMALL_MAP * first.device.units // first.node.type.size
                launchers[index : index + 2] = ([launcher] for launcher in _join(first, depthwise, pointwise, largest))
    return joined


def _can_join(region: Graph, first: FusedLayer, second: FusedLayer) -> bool:
    if not (first.device.is_gpu and first.node.is_depthwise and region.only_reader(first.group.output) is second.node):
        return False
    depthwise, pointwise = ConvLayer.of(first.node), ConvLayer.of(second.node)
    if first.group.add or first.node.method_hint or first.x.stored != first.node.dtype:
        return False
    has_small_window = depthwise.is_depthwise and depthwise.taps <= MOST_TAPS and depthwise.op.dilation == (1, 1)
    reads_whole_quads = pointwise.is_pointwise and pointwise.op.groups == 1 and pointwise.inputs % 4 == 0
    return has_small_window and reads_whole_quads


def _join(first: FusedLayer, depthwise: Launcher, pointwise: Gemm, largest_batch: int) -> tuple[Launcher, Launcher]:
    layer, alone = ConvLayer.of(first.node), next(iter(depthwise(1)))
    places = {**pointwise.places, "x": first.x.place, "taps": alone.places["w"]}
    curves = alone.values.fixed["curves"] or pointwise.values.fixed["curves"]
    amplifies = alone.values.traits["amplifies"] or pointwise.values.traits["amplifies"]
    values = (
        window(layer.x, layer.y, layer.kernel, layer.op.stride, layer.op.padding)
        | first.x.describe("x", True)
        | activation("first", first.group.before)
        | number("first", layer.y)
        | number("middle", first.y.type)
        | Values({"curves": curves}, {"pointwise": False, "amplifies": amplifies})
    )

    def before(batch: int) -> Iterable[Launch]:
        return depthwise(batch) if batch > largest_batch else ()

    def after(batch: int) -> Iterable[Launch]:
        if batch > largest_batch:
            return pointwise(batch)
        return (replace(x, places=places, values=x.values | values) for x in pointwise(batch, after_depthwise=True))

    return before, after
