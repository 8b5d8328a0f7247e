"""Collects the nodes of an ONNX graph, and knows in which axis order each of our tensors has been written."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import onnx
from onnx import helper, numpy_helper

from zoo.formats.onnx.axes import Order, arrange, between, same_memory
from zoo.graph import Tensor, decode

Operand = str | float | Sequence[int] | np.ndarray  # a value's name, or a constant: floats are f32, integers int64


class Writer:
    def __init__(self, graph: onnx.GraphProto) -> None:
        self.graph = graph
        self.scope = "input"  # new values are named after the layer that is being written
        self.written: dict[Tensor, dict[Order, str]] = {}  # the order that it was computed in comes first
        self._uses: dict[str, int] = {}

    def unique(self, name: str) -> str:
        while name in self._uses:
            self._uses[name] += 1
            name = f"{name}_{self._uses[name]}"
        self._uses[name] = 0
        return name

    def emit(self, operator: str, *operands: Operand, result: str | None = None, **attributes: Any) -> str:
        inputs = [x if isinstance(x, str) else self.constant(x) for x in operands]
        result = result or self.unique(f"{self.scope}/{operator}")
        self.graph.node.append(helper.make_node(operator, inputs, [result], result, **attributes))
        return result

    def constant(self, values: Operand) -> str:
        array = np.asarray(values)
        array = array.astype(np.float32 if array.dtype.kind == "f" else np.int64, copy=False)
        name = self.unique(f"{self.scope}/constant")
        self.graph.initializer.append(numpy_helper.from_array(array, name))
        return name

    def order_of(self, *tensors: Tensor) -> Order:
        """The order of the largest that is computed, which would cost the most to change."""
        largest = max((x for x in tensors if x.batched), key=lambda x: x.type.size)
        return next(iter(self.written[largest]))

    def get(self, x: Tensor, order: Order) -> str:
        """`x` in `order`. A constant gains axes in front as broadcasting would give them."""
        if not x.batched:
            return self.constant(np.array(decode(x.read(), x.type), ndmin=len(order)).transpose(order))
        forms, held = self.written[x], self.order_of(x)
        if order not in forms and same_memory(x.shape, held, order):
            forms[order] = self.emit("Reshape", forms[held], (0, *arrange(x.shape, order)[1:]))
        if order not in forms:
            forms[order] = self.emit("Transpose", forms[held], perm=between(held, order))
        return forms[order]

    def get_batch(self, x: Tensor, order: Order) -> str:
        """As `get`, with a constant repeated for each item of the batch."""
        if x.batched:
            return self.get(x, order)
        first = next(iter(self.written))
        batch = self.emit("Shape", self.get(first, self.order_of(first)), end=1)
        return self.emit("Expand", self.get(x, order), self.emit("Concat", batch, np.ones(len(order) - 1, int), axis=0))
