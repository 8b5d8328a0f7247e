"""Runs a chain of layers a strip of lines at a time, so that the maps between them never leave a core's own cache."""

import math
from collections import ChainMap
from collections.abc import Sequence

from zoo.backend import Step
from zoo.graph import Graph, ops
from zoo_neon.kernels.cpu import VECTORS
from zoo_neon.layers.base import BandedLayer, Layer, Places, split
from zoo_neon.memory import Place, round_up
from zoo_neon.placement import roomy_pitch
from zoo_neon.schedule import Stage, Task

STRIP_BYTES = VECTORS.cache_bytes // 2  # of the maps between a strip's layers
WEIGHT_BYTES = VECTORS.cache_bytes * 5 // 4  # the most for a chain, since every strip reads them all
LONGEST = 4  # layers in a chain
CYCLES_PER_BYTE = 0.1  # to write a map out to the shared cache and read it back


class Strips:
    def __init__(self, layers: Sequence[BandedLayer]) -> None:
        self.layers, self.output = layers, layers[-1].output
        self.threads = layers[0].context.threads

    @property
    def step(self) -> Step:
        nodes = tuple(node for layer in self.layers for node in layer.group.nodes)
        later = ", ".join(f"{layer.method} {layer.detail}".strip() for layer in self.layers[1:])
        return Step(nodes, self.layers[0].method, f"{self.layers[0].detail}, in strips with {later}")

    def stages(self, places: Places, batch: int) -> list[Stage]:
        return [[self._task(places, lines) for lines in self._strips(batch)]]

    def gain(self) -> float:
        """The cycles saved on memory, less those spent on lines that neighbouring strips both compute."""
        strips = self._strips(1)
        if len(strips) < self.threads or sum(layer.weight_bytes for layer in self.layers) > WEIGHT_BYTES:
            return -math.inf
        bands = (band for strip in strips for band in self._bands(strip))
        work = sum(layer.cycles * len(lines) / layer.output.shape[1] for layer, lines in bands)
        return CYCLES_PER_BYTE * self._bytes_between() - work + sum(layer.cycles for layer in self.layers)

    def _bytes_between(self) -> int:
        return sum(layer.output.type.nbytes for layer in self.layers[:-1])

    def _strips(self, batch: int) -> list[range]:
        count = -(-self._bytes_between() // STRIP_BYTES)
        return split(range(batch * self.output.shape[1]), round_up(batch * count, self.threads))

    def _bands(self, lines: range) -> list[tuple[BandedLayer, range]]:
        """The lines that each layer must compute for these of the last."""
        bands = [lines]
        for layer in self.layers[:0:-1]:
            bands.insert(0, layer.lines_read(bands[0]))
        return list(zip(self.layers, bands, strict=True))

    def _task(self, places: Places, lines: range) -> Task:
        bands, local = self._bands(lines), {}
        for layer, band in bands[:-1]:
            width = layer.output.shape[2]
            local[layer.output] = Place.local(range(band.start * width, band.stop * width), roomy_pitch(layer.output))
        return [call for layer, band in bands for call in layer.band(ChainMap(local, places), band)]  # type: ignore[arg-type]


def join_into_strips(region: Graph, layers: Sequence[Layer]) -> list[Layer | Strips]:
    """`layers`, with neighbours joined into strips in the way that gains most."""
    # For each beginning of `layers`: the best gain, what that ends in, and how many layers come before it.
    best: list[tuple[float, Layer | Strips, int]] = [(0, layers[0], 0)]
    run: list[BandedLayer] = []
    for index, layer in enumerate(layers):
        joins = bool(run) and region.only_reader(run[-1].output) is layer.node
        run = [*run[1 - LONGEST :] * joins, layer] if isinstance(layer, BandedLayer) and _may_join(layer) else []
        best.append((best[index][0], layer, index))
        for length in range(2, len(run) + 1):
            strips, earlier = Strips(run[-length:]), index + 1 - length
            if (gain := best[earlier][0] + strips.gain()) > best[-1][0]:
                best[-1] = gain, strips, earlier
    joined, count = [], len(layers)
    while count:
        _, last, count = best[count]
        joined.append(last)
    return joined[::-1]


def _may_join(layer: Layer) -> bool:
    """A layer with a method hint stays a step of its own, so that the plan can show its method."""
    return isinstance(layer.node.op, ops.Conv | ops.Pool) and layer.node.method_hint is None
