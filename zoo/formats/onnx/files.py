"""Opens an ONNX file, and settles the shapes of its inputs."""

from collections.abc import Mapping, Sequence
from pathlib import Path

import onnx
from google.protobuf.message import DecodeError
from onnx import inliner
from onnx.external_data_helper import uses_external_data

from zoo import limits
from zoo.errors import Error
from zoo.graph import Shape

OLDEST_OPSET = 7
OWN_DOMAINS = ("", "ai.onnx")


def open_model(path: Path) -> tuple[onnx.ModelProto, tuple[Path, ...]]:
    """The model with all its weights, and its external data files, which onnx reads only from the model's folder."""
    try:
        limits.enforce(str(path), path.stat().st_size, onnx.checker.MAXIMUM_PROTOBUF, "bytes")
        model = onnx.load(path, "protobuf", load_external_data=False)
    except OSError as error:
        raise Error(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    except DecodeError:
        model = onnx.ModelProto()
    if not model.graph.output or not model.opset_import:
        raise Error(f"{path} is cut short, or is no ONNX model. Download or export it again.")
    limits.enforce(str(path), len(model.graph.node), limits.NODES, "nodes")
    external = filter(uses_external_data, model.graph.initializer)
    locations = {entry.value for tensor in external for entry in tensor.external_data if entry.key == "location"}
    try:
        onnx.load_external_data_for_model(model, str(path.parent))
    except (OSError, ValueError, onnx.checker.ValidationError) as error:
        remedy = "Put a whole copy of it beside the model."
        raise Error(f"Cannot read the external data of {path}: {str(error)!r}. {remedy}") from None
    model = inliner.inline_local_functions(model) if model.functions else model
    return model, tuple(path.parent / location for location in sorted(locations))


def opset_of(model: onnx.ModelProto) -> int:
    opset = next((entry.version for entry in model.opset_import if entry.domain in OWN_DOMAINS), OLDEST_OPSET)
    if opset < OLDEST_OPSET:
        raise Error(f"The file has opset {opset}, and the oldest supported is {OLDEST_OPSET}. Export it again.")
    return opset


def declared_inputs(graph: onnx.GraphProto) -> dict[str, list[int | None] | None]:
    """Each input's sizes, with None for what the file leaves open. Old files list their weights too; those are not."""
    weights = {tensor.name for tensor in graph.initializer}
    declared = {}
    for info in (info for info in graph.input if info.name not in weights):
        tensor = info.type.tensor_type
        if tensor.elem_type != onnx.TensorProto.FLOAT:
            names = {code: name for name, code in onnx.TensorProto.DataType.items()}
            found = names.get(tensor.elem_type, f"of type {tensor.elem_type}")
            raise Error(f"Input {info.name!r} is {found}, and only FLOAT is supported. Export the model in float32.")
        sizes = [dim.dim_value if dim.dim_value > 0 else None for dim in tensor.shape.dim]
        declared[info.name] = sizes if tensor.HasField("shape") else None
    if not declared:
        raise Error("The file has no inputs, so there is nothing to run. Export the model again.")
    return declared


def settle_shapes(
    declared: Mapping[str, list[int | None] | None], given: Mapping[str, Sequence[int]]
) -> dict[str, Shape]:
    """Whole shapes, as the file would take them. An open batch becomes 1."""
    if not isinstance(given, Mapping) or given.keys() - declared.keys():
        raise Error(f"shapes must map input names to shapes, not be {given!r}. The inputs are {list(declared)}.")
    shapes = {}
    for name, sizes in declared.items():
        shown = "any shape" if sizes is None else f"the shape {tuple(sizes)}".replace("None", "?")
        if name in given:
            shape = given[name]
            whole = isinstance(shape, Sequence) and all(isinstance(size, int) and size > 0 for size in shape)
            fits = whole and (sizes is None or len(sizes) == len(shape))
            if not fits or any(size not in (None, chosen) for size, chosen in zip(sizes or (), shape, strict=False)):
                raise Error(f"Input {name!r} takes {shown}, not {shape!r}. Give every axis, the batch too.")
            shapes[name] = tuple(shape)
        elif sizes is None or None in sizes[1:]:
            raise Error(f"Input {name!r} takes {shown}. Choose its sizes with shapes={{{name!r}: (...)}}.")
        else:
            shapes[name] = tuple(size or 1 for size in sizes)
    return shapes
