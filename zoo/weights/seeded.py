"""Random weights that behave like trained ones: activations stay near 1, and ReLU zeroes about half of them."""

import math
import zlib
from functools import partial

import numpy as np

from zoo.graph import Graph, Tensor, digest_of, encode, ops
from zoo.weights.stored import Stored

_SOURCE = digest_of("random")
_SAMPLES = 4096
_RANGES = {"scale": (0.8, 1.2), "variance": (0.8, 1.3)}
_SMALL = (-0.1, 0.1)


def random_weights(graph: Graph) -> dict[str, Stored]:
    spreads = _input_spreads(graph)
    found = {}
    for name, x in graph.parameters.items():
        spread, centre = spreads.get(name, (1.0, False))
        dtype = x.dtype.storage if x.type.quantization else np.dtype(np.float32)
        draw = partial(_draw, x, spread, centre)
        found[name] = Stored(x.shape, dtype, draw, repr(name), _SOURCE, (name, spread, centre))
    return found


def _draw(parameter: Tensor, spread: float, centre: bool) -> np.ndarray:
    assert isinstance(parameter.op, ops.Parameter)
    values = np.random.default_rng(zlib.crc32(parameter.name.encode())).random(parameter.shape, np.float32)
    if parameter.op.role == "weights" and len(parameter.shape) > 1:
        rows = values.reshape(len(values), -1)
        # A filter that sums to zero ignores its input's mean, so each channel is as often negative as positive.
        rows -= rows.mean(axis=1, keepdims=True) if centre and rows.shape[1] > 2 else 0.5
        rows /= np.linalg.norm(rows, axis=1, keepdims=True) * spread
    else:
        low, high = _RANGES.get(parameter.op.role, _SMALL)
        values = values * (high - low) + low
    return encode(values, parameter.type) if parameter.type.quantization else values


def _input_spreads(graph: Graph) -> dict[str, tuple[float, bool]]:
    """For each filter's weights, how widely its input varies and whether that input is lopsided.

    Each tensor is stood in for by a sample of its values, which costs next to nothing beside running the network.
    """
    generator = np.random.default_rng(0)
    samples: dict[Tensor, np.ndarray] = {x: generator.standard_normal(_SAMPLES) for x in graph.inputs}
    spreads = {}
    for node in (node for node in graph.nodes if node.batched):
        x, *others = (samples[source] for source in node.inputs if source.batched)
        match node.op:
            case ops.Filter() | ops.MatMul():
                spreads[_origin(node.inputs[1]).name] = (float(x.std()) or 1.0, abs(x.mean()) > 0.2 * x.std())
                x = generator.standard_normal(_SAMPLES)
            case ops.Unary("clip", low, high):
                x = x.clip(low, high)
            case ops.Unary("leaky_relu", slope):
                x = np.maximum(x, x * slope)
            case ops.Unary("elu" | "gelu" | "hard_swish" | "softplus"):
                x = np.maximum(x, 0)
            case ops.Unary("sigmoid"):
                x = _sigmoid(x)
            case ops.Unary("swish", beta):
                x = x * _sigmoid(beta * x)
            case ops.Unary("linear", factor, shift):
                x = x * factor + shift
            case ops.Normalize():
                x = (x - x.mean()) / (x.std() or 1.0)
            case ops.Binary("mul") if others:  # a gate, such as squeeze-and-excitation's
                x = x * others[0]
            case ops.Binary("add" | "sub") if others:
                x = x + others[0]
            case ops.Concat() if others:
                x = generator.choice(np.concatenate([x, *others]), _SAMPLES)
            case ops.Pool("max", size):
                x = generator.choice(x, (min(math.prod(size), 9), _SAMPLES)).max(axis=0)
            case ops.Pool() | ops.Reduce("mean"):
                x = x.mean() + (x - x.mean()) / 3  # neighbours are alike, so averaging narrows the spread only so far
        samples[node] = x
    return spreads


def _sigmoid(x: np.ndarray) -> np.ndarray:
    return (1 + np.tanh(x / 2)) / 2


def _origin(weights: Tensor) -> Tensor:
    """The parameter behind weights that are reordered or rounded before use."""
    return _origin(weights.inputs[0]) if weights.inputs else weights
