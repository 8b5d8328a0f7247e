"""One test of a backend: a small network, described in f32 and made in any number type."""

import math
import warnings
import zlib
from collections.abc import Callable, Sequence
from dataclasses import dataclass

import numpy as np

from zoo.backend.interface import Settings
from zoo.catalogue import plugins
from zoo.compiler.program import Program
from zoo.compiler.simplify import simplify
from zoo.errors import Notice
from zoo.graph import DType, Graph, Shape, Tensor, TensorType, encode, input
from zoo.quantization.conversion import Typing, retype
from zoo.quantization.narrowing import has_weights, narrow_nodes
from zoo.quantization.ranges import Range
from zoo.quantization.scales import activation_scales, covering, held_in_8_bits, symmetric_weights
from zoo.weights.binding import bind

DTYPES = (DType.F32, DType.BF16, DType.F16, DType.U8)

Draw = Callable[[np.random.Generator, TensorType], np.ndarray]  # real values for a batch of inputs of this type


def dense(random: np.random.Generator, type: TensorType) -> np.ndarray:
    return random.standard_normal(type.shape, np.float32)


def sparse(random: np.random.Generator, type: TensorType) -> np.ndarray:
    """As after a ReLU: mostly zeros, with whole channels and pixels of them."""
    alive = (random.random(type.shape[-1]) > 0.2) & (random.random((*type.shape[:-1], 1)) > 0.1)
    return np.maximum(dense(random, type) - 0.3, 0) * alive


@dataclass(frozen=True)
class Case:
    name: str
    build: Callable[..., Tensor | Sequence[Tensor]]  # from an f32 input of each shape
    shapes: Sequence[Shape]
    draw: Draw = dense
    batch: int = 2
    quick: bool = False  # whether it is among the few that between them reach every kind of kernel
    family: str = ""
    dtype: DType = DType.F32
    dtypes: tuple[DType, ...] = DTYPES  # those in which it makes sense
    # "nodes": all of them take `dtype`, inputs and outputs too. "model": as `zoo.load` would. "built": `build` did it.
    typing: str = "nodes"
    may_decline: bool = False  # it is beyond what a complete backend must run, but must not be wrong if it is run
    per_tensor: bool = False  # for u8: weights have an offset, and no two tensors share a scale, as in older files

    @property
    def id(self) -> str:
        return f"{self.family}-{self.name}-{self.dtype}{'-per-tensor' if self.per_tensor else ''}"

    def random(self) -> np.random.Generator:
        return np.random.default_rng(zlib.crc32(self.name.encode()))

    def graph(self) -> Graph:
        """Bound, simplified and typed: what a backend would be given."""
        inputs = [input(shape, f"input{index}") for index, shape in enumerate(self.shapes)]
        graph, random = Graph(inputs, self.build(*inputs)), self.random()
        graph = simplify(
            bind(graph, {name: _weights(random, x.shape) for name, x in graph.parameters.items()}), plugins.reference()
        )
        if self.dtype == DType.F32 or self.typing == "built":
            return graph
        narrow = narrow_nodes(graph, self.dtype) if self.typing == "model" else frozenset(graph.nodes)
        typed = retype(graph, self._in_8_bits(graph, narrow) if self.dtype == DType.U8 else Typing(self.dtype, narrow))
        if self.typing == "model":
            return typed
        return Graph([typed.readers[x][0] for x in typed.inputs], [x.inputs[0] for x in typed.outputs])

    def inputs(self, graph: Graph) -> list[np.ndarray]:
        """A batch for each input of `graph`, in its number type."""
        random = self.random()
        drawn = [self.draw(random, TensorType((self.batch, *x.shape[1:]), self.dtype)) for x in graph.inputs]
        return [encode(values, x.type) for values, x in zip(drawn, graph.inputs, strict=True)]

    def _in_8_bits(self, graph: Graph, narrow: frozenset[Tensor]) -> Typing:
        """The ranges are a little too tight, so that some values saturate."""
        held, random = held_in_8_bits(graph, narrow), self.random()
        results = compiled(Graph(graph.inputs, held), "reference", Settings(1)).run(self.inputs(graph))
        ranges = {}
        for x, values in zip(held, results, strict=True):
            finite, share = values[np.isfinite(values)], random.uniform(0.7, 1)
            ranges[x] = Range(share * float(finite.min(initial=0)), share * float(finite.max(initial=0)))
        layers = list(filter(has_weights, graph.nodes))
        if self.per_tensor:
            scales = {x: covering(found) for x, found in ranges.items()}
            return Typing(DType.U8, narrow, scales, {layer: _with_offset(layer.inputs[1]) for layer in layers})
        scales = activation_scales(graph, narrow, ranges)
        return Typing(DType.U8, narrow, scales, symmetric_weights(layers, scales))


def compiled(graph: Graph, target: str, settings: Settings) -> Program:
    with warnings.catch_warnings(action="ignore", category=Notice):  # a backend need not have every method
        return Program(graph, [target], plugins.backends(settings))


def _weights(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """Each output has a size of its own, so that a scale or bias read from the wrong channel shows."""
    gains = random.uniform(0.5, 1.5, (shape[0], *[1] * (len(shape) - 1)))
    return random.standard_normal(shape) * gains * (math.sqrt(2 / math.prod(shape[1:])) if shape[1:] else 0.5)


def _with_offset(weights: Tensor) -> TensorType:
    values = weights.read()
    return TensorType(weights.shape, DType.U8, covering(Range(float(values.min()), float(values.max()))))
