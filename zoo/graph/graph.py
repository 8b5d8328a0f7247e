"""A whole network: its inputs, its outputs and everything between."""

import reprlib
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from zoo import limits
from zoo.errors import Error
from zoo.graph import ops
from zoo.graph.digests import digest_of
from zoo.graph.tensor import Tensor


@dataclass(frozen=True, eq=False, init=False)
class Graph:
    inputs: tuple[Tensor, ...]
    outputs: tuple[Tensor, ...]
    tensors: tuple[Tensor, ...]  # all that the outputs depend on, each after its own inputs

    def __init__(self, inputs: Tensor | Sequence[Tensor], outputs: Tensor | Sequence[Tensor]) -> None:
        inputs, outputs = _ends(inputs, "inputs"), _ends(outputs, "outputs")
        if len(set(inputs)) < len(inputs):
            raise Error("The graph's inputs hold one tensor twice. List each once.")
        tensors = _in_order(inputs, outputs)
        if strays := [t.name for t in tensors[len(inputs) :] if isinstance(t.op, ops.Input)]:
            raise Error(f"The outputs depend on {', '.join(map(repr, strays))}. List every input of the graph.")
        # `tensors` comes first, so that pickle meets each after its inputs and never recurses through a deep network.
        self.__dict__.update(tensors=tensors, inputs=inputs, outputs=outputs)

    @cached_property
    def nodes(self) -> tuple[Tensor, ...]:
        """The tensors that are computed, in order. Inputs, parameters and constants are not."""
        return tuple(tensor for tensor in self.tensors[len(self.inputs) :] if tensor.inputs)

    @cached_property
    def parameters(self) -> Mapping[str, Tensor]:
        found: dict[str, Tensor] = {}
        for tensor in self.tensors:
            if isinstance(tensor.op, ops.Parameter) and found.setdefault(tensor.name, tensor).type != tensor.type:
                raise Error(f"Two parameters of different types are named {tensor.name!r}. Rename one layer.")
        return found

    @cached_property
    def readers(self) -> Mapping[Tensor, Sequence[Tensor]]:
        """The nodes that read each tensor, once for each use."""
        found: dict[Tensor, list[Tensor]] = {tensor: [] for tensor in self.tensors}
        for node in self.nodes:
            for source in node.inputs:
                found[source].append(node)
        return found

    @cached_property
    def digest(self) -> bytes:
        """Bound graphs with equal digests compute the same, in the same way. Names do not count."""
        numbers = {tensor: number for number, tensor in enumerate(self.tensors)}
        parts: list[object] = [[x.type for x in self.inputs], [numbers[x] for x in self.outputs]]
        for x in self.tensors[len(self.inputs) :]:  # a region's inputs are nodes of the graph around it
            assert not isinstance(x.op, ops.Host | ops.Parameter), f"what {x} holds is unknown"
            if isinstance(x.op, ops.Constant):
                parts.append(x.digest)
            else:
                parts.append((x.op, [numbers[source] for source in x.inputs], x.type, x.hints))
        return digest_of(*parts)

    def is_output(self, tensor: Tensor) -> bool:
        return tensor in self._output_set

    @cached_property
    def _output_set(self) -> frozenset[Tensor]:
        return frozenset(self.outputs)

    def only_reader(self, tensor: Tensor) -> Tensor | None:
        """The one node that needs `tensor`, if nothing else does and it is no output."""
        readers = self.readers[tensor]
        return readers[0] if len(readers) == 1 and not self.is_output(tensor) else None

    def rewrite(self, rule: Callable[[Tensor, tuple[Tensor, ...]], Tensor | None]) -> "Graph":
        """A new graph. `rule(tensor, its rewritten inputs)` gives each tensor's replacement, or None to keep it."""
        new = {tensor: tensor for tensor in self.inputs}
        for tensor in self.tensors[len(self.inputs) :]:
            inputs = tuple(new[source] for source in tensor.inputs)
            new[tensor] = rule(tensor, inputs) or (
                tensor if inputs == tensor.inputs else replace(tensor, inputs=inputs)
            )
        return Graph(self.inputs, [new[output] for output in self.outputs])


def _ends(given: Tensor | Sequence[Tensor], what: str) -> tuple[Tensor, ...]:
    ends = tuple(given) if isinstance(given, Iterable) else (given,)
    if not all(isinstance(end, Tensor) for end in ends):
        raise Error(f"A graph's {what} are a tensor or a flat list of tensors, not {reprlib.repr(given)}.")
    return ends


def _in_order(inputs: Iterable[Tensor], outputs: Sequence[Tensor]) -> tuple[Tensor, ...]:
    """Depth first, with a stack of our own, since networks are deeper than Python's recursion limit."""
    done = dict.fromkeys(inputs)
    stack = [(output, False) for output in reversed(outputs)]
    while stack:
        tensor, ready = stack.pop()
        if ready:
            done[tensor] = None
        elif tensor not in done:
            stack += [(tensor, True), *((source, False) for source in reversed(tensor.inputs))]
    limits.enforce("The graph", len(done), limits.NODES, "nodes")
    return tuple(done)
