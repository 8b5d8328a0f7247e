"""What int8 keeps on disk: the ranges of a model's layers and, in a folder from `zoo.quantize`, 8-bit weights.

Such a folder holds the graph's own parameters, before any folding, so it does not depend on how a release simplifies.
Each filter is NAME.npy in int8, times NAME.scales.npy for each output. Folding scales whole outputs too, so the same
integers reach the kernels.
"""

import json
import math
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import Error
from zoo.graph import DType, Graph, Quantization, Tensor, digest_of, ops, parameter
from zoo.quantization.scales import Range
from zoo.weights.binding import reader
from zoo.weights.folder import MANIFEST, NewerFormat, read_folder, read_manifest, refuse_others
from zoo.weights.stored import Stored

FORMAT = 1
_REMEDY = "Make the folder again with `zoo quantize`."


def describe_int8(ranges: Mapping[str, Range], **about: Any) -> dict[str, Any]:
    """The record that a manifest holds under "int8", and that a file of shipped ranges holds alone."""
    return {"format": FORMAT, **about, "ranges": ranges}


def read_ranges(path: Path) -> dict[str, Range]:
    return checked_ranges(json.loads(path.read_bytes())["ranges"], repr(str(path)))


def read_int8(folder: Path) -> dict[str, Any] | None:
    """The folder's record, if `zoo.quantize` wrote it."""
    origin = repr(str(folder / MANIFEST))
    match read_manifest(folder).get("int8") if (folder / MANIFEST).is_file() else None:
        case None:
            return None
        case {"format": int(version)} if version > FORMAT:
            raise NewerFormat(f"{origin} has int8 format {version}, and this zoo reads up to {FORMAT}. Upgrade zoo.")
        case {"format": 1, "ranges": dict(ranges), "labels": list() | None as labels} as record:
            if all(isinstance(label, str) for label in labels or ()):
                return {**record, "ranges": checked_ranges(ranges, origin)}
    raise Error(f"{origin} is damaged. {_REMEDY}")


def checked_ranges(ranges: Mapping[Any, Any], origin: str) -> dict[str, Range]:
    def checked(key: object, entry: Any) -> Range:
        match entry:
            case (low, high) | (low, high, []) if _within([low, high], -1e38, 1e38) and low <= high:
                return Range(low, high)
            case (low, high, [*gains]) if _within(gains, 1, 2**16):
                return checked(key, (low, high))._replace(gains=tuple(gains))
        raise Error(f"In {origin}, the range of {key!r} is no finite (low, high). Calibrate again.")

    return {key: checked(key, entry) for key, entry in ranges.items()}


def quantized_arrays(graph: Graph, weights: Mapping[str, Stored]) -> Iterator[tuple[str, np.ndarray]]:
    for name, x in graph.parameters.items():
        values = reader(weights[name], x)()
        if _is_filter(x):
            rows = values.reshape(len(values), -1)
            scales = np.abs(rows).max(axis=1) / np.float32(127)
            yield f"{name}.scales", scales
            steps = rows / np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
            values = np.rint(steps).astype(np.int8).reshape(values.shape)
        yield name, values


def read_quantized(folder: Path, graph: Graph) -> dict[str, Stored]:
    """The filters come back as the real values that their integers stand for."""
    filters = {name: x for name, x in graph.parameters.items() if _is_filter(x)}
    on_disk = [
        *(x for name, x in graph.parameters.items() if name not in filters),
        *(parameter(name, x.shape, "weights", DType.I8, Quantization(1.0)) for name, x in filters.items()),
    ]
    scales = [parameter(f"{name}.scales", x.shape[:1], "scale") for name, x in filters.items()]
    remedy = f"Check that it is for this model and these options. {_REMEDY}"
    # The scales come second, so that a misfit counts the graph's own values and so tells the number of classes.
    found = read_folder(folder, Graph((), on_disk), remedy, allow_others=True)
    found |= read_folder(folder, Graph((), scales), remedy, allow_others=True)
    refuse_others(folder, found, remedy)
    for name in filters:
        found[name] = _real_values(found[name], found.pop(f"{name}.scales"))
    return found


def _real_values(steps: Stored, scales: Stored) -> Stored:
    def read() -> np.ndarray:
        return steps.read().reshape(math.prod(scales.shape), -1) * scales.read().reshape(-1, 1)

    source = digest_of(steps.source, scales.source)
    return Stored(steps.shape, np.dtype(np.float32), read, steps.label, source, (steps.part, scales.part))


def _is_filter(x: Tensor) -> bool:
    return x.op == ops.Parameter("weights") and x.dtype == DType.F32 and len(x.shape) > 1


def _within(values: list[Any], low: float, high: float) -> bool:
    return all(isinstance(value, int | float) and low <= value <= high for value in values)
