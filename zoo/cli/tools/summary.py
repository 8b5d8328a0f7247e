"""What a model is made of, worked out with no weights read."""

import math
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from zoo.backend.interface import Settings, Step
from zoo.catalogue import plugins
from zoo.catalogue.network import ModelSpec, Network
from zoo.compiler.claiming import claim
from zoo.compiler.simplify import simplify
from zoo.graph import Graph, Shape, Tensor, ops
from zoo.vision.recipe import Recipe
from zoo.weights.binding import bind
from zoo.weights.seeded import random_weights
from zoo.weights.stored import count_values

_RELUS: dict[ops.Op, str] = {ops.Unary("clip", 0, math.inf): "relu", ops.Unary("clip", 0, 6): "relu6"}


@dataclass(frozen=True)
class Layer:
    name: str
    operator: str
    shape: Shape
    parameters: int  # with batch norm folded in
    multiplies: int


@dataclass(frozen=True)
class Overview:
    model: str
    about: str
    inputs: list[tuple[str, Shape]]
    outputs: list[tuple[str, Shape]]
    parameters: int  # as stored, so batch norm's statistics count
    multiplies: int
    recipe: dict[str, Any] | None
    source: str | None
    licence: str | None
    layers: list[Layer]


def simplified(network: Network) -> Graph:
    """The graph that would run. Its weights are stand-ins, which nothing here reads."""
    return simplify(bind(network.graph, random_weights), plugins.reference())


def summarize(name: str, spec: ModelSpec | None, network: Network, graph: Graph) -> Overview:
    layers = [
        Layer(x.name, describe(x), x.shape, sum(y.type.size for y in x.inputs if not y.batched), x.multiplies)
        for x in graph.nodes
    ]
    signature, published = network.signature("nhwc"), spec and spec.published
    return Overview(
        model=spec.name if spec else name,
        about=spec.summary if spec else "",
        inputs=[(port.name, port.shape) for port in signature.inputs],
        outputs=[(port.name, port.shape) for port in signature.outputs],
        parameters=count_values(network.graph) or sum(layer.parameters for layer in layers),
        multiplies=sum(layer.multiplies for layer in layers),
        recipe=_settings(network.recipe) if network.recipe else None,
        source=published.url if published else None,
        licence=published.licence if published else None,
        layers=layers,
    )


def _settings(recipe: Recipe) -> dict[str, Any]:
    return {key: value for key, value in vars(recipe).items() if key != "labels"}


def backends_of(graph: Graph, targets: Sequence[str], options: Mapping[str, Any]) -> dict[Tensor, str]:
    """The backend that would claim each node. Nothing is compiled."""
    backends = plugins.backends(Settings(options=options))
    claims = claim(graph, [backends.name_of(target) for target in targets], backends)
    backends.require_known_options()
    return {node: found.backend for node, found in claims.items()}


def describe(node: Tensor) -> str:
    """The operator, with its window if it has one: "conv 3x3 /2, 32 groups"."""
    op = node.op
    if not isinstance(op, ops.Filter | ops.Pool):
        return operators_of([node])
    if isinstance(op, ops.Pool):
        name, (height, width), groups = f"{op.function} pool", op.size, ""
    else:
        name, (height, width) = "depthwise" if node.is_depthwise else op.kind, node.inputs[1].shape[2:]
        groups = f", {op.groups} groups" if op.groups > 1 and not node.is_depthwise else ""
    stride = "" if op.stride == (1, 1) else f" /{'x'.join(map(str, dict.fromkeys(op.stride)))}"
    return f"{name} {height}x{width}{stride}{groups}"


def operators_of(nodes: Sequence[Tensor]) -> str:
    names = [_RELUS.get(node.op) or getattr(node.op, "function", node.op.kind) for node in nodes]
    return "+".join(names if len(names) <= 4 else [*names[:2], f"{len(names) - 2} more"])


def method_of(step: Step) -> str:
    return f"{step.method} {step.detail}".strip()
