"""What an ONNX or TFLite file says of itself, read by its format's own library."""

from importlib.util import find_spec
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import zoo
from zoo_benchmarks.job import Port


class ModelFile(NamedTuple):
    inputs: list[Port]
    outputs: list[Port]  # needed only where they may be quantized
    dtype: str | None  # the number type that it is made for, unless that is f32

    @property
    def has_open_size(self) -> bool:
        return any(None in port.shape[1:] for port in self.inputs)


def describe_file(path: str) -> ModelFile | None:
    reader = {".onnx": _onnx, ".tflite": _tflite}.get(Path(path).suffix)
    return reader(path) if reader and Path(path).is_file() else None


def _onnx(path: str) -> ModelFile:
    import onnx

    def port(value: onnx.ValueInfoProto) -> Port:
        type = value.type.tensor_type
        shape = [dim.dim_value if dim.dim_value > 0 else None for dim in type.shape.dim]
        return Port(shape, onnx.helper.tensor_dtype_to_np_dtype(type.elem_type).name)

    graph, dtype = onnx.load(path, load_external_data=False).graph, None
    if any("quantize" in node.op_type.lower() for node in graph.node):
        dtype = "int8"
    elif any(x.data_type == onnx.TensorProto.FLOAT16 for x in graph.initializer):
        dtype = "f16"
    constants = {x.name for x in graph.initializer}
    return ModelFile([port(x) for x in graph.input if x.name not in constants], [], dtype)


def _tflite(path: str) -> ModelFile:
    if not find_spec("ai_edge_litert"):
        raise zoo.Error("The benchmark reads TFLite files with LiteRT. Run: pip install ai-edge-litert")
    from ai_edge_litert.interpreter import Interpreter

    def port(details: dict[str, Any]) -> Port:
        shape = [int(size) if size > 0 else None for size in details["shape_signature"]]
        return Port(shape, np.dtype(details["dtype"]).name, *details["quantization"])

    file = Interpreter(path)
    quantized = any(x["dtype"] in (np.int8, np.uint8) and x["shape"].size > 1 for x in file.get_tensor_details())
    inputs, outputs = list(map(port, file.get_input_details())), list(map(port, file.get_output_details()))
    return ModelFile(inputs, outputs, "int8" if quantized else None)
