"""From what a caller gives as `calibration=` to all that int8 needs."""

import warnings
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np

from zoo.errors import Notice
from zoo.graph import Graph, digest_of
from zoo.host.progress import announced
from zoo.quantization.conversion import int8_typing
from zoo.quantization.measuring import measure_ranges
from zoo.quantization.ranges import Calibration
from zoo.quantization.record import checked_ranges
from zoo.quantization.samples import each_sample, graph_inputs, sample_digest
from zoo.quantization.trials import Compiler
from zoo.quantization.tuning import tune
from zoo.quantization.typical import typical
from zoo.signature import Signature
from zoo.vision.recipe import Recipe

Item = Sequence[np.ndarray]  # a batch of one for each input
Progress = Callable[[Any], Iterable[Any]]

LITTLE_GAIN = 0.25  # of the multiplies
_MOST_KEPT = 32
_KEPT_MULTIPLIES = 64e9  # for one run of all the kept items
_KEPT_BYTES = 2**28  # of the largest tensor, for all the kept items together


def is_measured(given: object) -> bool:
    """Whether `calibration=` holds ranges, and not inputs to measure them on."""
    return isinstance(given, Calibration | Mapping)


def calibration_from(
    given: Any, graph: Graph, signature: Signature, recipe: Recipe | None, compile: Compiler
) -> Calibration:
    if isinstance(given, Calibration):
        return given
    if isinstance(given, Mapping):
        return Calibration(checked_ranges(given, "calibration="))
    found = calibrate(given, graph, signature, recipe, compile)
    if found.float_layers and (share := int8_share(graph, found)) < LITTLE_GAIN:
        gain = f"little: only {share:.0%} of its multiplies" if share else "nothing: none of its layers"
        warnings.warn(f"int8 gains this model {gain} can take 8 bits and keep its answers.", Notice, stacklevel=3)
    return found


def calibrate(
    given: Any,
    graph: Graph,
    signature: Signature,
    recipe: Recipe | None,
    compile: Compiler,
    progress: Progress | None = None,
) -> Calibration:
    """`graph` is bound, simplified and f32. `given` is read once, and a few of its inputs are kept to tune on."""
    progress = progress or partial(announced, text="Measuring the ranges")
    samples = each_sample(given) if isinstance(given, Iterator) else list(each_sample(given))
    digests: list[bytes] = []

    def noted(samples: Iterable[Any]) -> Iterator[Any]:
        for sample in samples:
            yield sample
            digests.append(sample_digest(sample))  # only now, when it is known to be readable

    items = _one_by_one(graph_inputs(noted(progress(samples)), signature, recipe))
    kept = _Kept(_room(graph))
    ranges = measure_ranges(graph, map(kept.offer, typical(items, graph, recipe)), compile)
    tuned = tune(graph, Calibration(ranges), kept.batches(), compile.on_the_cpu())
    return replace(tuned, inputs=digest_of(*digests))


def int8_share(graph: Graph, calibration: Calibration) -> float:
    narrow = int8_typing(graph, calibration).narrow
    return sum(node.multiplies for node in narrow) / sum(node.multiplies for node in graph.nodes)


def _room(graph: Graph) -> int:
    """How many items to tune on."""
    largest = max(x.type.nbytes for x in graph.tensors if x.batched)
    by_time = max(int(_KEPT_MULTIPLIES / sum(node.multiplies for node in graph.nodes)), _MOST_KEPT // 4)
    return max(min(_MOST_KEPT, by_time, _KEPT_BYTES // largest), 2)


def _one_by_one(samples: Iterable[Sequence[np.ndarray]]) -> Iterator[Item]:
    for sample in samples:
        for index in range(len(sample[0])):
            yield [batch[index : index + 1] for batch in sample]


class _Kept:
    """A fair draw from a stream of unknown length, since folders are often sorted by class."""

    def __init__(self, room: int) -> None:
        self._room, self._seen = room, 0
        self._items: list[Item] = []
        self._random = np.random.default_rng(0)

    def offer(self, item: Item) -> Item:
        self._seen += 1
        place = self._random.integers(self._seen)
        if place < self._room:  # each goes to a random place, so that the first few are a fair draw too
            self._items.insert(place, [x.copy() for x in item])
            if len(self._items) > self._room:
                del self._items[place + 1]
        return item

    def batches(self) -> list[np.ndarray]:
        return [np.concatenate(parts) for parts in zip(*self._items, strict=True)]
