"""A calibration as JSON: what a quantized folder's manifest holds under "int8", and a file of shipped ranges alone."""

import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from zoo.errors import Error
from zoo.graph import Graph
from zoo.quantization.format_1 import with_new_keys
from zoo.quantization.ranges import Calibration, Range
from zoo.weights.folder import NewerFormat

FORMAT = 2
_LARGEST = 1e38
_LARGEST_GAIN = 2**16


def to_record(calibration: Calibration, **about: Any) -> dict[str, Any]:
    return {
        "format": FORMAT,
        **about,
        "float_layers": calibration.float_layers,
        "ranges": {key: found if found.gains else found[:2] for key, found in calibration.ranges.items()},
        "corrections": calibration.corrections,
    }


def check_format(record: object, origin: str) -> None:
    match record:
        case {"format": int(version)} if version > FORMAT:
            raise NewerFormat(f"{origin} has int8 format {version}, and this zoo reads up to {FORMAT}. Upgrade zoo.")


def from_record(record: object, graph: Graph, origin: str) -> Calibration:
    """`graph` is the model as given, for which an older format's keys are translated."""
    check_format(record, origin)
    match record:
        case {"format": 1, "ranges": dict(ranges)}:
            return Calibration(with_new_keys(checked_ranges(ranges, origin), graph))
        case {"format": 2, "ranges": dict(ranges), "corrections": dict(corrections), "float_layers": list(names)}:
            are_numbers = all(_within(shifts, -_LARGEST, _LARGEST) for shifts in corrections.values())
            if are_numbers and all(isinstance(name, str) for name in names):
                corrections = {key: tuple(shifts) for key, shifts in corrections.items()}
                return Calibration(checked_ranges(ranges, origin), corrections, tuple(names))
    raise Error(f"{origin} is damaged. Calibrate again with `zoo quantize`.")


def read_shipped(path: Path, graph: Graph) -> Calibration:
    return from_record(json.loads(path.read_bytes()), graph, repr(str(path)))


def checked_ranges(ranges: Mapping[Any, Any], origin: str) -> dict[str, Range]:
    def checked(key: object, entry: Any) -> Range:
        match entry:
            case (low, high) if _within([low, high], -_LARGEST, _LARGEST) and low <= high:
                return Range(low, high)
            case (low, high, [*gains]) if _within(gains, 1, _LARGEST_GAIN):
                return checked(key, (low, high))._replace(gains=tuple(gains))
        raise Error(f"In {origin}, the range of {key!r} is no finite (low, high). Calibrate again.")

    return {key: checked(key, entry) for key, entry in ranges.items()}


def _within(values: object, low: float, high: float) -> bool:
    return isinstance(values, list) and all(isinstance(value, int | float) and low <= value <= high for value in values)
