"""Moves a bound, simplified f32 graph to 16 or 8 bits. Its inputs and outputs stay f32, and its constants stay lazy."""

from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from typing import NamedTuple

import numpy as np

from zoo.compiler.adjusting import by_output
from zoo.compiler.origins import value_keys
from zoo.errors import Error
from zoo.graph import DType, Graph, Quantization, Tensor, TensorType, constant, digest_of, encode, lazy_constant, ops
from zoo.quantization.equalizing import equalize, links
from zoo.quantization.narrowing import can_narrow, has_weights, narrow_nodes
from zoo.quantization.ranges import HOW_TO_CALIBRATE, Calibration, Range, look_up
from zoo.quantization.scales import activation_scales, symmetric_weights

NUMBER_TYPES = {"f32": DType.F32, "bf16": DType.BF16, "f16": DType.F16, "int8": DType.U8, "qasymm8": DType.U8}


class Typing(NamedTuple):
    """What `retype` needs to take the `narrow` nodes of a graph to `dtype`."""

    dtype: DType
    narrow: Collection[Tensor]
    scales: Mapping[Tensor, Quantization] = {}  # for 8 bits: of the narrow nodes, and of what they read
    weights: Mapping[Tensor, TensorType] = {}  # for 8 bits: the type of each narrow layer's weights
    corrections: Mapping[Tensor, np.ndarray] = {}  # for 8 bits: what to add to a layer's bias


def number_type(name: str) -> DType:
    """The type of the feature maps that `dtype=name` asks for."""
    if name == DType.U8:
        return DType.U8
    if str(name).lower() not in NUMBER_TYPES:
        raise Error(f"There is no number type {name!r}. Choose from: {', '.join(NUMBER_TYPES)}.")
    return NUMBER_TYPES[str(name).lower()]


def convert(graph: Graph, dtype: str, calibration: Calibration | None = None) -> Graph:
    """`graph` in the number type `dtype`. int8 needs a `calibration`. What is not f32 already is left."""
    target = number_type(dtype)
    if target == DType.F32 or not can_narrow(graph):
        return graph
    if target != DType.U8:
        return retype(graph, Typing(target, narrow_nodes(graph, target)))
    calibration = calibration or Calibration({})
    graph = equalized(graph, calibration.ranges)
    return retype(graph, int8_typing(graph, calibration))


def equalized(graph: Graph, ranges: Mapping[str, Range]) -> Graph:
    return equalize(graph, {x: found.gains for x, found in look_up(graph, ranges).items()})


def int8_typing(graph: Graph, calibration: Calibration) -> Typing:
    """For a graph that is `equalized` already."""
    ranges = look_up(graph, calibration.ranges)
    layers = list(filter(has_weights, graph.nodes))
    if not any(layer in ranges for layer in layers):
        raise Error(f"int8 needs a range for layer {layers[0].name!r}, and those at hand lack it. {HOW_TO_CALIBRATE}")
    float_layers = frozenset(calibration.float_layers)

    def may(node: Tensor) -> bool:
        return node.name not in float_layers and all(x in ranges for x in (node, *node.inputs) if x.batched)

    narrow = narrow_nodes(graph, DType.U8, may)
    layers = [layer for layer in layers if layer in narrow]
    scales = activation_scales(graph, narrow, ranges)

    keys, linked, corrections = value_keys(graph), links(graph), {}
    for layer in layers:
        shifts = calibration.corrections.get(keys.get(layer, ""), ())
        has_lost_gains = ranges[layer].gains and layer not in linked
        if len(shifts) == layer.shape[-1] and not has_lost_gains:
            corrections[layer] = np.array(shifts, np.float32)
    return Typing(DType.U8, narrow, scales, symmetric_weights(layers, scales), corrections)


def retype(graph: Graph, typing: Typing) -> Graph:
    """Gives the narrow nodes their type, and converts each value once where it crosses to or from the rest."""
    new = {x: x for x in graph.tensors}
    narrow = {node for node in graph.nodes if node in typing.narrow}

    def narrow_type(x: Tensor) -> TensorType:
        return TensorType(x.shape, typing.dtype, typing.scales.get(x))

    @cache
    def crossed(x: Tensor) -> Tensor:
        op, type = (ops.Dequantize(), x.type) if x in narrow else (ops.Quantize(), narrow_type(x))
        return Tensor(op, (new[x],), type, f"{x.name}/{op.kind}", x.hints)

    def operand(x: Tensor, node: Tensor | None) -> Tensor:
        if x.batched:
            return new[x] if (x in narrow) == (node in narrow) else crossed(x)
        if node and node in narrow and isinstance(node.op, ops.Concat):
            return encoded(x, replace(narrow_type(node), shape=x.shape))
        return x

    for node in graph.nodes:
        inputs = [operand(x, node) for x in node.inputs]
        if node in narrow and has_weights(node):
            x, weights, bias = inputs
            if node in typing.corrections:
                bias = by_output(np.add, bias, constant(typing.corrections[node]))
            type = typing.weights.get(node) or TensorType(weights.shape, typing.dtype)
            if x.type.quantization and type.quantization:
                bias = encoded(bias, TensorType(bias.shape, DType.I32, x.type.quantization.times(type.quantization)))
            inputs = [x, encoded(weights, type), bias]
        new[node] = replace(node, inputs=tuple(inputs), type=narrow_type(node) if node in narrow else node.type)
    return Graph(graph.inputs, [operand(x, None) for x in graph.outputs])


def encoded(source: Tensor, type: TensorType) -> Tensor:
    """The real constant `source`, as `type` stores it."""
    return lazy_constant(
        lambda: encode(source.read(), type), type, source.name, lambda: digest_of("encoded", source.digest)
    )
