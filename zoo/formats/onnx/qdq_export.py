"""Writes 8-bit tensors in ONNX's QDQ form: float operators, with QuantizeLinear and DequantizeLinear around them."""

import math
from dataclasses import replace

import numpy as np
from onnx import numpy_helper

from zoo.formats.onnx.writer import Writer
from zoo.graph import Graph, Quantization, Tensor, apply, digest_of, lazy_constant, ops


def rounded(out: Writer, x: str, steps: Quantization) -> str:
    scale, zero_point = (
        out.constant(np.array(steps.scale, np.float32)),
        _integers(out, np.array(steps.offset, np.uint8)),
    )
    return out.emit("DequantizeLinear", out.emit("QuantizeLinear", x, scale, zero_point), scale, zero_point)


def parameter(out: Writer, x: Tensor, stored: np.ndarray | None = None, axis: int = 0) -> str:
    """Weights or a bias, of any number type. `stored` are its values rearranged, with its outputs along `axis`."""
    stored = x.read() if stored is None else stored
    if not (steps := x.type.quantization):
        return out.constant(stored)
    scales = np.asarray(steps.scale, np.float32)
    operands = [_integers(out, stored), out.constant(scales)]
    if stored.itemsize == 1:  # ONNX Runtime fuses only weights that name their zero point
        operands.append(_integers(out, np.full(scales.shape, steps.offset, stored.dtype)))
    return out.emit("DequantizeLinear", *operands, axis=axis)


def with_fused_biases(graph: Graph) -> Graph:
    """ONNX's MatMul has no bias, and an Add after it would round twice. A pointwise convolution gives the same bits."""

    def rewrite(node: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if not isinstance(node.op, ops.MatMul) or not node.type.quantization or len(node.shape) == 2:
            return None
        x, weights, bias = inputs
        type = replace(weights.type, shape=(*weights.shape, 1, 1))
        filters = lazy_constant(
            lambda: weights.read().reshape(type.shape), type, weights.name, lambda: digest_of(weights.digest)
        )
        if len(x.shape) != 4:
            x = apply(ops.Reshape((math.prod(x.shape[1:-1]), 1, x.shape[-1])), x, name=node.name)
        y = apply(ops.Conv(), x, filters, bias, name=node.name, quantization=node.type.quantization)
        return y if y.shape == node.shape else apply(ops.Reshape(node.shape[1:]), y, name=node.name)

    return graph.rewrite(rewrite)


def _integers(out: Writer, values: np.ndarray) -> str:
    name = out.unique(f"{out.scope}/integers")
    out.graph.initializer.append(numpy_helper.from_array(values, name))
    return name
