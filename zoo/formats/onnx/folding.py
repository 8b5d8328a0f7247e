"""Computes the nodes that read constants alone, such as shape arithmetic, with the onnx package's own evaluator."""

import math
from collections.abc import Mapping

import numpy as np
import onnx
from onnx import helper, numpy_helper, shape_inference

from zoo import limits
from zoo.errors import Error
from zoo.formats.onnx.value import Value
from zoo.graph import Shape
from zoo.graph.ops import require

SHAPE_LIKE = 64  # no constant with more elements decides a shape

Known = Mapping[str, Value | np.ndarray]


def fold(node: onnx.NodeProto, constants: Known, opset: int) -> list[np.ndarray]:
    if node.op_type == "Constant" and node.attribute[0].name == "value":
        return [numpy_helper.to_array(node.attribute[0].t)]
    repeatable = not node.op_type.startswith(("Random", "Bernoulli", "Multinomial", "Loop", "Scan"))
    require(repeatable, "the operator is not supported")
    for shape in result_shapes(node, constants, opset).values():
        limits.enforce("Its result", 4 * math.prod(shape), limits.TENSOR_BYTES, "bytes")
    from onnx.reference import ReferenceEvaluator  # slow to import, and most classifiers do without

    inputs, outputs = (list(map(helper.make_empty_tensor_value_info, names)) for names in (constants, node.output))
    graph = helper.make_graph([node], "fold", inputs, outputs)
    try:
        with np.errstate(all="ignore"):
            return list(map(np.asarray, ReferenceEvaluator(graph, {node.domain: opset}).run(None, dict(constants))))
    except Exception as error:  # the evaluator raises whatever NumPy does
        raise Error(f"it cannot be computed: {error}") from None


def result_shapes(node: onnx.NodeProto, inputs: Known, opset: int) -> dict[str, Shape]:
    """The shapes of those outputs that ONNX's own rules can tell."""
    types, data = {}, {}
    for name, x in inputs.items():
        kind = onnx.TensorProto.FLOAT if isinstance(x, Value) else helper.np_dtype_to_tensor_dtype(x.dtype)
        types[name] = helper.make_tensor_type_proto(kind, x.shape)
        if isinstance(x, np.ndarray) and x.size <= SHAPE_LIKE:
            data[name] = numpy_helper.from_array(x, name)
    try:
        results = shape_inference.infer_node_outputs(onnx.defs.get_schema(node.op_type, opset), node, types, data)
    except (onnx.defs.SchemaError, onnx.checker.ValidationError, shape_inference.InferenceError):
        return {}
    shaped = {
        name: result.tensor_type.shape.dim for name, result in results.items() if result.tensor_type.HasField("shape")
    }
    return {
        name: tuple(dim.dim_value for dim in dims)
        for name, dims in shaped.items()
        if all(dim.dim_value > 0 for dim in dims)
    }
