"""Transposed convolution, on the tiled kernel."""

import math
from dataclasses import replace
from itertools import product
from typing import NamedTuple

import numpy as np

from zoo.backend import Group
from zoo.graph import Tensor, digest_of, lazy_constant, ops
from zoo_neon.cpu import LANES
from zoo_neon.packing.panels import pack_panels
from zoo_neon.packing.weights import Weights
from zoo_neon.planning.addresses import Place
from zoo_neon.planning.context import Context
from zoo_neon.planning.epilogue import EpiloguePlan
from zoo_neon.planning.gemm import Multiplication
from zoo_neon.planning.layers.base import Layer, Places, pixels_of
from zoo_neon.planning.strided import Copier, TypedView
from zoo_neon.planning.tasks import Stage, side_by_side
from zoo_neon.planning.windows import Axis, Windows

MOST_SUBPIXEL_OUTPUTS = LANES // 4


class _Phase(NamedTuple):
    """Along one axis, the outputs that are a whole number of strides apart."""

    taps: tuple[int, ...]  # that reach them
    sources: Axis
    targets: Axis


class Deconvolution(Layer):
    """Output pixels of one phase of the stride take the same few taps, so each phase is a convolution of its own."""

    method = "gemm"

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        op, x, weights = self.node.op, self.x, Weights.of(self.node)
        assert isinstance(op, ops.Deconv)
        self.phases: list[tuple[EpiloguePlan, Multiplication]] = []
        for down, across in product(self._phases(op, 0), self._phases(op, 1)):
            panels = context.packed(pack_panels, weights, x.dtype, op.groups, False, False, (down.taps, across.taps))
            epilogue = EpiloguePlan.of(group, context, panels.bias)
            sources, targets = Windows(down.sources, across.sources), Windows(down.targets, across.targets)
            self.phases.append((epilogue, Multiplication(x, sources, panels, epilogue, context, targets)))
        self.detail = f"in {len(self.phases)} phases"

    def _phases(self, op: ops.Deconv, axis: int) -> list[_Phase]:
        side, out_side = self.x.shape[1 + axis], self.node.shape[1 + axis]
        stride, before = op.stride[axis], op.padding[axis][0]
        phases = []
        for first in range(min(stride, out_side)):
            # Where each tap reads for this phase's first output, in an input that is spread out by the stride.
            reads = [first + before - tap * op.dilation[axis] for tap in range(self.node.inputs[1].shape[2 + axis])]
            taps = tuple(tap for tap, read in enumerate(reads) if read % stride == 0)
            length = len(range(first, out_side, stride))
            sources = Axis(side, length, 1, tuple(reads[tap] // stride for tap in taps))
            phases.append(_Phase(taps, sources, Axis(out_side, length, stride, (first,))))
        return phases

    def stages(self, places: Places) -> list[Stage]:
        x, out, residual = places[self.x], places[self.output], self.residual_place(places)
        stages = [
            multiplication.stage(x, epilogue.arguments(out, residual), by_columns=False)
            for epilogue, multiplication in self.phases
        ]
        return [side_by_side(stages)]  # so that the phases find each other's inputs and outputs in cache


class SubpixelConvolution(Layer):
    """A 1x1 convolution that has every phase's outputs as its channels, and then a pixel shuffle.

    It is for a filter as large as its stride, and so few outputs that a phase alone would leave most lanes idle.
    """

    method = "gemm"

    @staticmethod
    def suits(group: Group) -> bool:
        op, (outputs, _, *size) = group.head.op, group.head.inputs[1].shape
        phases_share_inputs = op == ops.Deconv(stride=(size[0], size[1])) and math.prod(size) > 1
        only_activates = all(isinstance(node.op, ops.Unary) for node in group.nodes[1:])
        return phases_share_inputs and only_activates and outputs <= MOST_SUBPIXEL_OUTPUTS

    def __init__(self, group: Group, context: Context) -> None:
        super().__init__(group, context)
        weights = Weights.of(self.node)
        self.stride = weights.filters.shape[2:]
        weights = weights._replace(filters=self._by_phase(weights.filters), bias=self._by_phase(weights.bias))
        panels = context.packed(pack_panels, weights, self.x.dtype)
        self.epilogue = EpiloguePlan.of(group, context, panels.bias)
        self.multiplication = Multiplication(self.x, Windows.each_of(pixels_of(self.x)), panels, self.epilogue, context)
        self.detail = f"{self.multiplication}, with a pixel shuffle"

    def _by_phase(self, constant: Tensor) -> Tensor:
        """The filters or the bias, with an output for each phase and channel."""
        phases, quantization = math.prod(self.stride), constant.type.quantization
        shape = (phases * constant.shape[0], *constant.shape[1:2])
        if quantization and isinstance(quantization.scale, tuple):
            quantization = replace(quantization, scale=quantization.scale * phases)

        def read() -> np.ndarray:
            values = constant.read()
            return np.tile(values, phases) if values.ndim == 1 else values.transpose(2, 3, 0, 1).reshape(shape)

        type = replace(constant.type, shape=shape, quantization=quantization)
        return lazy_constant(read, type, constant.name, lambda: digest_of("by phase", constant.digest))

    def stages(self, places: Places) -> list[Stage]:
        context, out, dtype = self.context, places[self.output], self.output.dtype
        (_, height, width, _), (down, across), channels = self.x.shape, self.stride, self.output.shape[3]
        lines, pixel_bytes = context.batch * height, channels * dtype.storage.itemsize
        pitch = down * across * pixel_bytes
        phases = context.space.map(lines * width * pitch)
        multiply = self.multiplication.stage(places[self.x], self.epilogue.arguments(Place(phases, pitch)), False)
        source = TypedView.of(Place(phases, pixel_bytes), (lines, width, down, across, channels), dtype)
        target = TypedView.of(out, (lines, down, width, across, channels), dtype)
        return [multiply, Copier(self.output, self.output, context).copy(source.transpose((0, 2, 1, 3, 4)), target)]
