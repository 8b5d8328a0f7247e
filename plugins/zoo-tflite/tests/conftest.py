"""Real models, and small ones that are written here with LiteRT's own schema."""

import os
from pathlib import Path

import flatbuffers
import numpy as np
import pytest
from ai_edge_litert import schema_py_generated as schema
from ai_edge_litert.interpreter import Interpreter, OpResolverType


class File:
    """Builds a model whose feature maps have the type `kind`. Methods give the index of the tensor that they add."""

    def __init__(self, path, kind):
        self.path, self.kind = path, kind
        self.random = np.random.default_rng(0)
        self.graph = schema.SubGraphT(tensors=[], inputs=[], operators=[])
        self.model = schema.ModelT(version=3, operatorCodes=[], subgraphs=[self.graph], buffers=[schema.BufferT()])

    def add(self, shape, kind, scales=None, offset=0, axis=0, values=None):
        name = f"t{len(self.graph.tensors)}"
        tensor = schema.TensorT(name=name, shape=list(shape), type=getattr(schema.TensorType, kind.upper()))
        if scales is not None:
            steps = {"scale": list(scales), "zeroPoint": [offset] * len(scales), "quantizedDimension": axis}
            tensor.quantization = schema.QuantizationParametersT(**steps)
        if values is not None:
            tensor.buffer = len(self.model.buffers)
            self.model.buffers.append(schema.BufferT(data=np.frombuffer(values.astype(kind).tobytes(), np.uint8)))
        self.graph.tensors.append(tensor)
        return len(self.graph.tensors) - 1

    def map(self, shape, scale=1 / 32, offset=120, kind=None):
        kind = kind or self.kind
        return self.add(shape, kind, None if kind == "float32" else [scale], offset - 128 * (kind == "int8"))

    def input(self, *shape, **steps):
        self.graph.inputs.append(self.map((1, *shape), **steps))
        return self.graph.inputs[-1]

    def open(self, tensor, *axes):
        """Leaves sizes open, and stores the placeholder 1 for them, as converters do."""
        tensor = self.graph.tensors[tensor]
        tensor.shapeSignature = [-1 if axis in axes else size for axis, size in enumerate(tensor.shape)]
        tensor.shape = [abs(size) for size in tensor.shapeSignature]

    def step(self, operator, *inputs, kind=None, table=None, **options):
        """`apply`, with a placeholder for the result's shape."""
        result = self.map([1]) if kind is None else self.add([1], kind)
        return self.apply(operator, inputs, [result], table, **options)

    def scalar(self, value, kind="int32"):
        return self.add([], kind, values=np.array(value))

    def integers(self, *values):
        return self.add(np.shape(values), "int32", values=np.array(values))

    def constant(self, *shape):
        if self.kind == "float32":
            return self.add(shape, "float32", values=self.random.uniform(-1, 1, shape))
        offset = 128 * (self.kind == "uint8")
        return self.add(shape, self.kind, [1 / 128], offset, values=self.random.integers(-127, 128, shape) + offset)

    def parameters(self, *shape, axis=0):
        """Weights and a bias, for an input of the default scale. int8 ones have a scale for each output."""
        if self.kind == "float32":
            return self.constant(*shape), self.constant(shape[axis])
        scales = self.random.uniform(1, 4, shape[axis] if self.kind == "int8" else 1) / 1000
        offset = 128 * (self.kind == "uint8")
        weights = self.add(shape, self.kind, scales, offset, axis, self.random.integers(-127, 128, shape) + offset)
        return weights, self.add(
            [shape[axis]], "int32", scales / 32, values=self.random.integers(-9999, 9999, shape[axis])
        )

    def apply(self, operator, inputs, outputs, table=None, custom=None, **options):
        """`outputs` is a shape without the batch, or a list of tensors."""
        outputs = outputs if isinstance(outputs, list) else [self.map((1, *outputs))]
        code = getattr(schema.BuiltinOperator, "CUSTOM" if custom else operator)
        node = schema.OperatorT(opcodeIndex=len(self.model.operatorCodes), inputs=list(inputs), outputs=outputs)
        if table:
            node.builtinOptionsType = getattr(schema.BuiltinOptions, f"{table}Options")
            node.builtinOptions = getattr(schema, f"{table}OptionsT")(**options)
        self.model.operatorCodes.append(schema.OperatorCodeT(builtinCode=code, deprecatedBuiltinCode=min(code, 127)))
        if operator == "BROADCAST_TO":
            self.model.operatorCodes[-1].version = 2  # its first
        if custom:
            self.model.operatorCodes[-1].customCode, node.customOptions = operator, list(custom)
        self.graph.operators.append(node)
        self.graph.outputs = outputs
        return outputs[0]

    def save(self):
        builder = flatbuffers.Builder()
        builder.Finish(self.model.Pack(builder), b"TFL3")
        self.path.write_bytes(builder.Output())
        return self.path


class LiteRT:
    """Takes and gives real values, as we do."""

    def __init__(self, path, kernels="AUTO"):
        self.interpreter = Interpreter(str(path), num_threads=1, experimental_op_resolver_type=OpResolverType[kernels])
        self.inputs, self.outputs = self.interpreter.get_input_details(), self.interpreter.get_output_details()

    def __call__(self, *arrays):
        for port, values in zip(self.inputs, arrays, strict=True):
            self.interpreter.resize_tensor_input(port["index"], values.shape)
        self.interpreter.allocate_tensors()
        for port, values in zip(self.inputs, arrays, strict=True):
            scale, offset = port["quantization"]
            stored = np.rint(values / scale) + offset if scale else values
            self.interpreter.set_tensor(port["index"], stored.astype(port["dtype"]))
        self.interpreter.invoke()
        stored = [(self.interpreter.get_tensor(port["index"]), *port["quantization"]) for port in self.outputs]
        return [(values.astype(np.float32) - offset) * scale if scale else values for values, scale, offset in stored]


@pytest.fixture(scope="session")
def litert():
    return LiteRT


@pytest.fixture(scope="session")
def agree():
    """Checks a model of a file against LiteRT's reference kernels, and gives the results."""

    def check(model, path, *arrays, step=0, kernels="BUILTIN_REF"):
        results = model(*arrays)
        results = results if isinstance(results, tuple) else (results,)
        oracle = LiteRT(path, kernels)
        for got, expected, port in zip(results, oracle(*arrays), oracle.outputs, strict=True):
            allowed = step or port["quantization"][0]  # the two may round a tie apart
            np.testing.assert_allclose(got, expected, rtol=1e-5, atol=allowed + 1e-5, strict=True)
            assert abs(np.mean(got.astype(float) - expected)) < allowed / 3 + 1e-5
        return results

    return check


@pytest.fixture
def new_file(tmp_path):
    return lambda kind="float32": File(tmp_path / "model.tflite", kind)


@pytest.fixture(scope="session")
def data():
    folder = Path(__file__).parents[4] / "shared" / "data"
    if not folder.is_dir():
        (pytest.fail if os.environ.get("CI") else pytest.skip)("needs the photos and models beside the checkout")
    return folder
