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
from zoo.graph import DType, Graph, Quantization, Shape, Tensor, TensorType, encode, input
from zoo.quantization.conversion import narrow_nodes, retype
from zoo.quantization.scales import Range, activation_scales, covering, range_keys, symmetric_weights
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
        narrow = narrow_nodes(graph) if self.typing == "model" else frozenset(graph.nodes)
        scales = self._scales(graph, narrow) if self.dtype == DType.U8 else {}
        typed = retype(graph, narrow, self.dtype, scales, _offset_weights if self.per_tensor else symmetric_weights)
        if self.typing == "model":
            return typed
        return Graph([typed.readers[x][0] for x in typed.inputs], [x.inputs[0] for x in typed.outputs])

    def inputs(self, graph: Graph) -> list[np.ndarray]:
        """A batch for each input of `graph`, in its number type."""
        random = self.random()
        drawn = [self.draw(random, TensorType((self.batch, *x.shape[1:]), self.dtype)) for x in graph.inputs]
        return [encode(values, x.type) for values, x in zip(drawn, graph.inputs, strict=True)]

    def _scales(self, graph: Graph, narrow: frozenset[Tensor]) -> dict[Tensor, Quantization]:
        """A little too tight, so that some values saturate."""
        keys, random = range_keys(graph, narrow), self.random()
        results = compiled(Graph(graph.inputs, list(keys)), "reference", Settings(1)).run(self.inputs(graph))
        spans = {}
        for x, values in zip(keys, results, strict=True):
            finite, share = values[np.isfinite(values)], random.uniform(0.7, 1)
            spans[x] = share * float(finite.min(initial=0)), share * float(finite.max(initial=0))
        if self.per_tensor:
            return {x: covering(span) for x, span in spans.items()}
        return activation_scales(graph, narrow, {keys[x]: Range(*span) for x, span in spans.items()})


def compiled(graph: Graph, target: str, settings: Settings) -> Program:
    with warnings.catch_warnings(action="ignore", category=Notice):  # a backend need not have every method
        return Program(graph, [target], plugins.backends(settings))


def _weights(random: np.random.Generator, shape: Shape) -> np.ndarray:
    """Each output has a size of its own, so that a scale or bias read from the wrong channel shows."""
    gains = random.uniform(0.5, 1.5, (shape[0], *[1] * (len(shape) - 1)))
    return random.standard_normal(shape) * gains * (math.sqrt(2 / math.prod(shape[1:])) if shape[1:] else 0.5)


def _offset_weights(weights: Tensor, bias: Tensor, x: Quantization) -> TensorType:
    values = weights.read()
    return TensorType(weights.shape, DType.U8, covering((float(values.min()), float(values.max()))))
