"""A network changed as the caller asks: cut at named tensors, or opened to any size."""

import difflib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

from zoo.catalogue.network import Network
from zoo.errors import Error
from zoo.graph import Graph, Shape, Tensor
from zoo.weights.binding import find_weights
from zoo.weights.stored import Stored


def output_names(outputs: Any) -> list[str]:
    """The argument `outputs=`, checked."""
    names = [outputs] if isinstance(outputs, str) or not isinstance(outputs, Iterable) else list(outputs)
    if not names or not all(isinstance(name, str) for name in names):
        raise Error(f"outputs= takes a list of tensors' names, not {outputs!r}. `zoo info MODEL` shows them.")
    return names


def cut(network: Network, names: Sequence[str]) -> Network:
    """The part of `network` that computes the tensors of these names."""
    return cut_at(network, lambda graph: [_named(graph, name) for name in names])


def cut_at(network: Network, ends: Callable[[Graph], Sequence[Tensor]]) -> Network:
    """With the outputs that `ends` finds in its graph, at any size. Its weights are still judged on the whole."""
    whole, resized = network.graph, network.resized
    return replace(
        network,
        graph=Graph(whole.inputs, ends(whole)),
        weights=None if network.weights is None else partial(_read_whole, network),
        resized=resized and (lambda shapes: cut_at(resized(shapes), ends)),
    )


def at_any_size(network: Network, build: Callable[..., Network]) -> Network:
    """`build(size=(height, width))` gives `network` for an NHWC input of another size."""
    shapes = {name: x.shape for name, x in network.graph.parameters.items()}

    def resized(inputs: Sequence[Shape]) -> Network:
        other = build(size=inputs[0][1:3])
        for name, x in other.graph.parameters.items():
            if shapes.get(name) != x.shape:
                raise Error(f"The weight {name!r} would need the shape {x.shape}.")
        return other

    return replace(network, open_axes=((1, 2),), resized=resized)


def _read_whole(network: Network, _part: Graph) -> Mapping[str, Stored]:
    return find_weights(network.graph, network.weights)


def _named(graph: Graph, name: str) -> Tensor:
    """A layer of several nodes gives each its name, and the last is the layer's result."""
    found = [x for x in graph.tensors if x.batched and x.name == name]
    results = [x for x in found if not any(reader.name == name for reader in graph.readers[x])]
    if len(results) > 1:
        raise Error(f"{len(results)} tensors are named {name!r}. Cut at another, or give that layer a name of its own.")
    if not results:
        similar = difflib.get_close_matches(name, {x.name for x in graph.tensors if x.batched})
        hint = f"Similar names: {', '.join(map(repr, similar))}." if similar else "`zoo info` lists them."
        raise Error(f"The model has no tensor named {name!r}. {hint}")
    return results[0]
