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

SIDE = 4  # of the square of outputs that one transform gives
POINTS = (SIDE + 2) ** 2  # of a transformed patch. Each has a matrix product of its own.


def suits_winograd(layer: ConvLayer) -> bool:
    return layer.kernel == (3, 3) and layer.op == ops.Conv(padding=layer.op.padding) and not layer.is_integer


def patches(layer: ConvLayer) -> int:
    return ceil_div(layer.y.shape[1], SIDE) * ceil_div(layer.y.shape[2], SIDE)


def winograd(fused: FusedLayer, layer: ConvLayer) -> list[Launcher]:
    device, count, inputs, outputs = fused.device, patches(layer), layer.inputs, layer.outputs
    transformed = Operand.new(TensorType((1, 1, count, POINTS * inputs)))
    products = Operand.new(TensorType((1, 1, count, POINTS * outputs)))
    inputs_align, outputs_align = inputs % 4 == 0, outputs % 4 == 0  # to whole quads
    middle = ConvLayer(
        ops.Conv(groups=POINTS),
        transformed.type,
        products.type,
        kernel=(1, 1),
        weights=lambda: _transform(layer.weights()),
        bias=lambda: np.zeros(POINTS * outputs, np.float32),
    )
    plain = replace(fused, group=Group(fused.node), y=products)

    input_places = {"x": fused.x.place, "y": transformed.place}
    input_values = layer.describe() | fused.x.describe("x", inputs_align) | transformed.describe("y", inputs_align)
    output_places = {"products": products.place, "bias": device.upload(layer.channels(1)), **fused.results}
    output_values = layer.describe() | products.describe("products", outputs_align) | fused.epilogue(outputs_align)

    def transform_input(batch: int) -> Iterator[Launch]:
        values = input_values | Values(traits={"channels": inputs})
        return flat(device, "winograd_input", input_places, values, batch * count * ceil_div(inputs, 4))

    def transform_output(batch: int) -> Iterator[Launch]:
        values = output_values | Values(traits={"channels": outputs})
        return flat(device, "winograd_output", output_places, values, batch * count * ceil_div(outputs, 4))

    multiply = Gemm(device, middle, transformed, plain.results, plain.epilogue(outputs_align), mma=False)
    return [transform_input, multiply, transform_output]


def _transform(weights: np.ndarray) -> np.ndarray:
    """Each 3x3 kernel's polynomial at each pair of points, as the weights of a 1x1 convolution with a group each."""
    rows = np.array(winograd_matrices(SIDE).weights)
    return (np.kron(rows, rows).astype(np.float32) @ weights.reshape(-1, 9).T).reshape(-1, weights.shape[1], 1, 1)
