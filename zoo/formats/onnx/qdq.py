"""Moves the layers between a file's DequantizeLinear and QuantizeLinear nodes to 8 bits, with the file's own scales.

The importer reads those nodes as they stand. Here each Quantize asks for its input in 8 bits, and that demand passes
back through the graph for as long as a node can meet it from 8-bit inputs. What is left computes in floats.
"""

from collections import defaultdict
from dataclasses import replace

import numpy as np

from zoo.compiler.patterns import recover_activations
from zoo.graph import DType, Graph, Quantization, Tensor, TensorType, constant, ops
from zoo.quantization.conversion import encoded
from zoo.quantization.ranges import only_selects

Steps = Quantization | None  # the form in which a tensor is wanted: in 8 bits with these steps, or else as floats

_LARGEST_BIAS = 2**30  # in steps, which leaves an int32 room for the sum


def in_eight_bits(graph: Graph) -> Graph:
    if not any(isinstance(node.op, ops.Quantize) for node in graph.nodes):
        return graph
    return _Lowering(_split_before_activating(recover_activations(graph))).graph()


def _split_before_activating(graph: Graph) -> Graph:
    """The parts of a split are often rounded to different steps, so each gets an activation of its own."""

    def rewrite(old: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
        if not isinstance(old.op, ops.Slice) or not isinstance(inputs[0].op, ops.Unary):
            return None
        whole, activation = old.inputs[0], inputs[0]
        if not isinstance(activation.inputs[0].op, ops.Dequantize):
            return None
        if graph.is_output(whole) or not all(isinstance(reader.op, ops.Slice) for reader in graph.readers[whole]):
            return None
        return replace(activation, inputs=(replace(old, inputs=activation.inputs),), type=old.type)

    return graph.rewrite(rewrite)


class _Lowering:
    def __init__(self, old: Graph) -> None:
        self.old = old
        self.own_steps: dict[Tensor, Quantization] = {}  # of the floats that are whole steps already
        self.reachable: set[Tensor] = set()  # the floats that can be computed in 8 bits
        for node in old.nodes:
            if node.batched and node.dtype == DType.F32:
                self._survey(node)
        self.demands: dict[Tensor, dict[Steps, None]] = defaultdict(dict)  # ordered sets
        self.plans: dict[tuple[Tensor, Steps], list[Steps]] = {}  # the form of each input, for nodes that go to 8 bits
        for x in old.outputs:
            self.demands[x][None] = None
        for node in reversed(old.tensors):
            self._pass_demands_back(node)

    def graph(self) -> Graph:
        new: dict[tuple[Tensor, Steps], Tensor] = {}
        for x in self.old.tensors:
            for steps in sorted(self.demands[x], key=lambda steps: steps is not None):  # floats first
                if (x, steps) in self.plans:
                    inputs = [new[form] for form in zip(x.inputs, self.plans[x, steps], strict=True)]
                    new[x, steps] = _computed(x, inputs, steps)
                elif steps:
                    type = TensorType(x.shape, DType.U8, steps)
                    new[x, steps] = Tensor(ops.Quantize(), (new[x, None],), type, x.name)
                else:
                    inputs = [new[source, None] for source in x.inputs]
                    new[x, None] = replace(x, inputs=tuple(inputs)) if inputs else x
        return Graph(self.old.inputs, [new[x, None] for x in self.old.outputs])

    def _survey(self, node: Tensor) -> None:
        sources = [x for x in node.inputs if x.batched]
        steps = {self.own_steps.get(x) for x in sources}
        if isinstance(node.op, ops.Dequantize) and sources[0].type.quantization:
            self.own_steps[node] = sources[0].type.quantization
        elif _keeps_steps(node) and len(sources) == len(node.inputs) and len(steps) == 1 and None not in steps:
            self.own_steps[node] = self.own_steps[sources[0]]
        if node in self.own_steps:
            self.reachable.add(node)
        elif _commutes_with_rounding(node):
            if self.reachable.intersection(sources):
                self.reachable.add(node)
        elif isinstance(node.op, ops.Filter | ops.MatMul):
            if None not in steps and _integer_bias(node, self.own_steps[sources[0]]):
                self.reachable.add(node)
        elif isinstance(node.op, ops.Unary | ops.Binary | ops.Pool | ops.Reduce | ops.Resize) and None not in steps:
            self.reachable.add(node)

    def _pass_demands_back(self, node: Tensor) -> None:
        demands = self.demands[node]
        if isinstance(node.op, ops.Quantize) and demands:
            self.plans[node, None] = [node.type.quantization]
        # What is needed in several forms is rounded from its floats, unless computing it again is cheap.
        stays_in_floats = None in demands or (bool(node.multiplies) and len(demands) > 1)
        for steps in list(filter(None, demands)):
            if node in self.own_steps or (node in self.reachable and not stays_in_floats):
                self.plans[node, steps] = self._plan(node, steps)
            else:
                demands[None] = None
        for wanted in demands:
            if (node, wanted) in self.plans or wanted is None:
                forms = self.plans.get((node, wanted), [None] * len(node.inputs))
                for source, form in zip(node.inputs, forms, strict=True):
                    self.demands[source][form] = None

    def _plan(self, node: Tensor, steps: Quantization) -> list[Steps]:
        """An input keeps its own steps if it has any. If not, `node` commutes with rounding, which moves before it."""
        if isinstance(node.op, ops.Dequantize):
            return [None]
        return [self.own_steps.get(x, steps) if x.batched else None for x in node.inputs]


def _computed(old: Tensor, inputs: list[Tensor], steps: Steps) -> Tensor:
    """`old` in 8 bits, from `inputs` in the forms that its plan gave."""
    if steps is None:  # a Quantize, whose input has done its work
        return inputs[0]
    type = TensorType(old.shape, DType.U8, steps)
    if isinstance(old.op, ops.Dequantize):
        if inputs[0].type == type:
            return inputs[0]
        return replace(old, op=ops.Unary("linear", 1.0), inputs=tuple(inputs), type=type)  # only the steps change
    if isinstance(old.op, ops.Filter | ops.MatMul):
        assert inputs[0].type.quantization
        bias = _integer_bias(old, inputs[0].type.quantization)
        assert bias
        inputs = [inputs[0], old.inputs[1].inputs[0], bias]
    elif isinstance(old.op, ops.Concat):
        inputs = [x if x.batched else encoded(x, replace(type, shape=x.shape)) for x in inputs]
    return replace(old, inputs=tuple(inputs), type=type)


def _integer_bias(node: Tensor, input_steps: Quantization) -> Tensor | None:
    """A filter's bias in the steps of its sums, if it fits them and the weights are stored in 8 bits."""
    _, weights, bias = node.inputs
    if not isinstance(weights.op, ops.Dequantize) or not (weight_steps := weights.inputs[0].type.quantization):
        return None
    scales = np.multiply(input_steps.scale, weight_steps.scale)
    steps = np.rint(bias.read() / scales)
    if not (np.abs(steps) < _LARGEST_BIAS).all() or not scales.astype(np.float32).all():
        return None
    return constant(steps, bias.name, DType.I32, input_steps.times(weight_steps))


def _keeps_steps(node: Tensor) -> bool:
    """Whether each value of `node` is one of its inputs', or zero."""
    pads_with_zeros = isinstance(node.op, ops.Pad) and node.op.value == 0
    return only_selects(node) or pads_with_zeros or isinstance(node.op, ops.Concat)


def _commutes_with_rounding(node: Tensor) -> bool:
    return _keeps_steps(node) or (isinstance(node.op, ops.Unary) and node.op.function == "clip")
