"""From what a caller gives as `calibration=` to all that int8 needs."""

from collections.abc import Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from zoo.compiler.claiming import Backends
from zoo.graph import Graph
from zoo.quantization.measuring import measure_ranges
from zoo.quantization.ranges import Calibration
from zoo.quantization.record import checked_ranges
from zoo.quantization.samples import each_sample, graph_inputs
from zoo.signature import Signature
from zoo.vision.recipe import Recipe


def is_measured(given: object) -> bool:
    """Whether `calibration=` holds ranges, and not inputs to measure them on."""
    return isinstance(given, Calibration | Mapping)


def calibration_from(
    given: Any, graph: Graph, signature: Signature, recipe: Recipe | None, targets: Sequence[str], backends: Backends
) -> Calibration:
    if isinstance(given, Calibration):
        return given
    if isinstance(given, Mapping):
        return Calibration(checked_ranges(given, "calibration="))
    return calibrate(graph, graph_inputs(each_sample(given), signature, recipe), targets, backends)


def calibrate(
    graph: Graph, samples: Iterable[Sequence[np.ndarray]], targets: Sequence[str], backends: Backends
) -> Calibration:
    """`graph` is bound, simplified and f32. Each sample holds a batch for each input."""
    return Calibration(measure_ranges(graph, samples, targets, backends))
