"""Recovers the operators that exporters spell out in several nodes, whichever file or program a graph came from.

A pattern looks back from a node whose inputs are already rewritten, and gives an equal tensor or None. It reads no
constant of more than one value. The nodes that it passes over drop out of the graph, unless something else reads them.
"""

from collections.abc import Callable, Iterable
from dataclasses import replace

from zoo.compiler.patterns.activations import activation
from zoo.compiler.patterns.attention import attention
from zoo.compiler.patterns.moves import moves_that_cancel
from zoo.compiler.patterns.norms import norm
from zoo.graph import DType, Graph, Tensor, ops

Pattern = Callable[[Tensor], Tensor | None]

# Each with the functions or operators of which it needs one.
PATTERNS: dict[Pattern, tuple[str, ...]] = {
    activation: ("mul",),
    norm: ("sqrt", "power"),
    attention: ("batchmatmul",),
    moves_that_cancel: ("reshape", "transpose", "batchmatmul"),
}


def possible_patterns(graph: Graph) -> list[Pattern]:
    """Most networks hold no norm and no attention, and a model of open size is simplified again for each size."""
    present = {getattr(node.op, "function", None) or node.op.kind for node in graph.nodes if node.batched}
    return [pattern for pattern, needs in PATTERNS.items() if present.intersection(needs)]


def recover(node: Tensor, patterns: Iterable[Pattern]) -> Tensor | None:
    if node.dtype != DType.F32 or node.hints.dummy:  # in a narrower type, each step's rounding is part of the model
        return None
    return next(filter(None, (pattern(node) for pattern in patterns)), None)


def recover_activations(graph: Graph) -> Graph:
    """Those alone, for an importer that must know them before it fuses a file's quantization into its nodes."""

    def rewrite(old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
        return recover(replace(old, inputs=inputs), [activation]) if isinstance(old.op, ops.Binary) else None

    return graph.rewrite(rewrite)
