"""Finds the activations that exporters spell out as x * gate(x), so that backends can fuse them as one node."""

import math
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, product

import numpy as np

from zoo.graph import Graph, Tensor, ops

Line = tuple[Tensor, float, float]  # (x, a, b) stands for a * x + b
LONGEST_SPELLING = 4  # scalar operators in a row, and the tensor itself


def recover_activations(graph: Graph) -> Graph:
    def rewrite(old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
        return _as_activation(replace(old, inputs=inputs)) if isinstance(old.op, ops.Binary) else None

    return graph.rewrite(rewrite)


def _as_activation(node: Tensor) -> Tensor | None:
    for gated, outer, shift in _lines(node):
        if shift or gated.op != ops.Binary("mul"):
            continue
        for left, right in (gated.inputs, gated.inputs[::-1]):
            for (x, factor, offset), (gate, a, b) in product(_lines(left), _lines(right)):
                if offset or not isinstance(gate.op, ops.Unary) or x.shape != node.shape:
                    continue
                for source, p, q in _lines(gate.inputs[0]):
                    if source is x and (op := _named(gate.op, outer * factor * a, outer * factor * b, p, q)):
                        return replace(node, op=op, inputs=(x,))
    return None


def _named(gate: ops.Unary, a: float, b: float, p: float, q: float) -> ops.Unary | None:
    """The activation that is x * (a * gate(p * x + q) + b), if there is one."""

    def close(found: tuple[float, ...], wanted: tuple[float, ...]) -> bool:
        return np.allclose(found, wanted, rtol=0, atol=1e-6)

    if gate.function == "sigmoid" and close((a, b, q), (1, 0, 0)):
        return ops.Unary("swish", p)
    if gate.function == "clip" and close((a * p, a * q + b, a * gate.a + b, a * gate.b + b), (1 / 6, 0.5, 0, 1)):
        return ops.Unary("hard_swish")
    if gate.function == "erf" and close((a, b, p, q), (0.5, 0.5, math.sqrt(0.5), 0)):
        return ops.Unary("gelu")
    return None


def _lines(y: Tensor) -> list[Line]:
    """Each way to write `y` as a line in an earlier tensor, the nearest first."""
    return list(islice(_walk_back(y), LONGEST_SPELLING))


def _walk_back(x: Tensor) -> Iterator[Line]:
    a, b = 1.0, 0.0
    while True:
        yield x, a, b
        if not isinstance(x.op, ops.Binary):
            return
        source, other = x.inputs if x.inputs[0].batched or x.op.function not in ("add", "mul") else x.inputs[::-1]
        if other.batched or other.type.size > 1:
            return
        value = other.read().item()
        match x.op.function:
            case "add":
                b += a * value
            case "mul":
                a *= value
            case "div" if value:
                a /= value
            case _:
                return
        x = source
