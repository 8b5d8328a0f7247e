"""Winograd's F(4x4, 3x3): a quarter of the multiplies, between two transforms. All between them is f32."""

from collections.abc import Iterator
from dataclasses import replace

import numpy as np

from zoo.backend import Group, ceil_div, winograd_matrices
from zoo.graph import TensorType, ops
from zoo_opencl.conv_layer import ConvLayer
from zoo_opencl.fused_layer import FusedLayer, Operand
from zoo_opencl.gemm import Gemm
from zoo_opencl.launch import Launch, Launcher, Values, flat


def suits_winograd(layer: ConvLayer) -> bool:
    return layer.kernel == (3, 3) and layer.op == ops.Conv(padding=layer.op.padding) and not layer.is_integer


def patches(layer: ConvLayer) -> int:
    return ceil_div(layer.y.shape[1], 4) * ceil_div(layer.y.shape[2], 4)


def winograd(fused: FusedLayer, layer: ConvLayer) -> list[Launcher]:
    device, count, inputs, outputs = fused.device, patches(layer), layer.inputs, layer.outputs
    spread, products = (Operand.new(TensorType((1, 1, count, 36 * channels))) for channels in (inputs, outputs))
    middle = ConvLayer(
        ops.Conv(groups=36),
        spread.type,
        products.type,
        kernel=(1, 1),
        weights=lambda: _transform(layer.weights()),
        bias=lambda: np.zeros(36 * outputs, np.float32),
    )
    plain = replace(fused, group=Group(fused.node), y=products)

    first_places = {"x": fused.x.place, "y": spread.place}
    first = layer.describe() | fused.x.describe("x", inputs % 4 == 0) | spread.describe("y", inputs % 4 == 0)
    last_places = {"products": products.place, "bias": device.upload(layer.channels(1)), **fused.results}
    last = layer.describe() | products.describe("products", outputs % 4 == 0) | fused.epilogue(outputs % 4 == 0)

    def before(batch: int) -> Iterator[Launch]:
        values = first | Values(traits={"channels": inputs})
        return flat(device, "winograd_input", first_places, values, batch * count * ceil_div(inputs, 4))

    def after(batch: int) -> Iterator[Launch]:
        values = last | Values(traits={"channels": outputs})
        return flat(device, "winograd_output", last_places, values, batch * count * ceil_div(outputs, 4))

    return [before, Gemm(device, middle, spread, plain.results, plain.epilogue(outputs % 4 == 0), mma=False), after]


def _transform(weights: np.ndarray) -> np.ndarray:
    """Each 3x3 kernel's polynomial at each pair of points, as the weights of a 1x1 convolution with 36 groups."""
    rows = np.array(winograd_matrices(4).weights)
    return (np.kron(rows, rows).astype(np.float32) @ weights.reshape(-1, 9).T).reshape(-1, weights.shape[1], 1, 1)
