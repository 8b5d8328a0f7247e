"""A folder from `zoo.quantize`: 8-bit weights, and a manifest that holds the calibration.

It has the graph's own parameters, before any folding, so it does not depend on how a release simplifies. A filter is
NAME.npy in int8, times NAME.scales.npy for each output. Folding scales whole outputs too, so the same integers reach
the kernels. The filter of a layer that stays in float is plain float32.
"""

import json
import math
from collections.abc import Collection, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np

from zoo.errors import Error
from zoo.graph import DType, Graph, Quantization, Tensor, digest_of, ops, parameter
from zoo.host.files import new_sha256
from zoo.quantization.ranges import Calibration
from zoo.quantization.record import check_format, from_record
from zoo.weights.folder import MANIFEST, read_folder, read_manifest, refuse_others
from zoo.weights.stored import Stored

_REMEDY = "Make the folder again with `zoo quantize`."


def sealed(record: Mapping[str, Any]) -> dict[str, Any]:
    """With a checksum, since a damaged key would only leave its layer in float, and a damaged number would not show."""
    rest = {key: value for key, value in record.items() if key != "sha256"}
    return {**rest, "sha256": new_sha256(json.dumps(rest, sort_keys=True).encode()).hexdigest()}


def read_int8(folder: Path) -> dict[str, Any] | None:
    """The folder's record, if `zoo.quantize` wrote it."""
    record = read_manifest(folder).get("int8") if (folder / MANIFEST).is_file() else None
    check_format(record, _origin(folder))
    match record:
        case None:
            return None
        case {"format": version, "labels": list() | None as labels} if version == 1 or record == sealed(record):
            float_weights = record.setdefault("float_weights", [])
            if isinstance(float_weights, list) and all(isinstance(x, str) for x in [*(labels or ()), *float_weights]):
                return record
    raise Error(f"{_origin(folder)} is damaged. {_REMEDY}")


def stored_calibration(folder: Path, record: Mapping[str, Any], graph: Graph) -> Calibration:
    return from_record(record, graph, _origin(folder))


def quantized_arrays(
    graph: Graph, constants: Mapping[str, Tensor], float_weights: Collection[str]
) -> Iterator[tuple[str, np.ndarray]]:
    """What the folder holds. `constants` are the values of the graph's parameters."""
    filters = _filters(graph, float_weights)
    for name, x in constants.items():
        values = x.read()
        if name in filters:
            rows = values.reshape(len(values), -1)
            scales = np.abs(rows).max(axis=1) / np.float32(127)
            yield f"{name}.scales", scales
            steps = rows / np.maximum(scales, np.finfo(np.float32).tiny)[:, None]
            values = np.rint(steps).astype(np.int8).reshape(values.shape)
        yield name, values


def read_quantized(folder: Path, record: Mapping[str, Any], graph: Graph) -> dict[str, Stored]:
    """The filters come back as the real values that their integers stand for."""
    filters = _filters(graph, record["float_weights"])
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


def _filters(graph: Graph, float_weights: Collection[str]) -> dict[str, Tensor]:
    """The parameters that are stored in 8 bits."""
    return {
        name: x
        for name, x in graph.parameters.items()
        if x.op == ops.Parameter("weights") and x.dtype == DType.F32 and len(x.shape) > 1 and name not in float_weights
    }


def _origin(folder: Path) -> str:
    return repr(str(folder / MANIFEST))
