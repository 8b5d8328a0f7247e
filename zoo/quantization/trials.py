"""Runs a graph one piece at a time, any piece in f32 or in 8 bits, to see what 8 bits do to it."""

import warnings
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import closing
from dataclasses import dataclass

import numpy as np

from zoo.compiler.claiming import FALLBACKS, Backends
from zoo.compiler.program import Program
from zoo.errors import Notice
from zoo.graph import Graph, Tensor
from zoo.host import cache
from zoo.quantization.conversion import Typing, retype
from zoo.quantization.narrowing import has_weights

Values = dict[Tensor, np.ndarray]  # a batch of real values for each tensor


@dataclass(frozen=True)
class Compiler:
    targets: Sequence[str]
    backends: Backends

    def __call__(self, graph: Graph) -> Program:
        """This is not the program that the caller will run, so it gives no notices and leaves nothing in the cache."""
        with warnings.catch_warnings(action="ignore", category=Notice), cache.read_only():
            return Program(graph, self.targets, self.backends)

    def on_the_cpu(self) -> "Compiler":
        """For many small programs, each of which a device would build kernels for. 8-bit results are the same."""
        built_in = [name for name in map(self.backends.name_of, self.targets) if name in FALLBACKS]
        return Compiler(built_in or FALLBACKS, self.backends)


class Pieces:
    """`graph`, cut in front of each layer with weights and each node that joins two others."""

    def __init__(self, graph: Graph, compile: Compiler) -> None:
        self.graph, self._compile = graph, compile
        self.all = list(_cut(graph))
        self._in_f32: dict[Graph, Program] = {}
        self._last_reader = {x: piece for piece in self.all for x in piece.inputs}

    def run(self, piece: Graph, values: Mapping[Tensor, np.ndarray], typing: Typing | None = None) -> Values:
        """The outputs of any part of the graph. With a `typing`, its narrow nodes work in 8 bits."""
        inputs = [values[x] for x in piece.inputs]
        if typing and any(node in typing.narrow for node in piece.nodes):
            with closing(self._compile(retype(piece, typing))) as program:
                return dict(zip(piece.outputs, program.run(inputs), strict=True))
        if piece not in self._in_f32:
            self._in_f32[piece] = self._compile(piece)
        return dict(zip(piece.outputs, self._in_f32[piece].run(inputs), strict=True))

    def advance(self, piece: Graph, values: Values, typing: Typing | None = None) -> None:
        """Runs the next piece into `values`, and drops what is no longer needed."""
        values.update(self.run(piece, values, typing))
        for x in piece.inputs:
            if self._last_reader[x] is piece and not self.graph.is_output(x):
                del values[x]

    def close(self) -> None:
        for program in self._in_f32.values():
            program.close()


def _cut(graph: Graph) -> Iterator[Graph]:
    run: list[Tensor] = []
    for node in graph.nodes:
        joins = len({x for x in node.inputs if x.batched}) > 1
        if run and (has_weights(node) or joins or node.inputs[0] not in run):
            yield _piece(graph, run)
            run = []
        run.append(node)
    yield _piece(graph, run)


def _piece(graph: Graph, nodes: Collection[Tensor]) -> Graph:
    def outside(tensors: Iterable[Tensor]) -> list[Tensor]:
        return [x for x in dict.fromkeys(tensors) if x.batched and x not in nodes]

    outputs = [node for node in nodes if graph.is_output(node) or outside(graph.readers[node])]
    return Graph(outside(x for node in nodes for x in node.inputs), outputs)
