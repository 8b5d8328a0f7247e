"""Undoes dynamic quantization, which rounds each layer's input to 8 bits by a scale measured in that very call.

Such a layer is spelt Cast(ConvInteger(x, weights)) * (x's scale * weights' scale). It runs on x and the weights' real
values instead, which is both quicker and nearer to the model that was trained.
"""

from dataclasses import replace

import numpy as np

from zoo.formats.onnx.constants import Constant, filled
from zoo.formats.onnx.files import Body, Node

_REAL_OPERATORS = {"ConvInteger": "Conv", "MatMulInteger": "MatMul"}
_SCALED_PRODUCT = "com.microsoft.MatMulIntegerToFloat"


def on_real_values(body: Body) -> Body:
    """The nodes that measured and rounded are left, with no readers."""
    if not any(node.operator == "DynamicQuantizeLinear" for node in body.nodes):
        return body
    rewriter = _Rewriter(body)
    nodes = [new for node in body.nodes for new in rewriter.replacement(node) or [node]]
    return replace(body, nodes=tuple(nodes), constants=rewriter.constants)


class _Rewriter:
    def __init__(self, body: Body) -> None:
        self.producers = {name: node for node in body.nodes for name in node.outputs}
        self.constants = dict(body.constants)

    def replacement(self, node: Node) -> list[Node] | None:
        if node.operator == _SCALED_PRODUCT and len(node.inputs) > 4:
            x, weights, scale, weight_scale, zero_point, *rest = node.inputs
            if source := self._source(x, scale, zero_point):
                inputs = (source, weights, weight_scale, *rest)
                return [replace(node, operator="com.microsoft.DynamicQuantizeMatMul", inputs=inputs)]
        if node.operator == "Mul" and len(node.inputs) == 2:
            return self._scaled_product(node, *node.inputs) or self._scaled_product(node, *reversed(node.inputs))
        return None

    def _scaled_product(self, last: Node, sums: str, scale: str) -> list[Node] | None:
        cast, scales = self._producer(sums, "Cast"), self._producer(scale, "Mul")
        product = cast and self._producer(cast.inputs[0], *_REAL_OPERATORS)
        if not product or not scales or len(product.inputs) < 3 or len(scales.inputs) != 2:
            return None
        x, weights, zero_point, weight_zero_point = (*product.inputs, "")[:4]
        real = replace(product, operator=_REAL_OPERATORS[product.operator])
        for x_scale, weight_scale in (scales.inputs, scales.inputs[::-1]):
            if not (source := self._source(x, x_scale, zero_point)):
                continue
            if other := self._source(weights, weight_scale, weight_zero_point):  # two activations, as in attention
                return [replace(real, inputs=(source, other), outputs=last.outputs)]
            if weights in self.constants and (not weight_zero_point or weight_zero_point in self.constants):
                centred, unscaled = f"{last.outputs[0]}/centred weights", f"{last.outputs[0]}/unscaled"
                self.constants[centred] = self._centred(weights, weight_zero_point, real.operator)
                real = replace(real, inputs=(source, centred), outputs=(unscaled,))
                return [real, replace(last, inputs=(unscaled, weight_scale))]
        return None

    def _centred(self, weights: str, zero_point: str, operator: str) -> Constant:
        stored, zero = self.constants[weights], self.constants.get(zero_point, filled((), 0))
        if operator == "Conv":  # it has its outputs first, and a matrix has them last
            zero = zero.reshape((-1,) + (1,) * (stored.ndim - 1))
        return stored.derive(_difference, zero, shape=stored.shape, dtype=np.float32)

    def _source(self, rounded: str, scale: str, zero_point: str) -> str | None:
        """The floats that a DynamicQuantizeLinear turned into these three."""
        node = self._producer(rounded, "DynamicQuantizeLinear")
        return node.inputs[0] if node and node.outputs == (rounded, scale, zero_point) else None

    def _producer(self, name: str, *operators: str) -> Node | None:
        node = self.producers.get(name)
        return node if node and node.operator in operators and node.inputs else None


def _difference(stored: np.ndarray, zero_point: np.ndarray) -> np.ndarray:
    return stored.astype(np.float32) - zero_point
