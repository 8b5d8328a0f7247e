"""What calibration finds, and how it is matched to a graph."""

from collections.abc import Iterable, Mapping
from dataclasses import dataclass, field
from typing import NamedTuple

from zoo.compiler.origins import value_keys
from zoo.errors import Error
from zoo.graph import Graph, Tensor, ops

HOW_TO_CALIBRATE = (
    "Pass some typical inputs, as in zoo.load(..., dtype='int8', calibration=photos), or store the ranges once with "
    "`zoo quantize MODEL PHOTOS small.onnx`."
)


class Range(NamedTuple):
    """The values that a tensor's steps cover, once any `gains` from `equalizing` are applied to its channels."""

    low: float
    high: float
    gains: tuple[float, ...] = ()


@dataclass(frozen=True)
class Calibration:
    """All that takes a model to int8. Its keys are those of `zoo.compiler.origins`."""

    ranges: Mapping[str, Range]
    corrections: Mapping[str, tuple[float, ...]] = field(default_factory=dict)  # added to a layer's bias
    float_layers: tuple[str, ...] = ()  # the names of those that 8 bits would damage most
    inputs: bytes | None = field(default=None, compare=False)  # their digest, if it was measured just now


def look_up(graph: Graph, ranges: Mapping[str, Range]) -> dict[Tensor, Range]:
    """The range of each tensor that has one: its own, or else one that follows from those of its inputs.

    Ranges may be older than the importer or a rewrite, so some can be missing. Those layers then stay f32.
    """
    keys = value_keys(graph)
    found: dict[Tensor, Range] = {}
    for x in graph.tensors:
        if x in keys and keys[x] in ranges:
            found[x] = Range(*ranges[keys[x]])
            if len(found[x].gains) not in (0, x.shape[-1]):
                raise Error(f"The int8 range of layer {x.name!r} was measured on another graph. Calibrate this one.")
        elif x.inputs and all(source in found for source in x.inputs) and (only_selects(x) or x.op.kind == "concat"):
            found[x] = hull(found[source] for source in x.inputs)
    return found


def hull(ranges: Iterable[Range]) -> Range:
    lows, highs, _ = zip(*ranges, strict=True)
    return Range(min(lows), max(highs))


def only_selects(node: Tensor) -> bool:
    """Whether each value of `node` is one of its input's."""
    match node.op:
        case ops.Pool(function="max") | ops.Reduce(function="max" | "min") | ops.Resize(mode="nearest"):
            return True
    return isinstance(node.op, ops.Slice | ops.Reshape | ops.Transpose)
