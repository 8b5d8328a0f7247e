"""Builds the graph of a `.tflite` file. It takes and gives float32, whatever the file computes in."""

import struct
from pathlib import Path

import tflite

import zoo
from zoo.graph import Graph, Tensor, dequantize, input, quantize
from zoo_tflite.file import Operator, Slot, Subgraph, parse
from zoo_tflite.layer import Layer
from zoo_tflite.operators import CONVERTERS

MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)
FILE_BYTES = 2**31
NODES_NAMED = 5  # for each reason in the error


def read(path: Path) -> zoo.Network:
    subgraph = _open(path)
    try:
        graph = _build(subgraph)
    except zoo.Error as error:
        raise zoo.Error(f"Cannot import {path}: {error}") from None
    shape = graph.inputs[0].shape
    channels_first = len(shape) == 4 and shape[1] == 3 and shape[3] > 4  # as converters from PyTorch leave it
    return zoo.Network(graph, layout="nchw" if channels_first else "nhwc")


def _open(path: Path) -> Subgraph:
    try:
        if (size := path.stat().st_size) > FILE_BYTES:
            raise zoo.Error(f"{path} has {size:,} bytes, and the limit is {FILE_BYTES:,}. Use a smaller model.")
        content = path.read_bytes()
    except OSError as error:
        raise zoo.Error(f"Cannot read {path}: {error.strerror}. Check the path.") from None
    if not tflite.Model.ModelBufferHasIdentifier(content, 0):
        raise zoo.Error(f"{path} is no TFLite model. Download or convert it again.")
    try:
        return parse(content)
    except MALFORMED:
        raise zoo.Error(f"{path} is cut short or damaged. Download or convert it again.") from None


def _build(subgraph: Subgraph) -> Graph:
    if not subgraph.inputs or any(slot.shape[:1] != (1,) for slot in subgraph.inputs):
        raise zoo.Error("its inputs must have a batch of 1. Convert it with one; any batch size then runs.")
    inputs = [input(slot.shape[1:], slot.name) for slot in subgraph.inputs]
    computed = {
        slot: quantize(x, slot.quantization, x.name) if slot.quantization else x
        for slot, x in zip(subgraph.inputs, inputs, strict=True)
    }
    expanded: dict[Slot, Slot] = {}
    refused: dict[tuple[str, str], list[str]] = {}
    for operator in subgraph.operators:
        if _is_shape_arithmetic(operator, subgraph):
            continue
        try:
            layer = Layer(operator, computed, expanded)
            if operator.kind == "DEQUANTIZE" and layer.slot(0) not in computed:
                expanded[layer.output] = layer.slot(0)
            else:
                computed.update(zip(operator.outputs, _convert(layer), strict=True))
        except (zoo.Error, *MALFORMED) as error:
            refused.setdefault((operator.kind, str(error).rstrip(".")), []).extend(x.name for x in operator.outputs[:1])
            computed.update((slot, _stand_in(slot)) for slot in operator.outputs)
    if refused:
        raise zoo.Error(_report(refused))
    if missing := [slot.name for slot in subgraph.outputs if slot not in computed]:
        raise zoo.Error(f"the outputs {missing} are not computed from the inputs. Convert it without them.")
    return Graph(inputs, [dequantize(computed[slot], slot.name) for slot in subgraph.outputs])


def _is_shape_arithmetic(operator: Operator, subgraph: Subgraph) -> bool:
    """Nothing needs its result, since the file declares the shapes that it leads to."""
    return bool(operator.outputs) and all(x.type == "int32" and x not in subgraph.outputs for x in operator.outputs)


def _convert(layer: Layer) -> list[Tensor]:
    if layer.operator.kind not in CONVERTERS:
        raise zoo.Error("the operator is not supported")
    if any(slot.shape[:1] != (1,) for slot in layer.operator.outputs):
        raise zoo.Error("it changes the batch axis")
    results = CONVERTERS[layer.operator.kind](layer)
    results = results if isinstance(results, list) else [results]
    for slot, x in zip(layer.operator.outputs, results, strict=True):
        if x.shape != slot.shape:
            raise zoo.Error(f"it gives the shape {x.shape}, and the file declares {slot.shape}")
    return results


def _stand_in(slot: Slot) -> Tensor:
    """For a refused operator's output, so that those after it are still checked."""
    x = input([max(size, 1) for size in slot.shape[1:]], slot.name)
    return quantize(x, slot.quantization) if slot.type in ("uint8", "int8") and slot.quantization else x


def _report(refused: dict[tuple[str, str], list[str]]) -> str:
    lines = ["these operators are not supported:"]
    for (kind, reason), names in refused.items():
        others = f" and {len(names) - NODES_NAMED} more" if len(names) > NODES_NAMED else ""
        lines.append(f"  {kind} at {', '.join(map(repr, names[:NODES_NAMED]))}{others}: {reason}")
    return "\n".join([*lines, "Convert the model without them."])
