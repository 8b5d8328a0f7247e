"""Keys for a model's values that outlast rewrites, so that what is stored about a value can be found again.

A key comes from the model as given. A rewrite replaces a tensor with another of equal values, which takes over its key.
"""

from collections import Counter
from collections.abc import Callable, Mapping
from dataclasses import replace

from zoo.graph import Graph, Tensor, ops

Rewrite = Callable[[Tensor, tuple[Tensor, ...]], Tensor | None]


class Rewritten(Graph):
    """A graph that knows which value of the given model each tensor holds. Those that a rewrite made up have no key."""

    keys: Mapping[Tensor, str]

    def __init__(self, graph: Graph, keys: Mapping[Tensor, str]) -> None:
        self.__dict__.update(graph.__dict__, keys={x: keys[x] for x in graph.tensors if x in keys})


def rewrite_keeping_keys(graph: Graph, rule: Rewrite) -> Rewritten:
    """As `Graph.rewrite`, for a rule that leaves each tensor's values as they are."""
    old_keys = value_keys(graph)
    keys = {x: old_keys[x] for x in graph.inputs}

    def rewrite(old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor:
        new = rule(old, inputs) or (old if inputs == old.inputs else replace(old, inputs=inputs))
        if old in old_keys:
            keys.setdefault(new, old_keys[old])
        return new

    return Rewritten(graph.rewrite(rewrite), keys)


def value_keys(graph: Graph) -> Mapping[Tensor, str]:
    """The key of each tensor that depends on an input. Users' folders hold these, so the rule must never change.

    A layer's result has the layer's name, however many nodes an importer makes of that layer. A step inside a layer is
    "name (operator)". Where that is still not unique, "2/3" follows, so that if the count changes no key is mistaken
    for another. A reshape or transpose has its input's key.
    """
    if isinstance(graph, Rewritten):
        return graph.keys
    sources: dict[Tensor, Tensor] = {}
    for x in graph.tensors:
        if x.batched:
            sources[x] = sources[x.inputs[0]] if x not in graph.inputs and only_moves(x) else x
    values = [x for x, source in sources.items() if source is x]
    results = {*graph.inputs, *(sources[x] for x in graph.outputs if x.batched)}
    for node in values:
        results.update(sources[x] for x in node.inputs if x in sources and sources[x].name != node.name)

    labels = {x: x.name if x in results else f"{x.name} ({getattr(x.op, 'function', x.op.kind)})" for x in values}
    counts, seen = Counter(labels.values()), Counter[str]()
    keys = {}
    for x, label in labels.items():
        seen[label] += 1
        keys[x] = label if counts[label] == 1 else f"{label} {seen[label]}/{counts[label]}"
    return {x: keys[source] for x, source in sources.items()}


def only_moves(node: Tensor) -> bool:
    """Whether `node` holds each of its input's values once, in another order or shape."""
    return isinstance(node.op, ops.Reshape | ops.Transpose)
