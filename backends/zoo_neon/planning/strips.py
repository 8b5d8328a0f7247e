"""Runs a chain of layers a strip of lines at a time, so that the maps between them never leave a core's own cache."""

import math
from collections.abc import Sequence
from typing import NamedTuple

from zoo.backend import Step, ceil_div, round_up
from zoo.graph import Graph, ops
from zoo_neon.caches import CACHES
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.layers.base import BandedLayer, Layer, Places
from zoo_neon.planning.placement import roomy_pitch
from zoo_neon.planning.tasks import Stage, split

STRIP_BYTES = CACHES.second_level // 2  # of the maps between a strip's layers
WEIGHT_BYTES = CACHES.second_level * 5 // 4  # the most for a chain, since every strip reads them all
LONGEST_CHAIN = 4  # in layers
CYCLES_PER_BYTE = 0.1  # to write a map out to the shared cache and read it back


class Strips:
    def __init__(self, layers: Sequence[BandedLayer]) -> None:
        self.layers, self.context = layers, layers[0].context
        self._bytes_between = sum(layer.output.type.nbytes for layer in layers[:-1])

    @property
    def step(self) -> Step:
        nodes = tuple(node for layer in self.layers for node in layer.step.nodes)
        later = ", ".join(f"{layer.method} {layer.detail}".strip() for layer in self.layers[1:])
        return Step(nodes, self.layers[0].method, f"{self.layers[0].detail}, in strips with {later}".lstrip(", "))

    def stages(self, places: Places) -> list[Stage]:
        bands = self._bands(self._strips(self.context.batch))
        stage: Stage = [[] for _ in bands[0]]
        sources = [places[self.layers[0].x]] * len(stage)
        for index, layer in enumerate(self.layers):
            is_last = layer is self.layers[-1]
            outs = [places[layer.output]] * len(stage) if is_last else self._local_places(index, bands[index])
            residual = layer.residual_place(places)
            layer.find_operands(places)
            for task, x, out, lines in zip(stage, sources, outs, bands[index], strict=True):
                task += layer.band(x, out, residual, lines)
            sources = outs
        return [stage]

    def gain(self) -> float:
        """The cycles saved on memory, less those spent on lines that neighbouring strips both compute."""
        strips = self._strips(1)
        if len(strips) < self.context.threads or sum(layer.weight_bytes for layer in self.layers) > WEIGHT_BYTES:
            return -math.inf
        gain = CYCLES_PER_BYTE * self._bytes_between
        for layer, bands in zip(self.layers, self._bands(strips), strict=True):
            height = layer.output.shape[1]
            gain -= layer.cycles * (sum(map(len, bands)) - height) / height
        return gain

    def _strips(self, batch: int) -> list[range]:
        count = round_up(batch * ceil_div(self._bytes_between, STRIP_BYTES), self.context.threads)
        return split(range(batch * self.layers[-1].output.shape[1]), count)

    def _bands(self, strips: list[range]) -> list[list[range]]:
        """For each layer, the lines that it must compute for each strip of the last."""
        bands = [strips]
        for layer in reversed(self.layers[1:]):
            bands.insert(0, list(map(layer.windows.lines_read, bands[0])))
        return bands

    def _local_places(self, index: int, bands: list[range]) -> list[Place]:
        """Room for each band alone, whose lines keep their numbers. Layers write to two buffers in turn."""
        output = self.layers[index].output
        pitch = roomy_pitch(output)
        line_bytes = output.shape[2] * pitch
        start = self.context.space.local(("band", index % 2), max(map(len, bands)) * line_bytes)
        return [Place(start - band.start * line_bytes, pitch) for band in bands]


class _Choice(NamedTuple):
    """The best way to run the layers up to some point."""

    gain: float
    last: Layer | Strips
    layers_before: int  # that last step


def join_into_strips(region: Graph, layers: Sequence[Layer]) -> list[Layer | Strips]:
    """`layers`, with neighbours joined into strips in the way that gains most."""
    best = [_Choice(0, layers[0], 0)]  # by the number of layers
    chain: list[BandedLayer] = []
    for index, layer in enumerate(layers):
        if not (isinstance(layer, BandedLayer) and _may_join(layer)):
            chain = []
        elif chain and chain[-1].output is layer.x and region.only_reader(layer.x):
            chain = [*chain, layer][-LONGEST_CHAIN:]
        else:
            chain = [layer]
        choice = _Choice(best[index].gain, layer, index)
        for length in range(2, len(chain) + 1):
            strips, before = Strips(chain[-length:]), index + 1 - length
            gain = best[before].gain + strips.gain()
            if gain > choice.gain:
                choice = _Choice(gain, strips, before)
        best.append(choice)
    joined, count = [], len(layers)
    while count:
        joined.append(best[count].last)
        count = best[count].layers_before
    return joined[::-1]


def _may_join(layer: Layer) -> bool:
    """A layer with a method hint stays a step of its own, so that the plan can show its method."""
    return isinstance(layer.node.op, ops.Conv | ops.Pool | ops.Unary | ops.Binary) and layer.node.method_hint is None
