"""Computes one node in NumPy: at load time if it reads only constants, and otherwise on the host in each call.

The onnx package checks the node, infers its results' types and evaluates it. That package is slow to import, so the
shape arithmetic that most files have does without it.
"""

import math
from collections.abc import Callable, Mapping, Sequence
from dataclasses import replace
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np

from zoo import limits
from zoo.errors import Error
from zoo.formats.onnx import kernels
from zoo.formats.onnx.constants import Constant, widened
from zoo.formats.onnx.files import Body, Node
from zoo.graph.ops import require

SHAPE_LIKE = 64  # no array with more elements decides a shape

_REFUSED = ("Random", "Bernoulli", "Multinomial", "Scan", "SequenceMap", "BitCast", "ImageDecoder")
_RECURRENT_ACTIVATIONS = {"LSTM": ["Sigmoid", "Tanh", "Tanh"], "GRU": ["Sigmoid", "Tanh"], "RNN": ["Tanh"]}
_SEQUENCE_LENGTHS = 4  # their place among a recurrent node's inputs
_SOFTMAXES = ("Softmax", "LogSoftmax", "Hardmax")


class Inferred(NamedTuple):
    """What is known of a tensor before a run."""

    dtype: np.dtype | None = None
    shape: tuple[int | None, ...] | None = None  # None where the data decides

    @property
    def is_static(self) -> bool:
        return self.dtype is not None and self.shape is not None and None not in self.shape


class Evaluation:
    """Operands follow `node.reads`, with None for an input that is left out."""

    def __init__(self, node: Node) -> None:
        self.node, self._modern = node, _modernized(node)
        bodies = {name: body for name, body in node.attributes.items() if isinstance(body, Body)}
        self._bodies = {name: _Subgraph(body) for name, body in bodies.items()}
        self._flattens = node.operator in _SOFTMAXES and node.opset < 13  # these opsets take the later axes in too

    def check(self) -> None:
        """Raises `Error` if the node cannot run, whatever its inputs."""
        for body in self._bodies.values():
            body.check()
        self._compute  # noqa: B018 - building it is the check

    def infer(self, operands: Sequence[Inferred | np.ndarray | None]) -> list[Inferred]:
        """Raises `Error` if the operands do not suit the node, or if a result would be past the limit."""
        from onnx import checker, helper, numpy_helper, shape_inference

        types, data = {}, {}
        for name, x in zip(self._proto.input, self._modern_operands(operands), strict=False):
            if x is None:
                continue
            if self._bodies or getattr(x, "dtype", None) is None:  # a sequence has no dtype
                return [Inferred()] * len(self.node.outputs)
            types[name] = helper.make_tensor_type_proto(helper.np_dtype_to_tensor_dtype(x.dtype), x.shape)
            if isinstance(x, np.ndarray) and x.size <= SHAPE_LIKE:
                data[name] = numpy_helper.from_array(x, name)
        opsets = [helper.make_opsetid("", self._modern.opset)]
        try:
            found = shape_inference.infer_node_outputs(self._schema, self._proto, types, data, opset_imports=opsets)
        except (checker.ValidationError, shape_inference.InferenceError, RuntimeError) as error:
            raise Error(f"it is invalid: {str(error).splitlines()[0]}") from None
        results = [_inferred(found[name].tensor_type) if name in found else Inferred() for name in self._proto.output]
        for result in results:
            if result.dtype is not None and result.shape is not None:
                size = math.prod(side or 0 for side in result.shape)
                limits.enforce("Its result", size * result.dtype.itemsize, limits.TENSOR_BYTES, "bytes")
        return results

    def run_checked(self, operands: Sequence[Any]) -> list[Any]:
        """For operands that `infer` has not seen."""
        node = self.node
        if node.operator in kernels.SHAPE_ARITHMETIC and all(_is_shape_like(x) for x in operands):
            return [_widened(kernels.SHAPE_ARITHMETIC[node.operator](*operands, **node.attributes))]
        self.infer(operands)
        return self.run(operands)

    def run(self, operands: Sequence[Any]) -> list[Any]:
        try:
            with np.errstate(all="ignore"):
                return [_widened(result) for result in self._compute(self._modern_operands(operands))]
        except Error:
            raise
        except Exception as error:  # the evaluator raises whatever NumPy does
            raise Error(f"it cannot be computed: {error.__cause__ or error}") from None

    @cached_property
    def _compute(self) -> Callable[[Sequence[Any]], Sequence[Any]]:
        from onnx import helper
        from onnx.reference import ReferenceEvaluator

        node, proto = self._modern, self._proto
        if node.operator == "If":
            return self._choose
        if node.operator == "Loop":
            return self._loop
        if plain := kernels.PLAIN.get(node.operator):
            return lambda operands: [plain(*operands, **node.attributes)]
        if node.operator in _RECURRENT_ACTIVATIONS:
            _require_plain_cell(node)
        inputs = [helper.make_empty_tensor_value_info(name) for name in proto.input if name]
        outputs = [helper.make_empty_tensor_value_info(name) for name in proto.output]
        try:
            evaluator = ReferenceEvaluator(
                helper.make_graph([proto], "node", inputs, outputs), {"": self._modern.opset}
            )
        except Exception:  # its errors for a missing operator share no base class
            raise Error("the operator is not supported") from None

        kernel = kernels.QUICKER.get(node.operator)

        def evaluate(operands: Sequence[Any]) -> list[Any]:
            if kernel and (results := kernel(*operands, **node.attributes)):
                return results
            return list(evaluator.run(None, {name: x for name, x in zip(proto.input, operands, strict=True) if name}))

        def on_rows(operands: Sequence[Any]) -> list[Any]:
            (x,) = operands
            leading = x.shape[: node.attributes.get("axis", 1)]
            return [evaluate([x.reshape(*leading, -1)])[0].reshape(x.shape) if x.size else x]

        def on_whole_sequences(operands: Sequence[Any]) -> list[Any]:
            lengths = operands[_SEQUENCE_LENGTHS] if len(operands) > _SEQUENCE_LENGTHS else None
            steps = operands[0].shape[node.attributes.get("layout", 0)]
            require(lengths is None or (lengths == steps).all(), "sequences of different lengths are not supported")
            return evaluate(operands)

        if node.operator in _RECURRENT_ACTIVATIONS:
            return on_whole_sequences
        return on_rows if self._flattens else evaluate

    @cached_property
    def _schema(self) -> Any:
        from onnx import defs

        known = defs.has(self._modern.operator, self._modern.opset) and not self.node.operator.startswith(_REFUSED)
        require(known, "the operator is not supported")
        return defs.get_schema(self._modern.operator, self._modern.opset)

    @cached_property
    def _proto(self) -> Any:
        """The node for the onnx package, with its tensors named by their places, and without its subgraphs."""
        from onnx import helper, numpy_helper

        node, known = self._modern, self._schema.attributes
        inputs = [name and f"input {place}" for place, name in enumerate(node.inputs)]
        proto = helper.make_node(node.operator, inputs, [f"output {place}" for place in range(len(node.outputs))])
        for name, value in {**node.attributes, **({"axis": -1} if self._flattens else {})}.items():
            require(name in known and value is not None, f"the attribute {name!r} is not supported")
            if isinstance(value, Constant):
                proto.attribute.append(helper.make_attribute(name, numpy_helper.from_array(value.values)))
            elif not isinstance(value, Body):
                empty_type: Any = int(known[name].type) if value == [] else None
                proto.attribute.append(helper.make_attribute(name, value, attr_type=empty_type))
        return proto

    def _modern_operands(self, operands: Sequence[Any]) -> Sequence[Any]:
        if self._modern.inputs == self.node.inputs:
            return operands
        given = self._scope(operands)
        return [given.get(name) for name in self._modern.inputs]

    def _scope(self, operands: Sequence[Any]) -> dict[str, Any]:
        return dict(zip(self.node.reads, operands, strict=True))

    def _choose(self, operands: Sequence[Any]) -> list[Any]:
        return self._bodies["then_branch" if operands[0].item() else "else_branch"].run([], self._scope(operands))

    def _loop(self, operands: Sequence[Any]) -> list[Any]:
        """Ours, so that the limits hold in its body too."""
        inputs = list(operands[: len(self.node.inputs)])
        count, condition, *carried = inputs + [None] * (2 - len(inputs))
        body, scope = self._bodies["body"], self._scope(operands)
        scanned: list[list[np.ndarray]] = [[] for _ in self.node.outputs[len(carried) :]]
        turn = gathered_bytes = 0
        going = np.array(True) if condition is None else condition
        while (count is None or turn < count.item()) and (condition is None or going.item()):
            limits.enforce("The loop", turn + 1, limits.NODES, "turns")
            going, *results = body.run([np.array(turn, np.int64), going, *carried], scope)
            carried = results[: len(carried)]
            for parts, part in zip(scanned, results[len(carried) :], strict=True):
                parts.append(part)
                gathered_bytes += part.nbytes
            limits.enforce("The loop's result", gathered_bytes, limits.TENSOR_BYTES, "bytes")
            turn += 1
        stacked = [
            np.stack(parts) if parts else body.empty(place - len(scanned)) for place, parts in enumerate(scanned)
        ]
        return [*carried, *stacked]


class _Subgraph:
    def __init__(self, body: Body) -> None:
        self.body = body
        self.evaluations = [Evaluation(node) for node in self.body.nodes]
        self.constants = {name: x.values for name, x in self.body.constants.items()}

    def check(self) -> None:
        for evaluation in self.evaluations:
            try:
                evaluation.check()
            except Error as error:
                raise Error(f"{evaluation.node.operator} in its subgraph: {error}") from None

    def run(self, inputs: Sequence[Any], scope: Mapping[str, Any]) -> list[Any]:
        values = {**scope, **self.constants, "": None}
        values.update(zip((x.name for x in self.body.inputs), inputs, strict=True))
        for evaluation in self.evaluations:
            results = evaluation.run_checked([values[name] for name in evaluation.node.reads])
            values.update((name, x) for name, x in zip(evaluation.node.outputs, results, strict=False) if name)
        return [values[x.name] for x in self.body.outputs]

    def empty(self, output: int) -> np.ndarray:
        """What a loop that never turns gathers of an output."""
        declared = self.body.outputs[output]
        sizes = [size if isinstance(size, int) else 0 for size in declared.sizes or ()]
        return np.empty((0, *sizes), widened(declared.dtype or np.float32))


def _modernized(node: Node) -> Node:
    """The same in a later opset, for the operators whose old meaning the evaluator lacks or gets wrong."""
    attributes = node.attributes
    match node.operator:
        case "BatchNormalization" if node.opset < 14:
            return replace(node, attributes={"epsilon": attributes.get("epsilon", 1e-5)}, opset=15)
        case "QuantizeLinear" | "DequantizeLinear" if node.opset < 19:
            return replace(node, opset=19)
        case "Resize" | "Upsample" if node.opset < 11 and len(node.inputs) == 2:
            attributes = {**attributes, "coordinate_transformation_mode": "asymmetric", "nearest_mode": "floor"}
            x, scales = node.inputs
            return replace(node, operator="Resize", inputs=(x, "", scales), attributes=attributes, opset=13)
        case "RoiAlign" if node.opset < 16:
            attributes = {**attributes, "coordinate_transformation_mode": "output_half_pixel"}
            return replace(node, attributes=attributes, opset=16)
        case "Scatter":
            return replace(node, operator="ScatterElements", opset=11)
    return node


def _inferred(tensor_type: Any) -> Inferred:
    from onnx import helper

    if not tensor_type.elem_type:
        return Inferred()
    sizes = tuple(size.dim_value if size.HasField("dim_value") else None for size in tensor_type.shape.dim)
    require(all(size is None or size >= 0 for size in sizes), f"its result would have the shape {sizes}")
    dtype = widened(helper.tensor_dtype_to_np_dtype(tensor_type.elem_type))
    return Inferred(dtype, sizes if tensor_type.HasField("shape") else None)


def _is_shape_like(x: Any) -> bool:
    return x is None or (isinstance(x, np.ndarray) and x.size <= SHAPE_LIKE and x.dtype.kind in "biuf")


def _widened(result: Any) -> Any:
    if not isinstance(result, np.ndarray | np.generic):
        return result
    return np.asarray(result, widened(result.dtype))


def _require_plain_cell(node: Node) -> None:
    """The evaluator would pass over these attributes."""
    usual = _RECURRENT_ACTIVATIONS[node.operator]
    given = node.attributes.get("activations", usual)
    require(given in (usual, usual * 2), f"its activations are {given}, and only {usual} are supported")
    for name in ("clip", "input_forget"):
        require(not node.attributes.get(name), f"the attribute {name!r} is not supported")
