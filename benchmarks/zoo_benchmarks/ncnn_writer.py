"""Writes a graph as ncnn's .param and .bin, fused and with shape hints, as ncnn's own optimiser would leave it."""

import math
from collections import defaultdict
from itertools import count
from typing import Any

import numpy as np

from zoo.graph import Graph, Tensor, ops

MAGIC = 7767517
FLOAT32_TAG = bytes(4)

Layer = tuple[str, dict[int, Any]]  # its type, and its parameters by ncnn's numbers


class Unsupported(Exception):
    pass


def trunk(graph: Graph) -> Graph:
    """What ncnn runs of `graph`: every multiply, but perhaps not light layers at the end, such as box decoding."""
    if len(graph.inputs) != 1 or len(graph.inputs[0].shape) != 4:
        raise Unsupported("the model does not take one image")
    start = graph.inputs[0]
    if (reader := graph.only_reader(start)) and reader.op == ops.Transpose((0, 2, 3, 1)):
        start = reader
    kept = {start: None}
    for node in graph.nodes:
        if all(x in kept for x in node.inputs if x.batched) and _layer(node):
            kept[node] = None
        elif node.multiplies:
            raise Unsupported("the converter lacks one of its layers")
    return Graph(start, [x for x in kept if x in graph.outputs or any(y not in kept for y in graph.readers[x])])


def write(graph: Graph) -> tuple[str, bytes]:
    """The two files of a `trunk`. Its blobs are named input, output0, output1 and so on, and maps are CHW."""
    lines: list[str] = []
    weights: list[bytes] = []
    names = (f"blob{number}" for number in count())
    blobs: dict[Tensor, list[str]] = defaultdict(list)  # ncnn lets each blob have one reader

    def add(layer: Layer, sources: list[str], results: list[str], like: Tensor) -> None:
        kind, parameters = layer
        hinted = {**parameters, 30: _hint(like) * len(results)}
        words = [kind, f"layer{len(lines)}", len(sources), len(results), *sources, *results]
        lines.append(" ".join([*map(str, words), *(_parameter(*item) for item in hinted.items())]))

    def produce(layer: Layer, sources: list[str], x: Tensor, name: str | None = None) -> None:
        blobs[x] = [f"output{index}" for index, y in enumerate(graph.outputs) if y is x]
        blobs[x] += [next(names) for _ in graph.readers[x]]
        if name:
            blobs[x] = blobs[x] if blobs[x][1:] else [name]
        whole = name or (next(names) if blobs[x][1:] else blobs[x][0])
        add(layer, sources, [whole], x)
        if blobs[x][1:]:
            add(("Split", {}), [whole], blobs[x], x)

    produce(("Input", {}), [], graph.inputs[0], "input")
    for node in graph.nodes:
        if node in blobs:  # fused into the layer before
            continue
        layer = _layer(node)
        assert layer
        kind, parameters = layer
        result = node
        if node.multiplies:
            weights += [FLOAT32_TAG, *(np.asarray(x.read(), "<f4").tobytes() for x in node.inputs[1:])]
            if (reader := graph.only_reader(node)) and (activation := _fusable(reader.op)):
                parameters, result = {**parameters, **activation}, reader
        produce((kind, parameters), [blobs[x].pop() for x in node.inputs if x.batched], result)
    produced = sum(int(line.split()[3]) for line in lines)
    return "\n".join([str(MAGIC), f"{len(lines)} {produced}", *lines, ""]), b"".join(weights)


def _layer(node: Tensor) -> Layer | None:
    x, op = node.inputs[0], node.op
    if not node.multiplies and not all(source.batched for source in node.inputs):
        return None
    match op:
        case ops.Conv(stride=stride, padding=((top, bottom), (left, right)), dilation=dilation, groups=groups):
            outputs, _, height, width = node.inputs[1].shape
            window = {1: width, 11: height, 2: dilation[1], 12: dilation[0], 3: stride[1], 13: stride[0]}
            parameters = {0: outputs, **window, 4: left, 15: right, 14: top, 16: bottom, 5: 1}
            parameters[6] = node.inputs[1].type.size
            return ("ConvolutionDepthWise", {**parameters, 7: groups}) if groups > 1 else ("Convolution", parameters)
        case ops.MatMul() if _is_vector(x):
            return "InnerProduct", {0: node.shape[-1], 1: 1, 2: node.inputs[1].type.size}
        case ops.Pool(function="max" | "average", size=size, stride=stride, overhang=(0, 0)):
            (top, bottom), (left, right) = op.padding
            window = {1: size[1], 11: size[0], 2: stride[1], 12: stride[0], 3: left, 14: right, 13: top, 15: bottom}
            return "Pooling", {0: int(op.function == "average"), **window, 5: 1, 6: int(op.count_padding)}
        case ops.Reduce(function="mean", axes=(1, 2)) if len(x.shape) == 4:
            return "Pooling", {0: 1, 4: 1}
        case ops.Unary(function="clip", a=0, b=math.inf):
            return "ReLU", {}
        case ops.Unary(function="clip"):
            return "Clip", {0: float(op.a), 1: float(op.b)}
        case ops.Unary(function="leaky_relu"):
            return "ReLU", {0: float(op.a)}
        case ops.Unary(function="linear"):
            return "Power", {0: 1.0, 1: float(op.a), 2: float(op.b)}
        case ops.Unary(function="hard_swish"):
            return "HardSwish", {0: 1 / 6, 1: 0.5}
        case ops.Unary(function="sigmoid") | ops.Unary(function="swish", a=1):
            return op.function.title(), {}
        case ops.Binary(function="add" | "mul") if all(y.shape == node.shape or _is_vector(y) for y in node.inputs):
            return "BinaryOp", {0: 0 if op.function == "add" else 2}
        case ops.Resize(mode="nearest") if op.size[0] % x.shape[1] == op.size[1] % x.shape[2] == 0:
            return "Interp", {0: 1, 3: op.size[0], 4: op.size[1]}
        case ops.Concat(axis=3) if len(x.shape) == 4:
            return "Concat", {0: 0}
        case ops.Reshape() if _is_vector(x) and _is_vector(node):
            return "Flatten", {}
        case ops.Softmax(beta=1) if len(x.shape) == 2:
            return "Softmax", {0: 0, 1: 1}
    return None


def _fusable(op: ops.Op) -> dict[int, Any] | None:
    match op:
        case ops.Unary(function="clip", a=0, b=math.inf):
            return {9: 1}
        case ops.Unary(function="leaky_relu"):
            return {9: 2, 10: [float(op.a)]}
        case ops.Unary(function="clip"):
            return {9: 3, 10: [float(op.a), float(op.b)]}
        case ops.Unary(function="sigmoid"):
            return {9: 4}
        case ops.Unary(function="hard_swish"):
            return {9: 6, 10: [1 / 6, 0.5]}
    return None


def _is_vector(x: Tensor) -> bool:
    return x.type.size == x.shape[-1]


def _hint(x: Tensor) -> list[int]:
    """Axes, width, height and channels. ncnn chooses its Winograd tiles by these."""
    return [1, x.shape[-1], 1, 1] if _is_vector(x) else [3, x.shape[2], x.shape[1], x.shape[3]]


def _parameter(number: int, value: Any) -> str:
    def text(item: float) -> str:
        return f"{item:e}" if isinstance(item, float) else str(item)

    if isinstance(value, list):
        return f"{-23300 - number}={len(value)},{','.join(map(text, value))}"
    return f"{number}={text(value)}"
