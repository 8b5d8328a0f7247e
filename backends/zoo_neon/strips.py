"""Runs a chain of layers a strip of lines at a time, so that the maps between them never leave a core's own cache."""

from collections import ChainMap
from collections.abc import Sequence

from zoo.backend import Step
from zoo.graph import Graph, ops
from zoo_neon.kernels.cpu import VECTORS
from zoo_neon.layers.base import BandedLayer, Layer, Places, split
from zoo_neon.memory import Place, round_up
from zoo_neon.placement import roomy_pitch
from zoo_neon.schedule import Stage, Task

STRIP_BYTES = VECTORS.cache_bytes // 2
WEIGHT_BYTES = VECTORS.cache_bytes // 2
WORTHWHILE_BYTES = VECTORS.cache_bytes // 2  # a smaller map stays in cache anyway
MOST_REPEATED = 0.2  # neighbouring strips both compute the lines that their windows share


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
        return [*self.layers[0].prelude(places, batch), [self._task(places, lines) for lines in self._strips(batch)]]

    def pays(self) -> bool:
        """Whether there are strips enough, and little enough is computed twice."""
        strips = self._strips(1)
        shares = ([len(lines) / layer.output.shape[1] for layer, lines in self._bands(strip)] for strip in strips)
        work = sum(layer.cycles * share for row in shares for layer, share in zip(self.layers, row, strict=True))
        few_repeats = work <= (1 + MOST_REPEATED) * sum(layer.cycles for layer in self.layers)
        return len(strips) >= self.threads and few_repeats and sum(x.weight_bytes for x in self.layers) <= WEIGHT_BYTES

    def _strips(self, batch: int) -> list[range]:
        count = -(-sum(layer.output.type.nbytes for layer in self.layers[:-1]) // STRIP_BYTES)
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


def chain(region: Graph, layers: Sequence[Layer]) -> list[Layer | Strips]:
    """`layers`, with each run that gains by it joined into strips."""
    runs: list[Layer | Strips] = []
    for layer in layers:
        earlier = (runs[-1].layers if isinstance(runs[-1], Strips) else runs[-1:]) if runs else []
        if earlier and _feeds(region, earlier[-1], layer) and (longer := Strips([*earlier, layer])).pays():  # type: ignore[arg-type, list-item]
            runs[-1] = longer
        else:
            runs.append(layer)
    return runs


def _feeds(region: Graph, first: Layer, second: Layer) -> bool:
    between = first.output
    banded = all(isinstance(x, BandedLayer) and isinstance(x.node.op, ops.Conv | ops.Pool) for x in (first, second))
    unhinted = first.node.method_hint is None and second.node.method_hint is None
    private = region.only_reader(between) is second.node and between.type.nbytes > WORTHWHILE_BYTES
    return banded and unhinted and private and getattr(second, "margins", None) is None
