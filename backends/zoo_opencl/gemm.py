"""The host's side of gemm.cl: packs the weights, and fixes the order in which a layer's sums are taken."""

from collections.abc import Iterator, Mapping

import numpy as np

from zoo.backend import ceil_div
from zoo.graph import DType, TensorType, encode, ops
from zoo_opencl.conv_layer import EXACT_TERMS, ConvLayer, padded
from zoo_opencl.device import Device
from zoo_opencl.fused_layer import Operand
from zoo_opencl.launch import Launch, Place, Values
from zoo_opencl.tiles import Product, plan_depth, rank_tiles


def suits_matrix_unit(device: Device, layer: ConvLayer, x: Operand) -> bool:
    """The matrix unit takes narrow numbers as they are stored, 16 bytes at a time, and signed bytes as weights."""
    if not device.has_ptx or x.stored == DType.F32 or layer.inputs * x.stored.storage.itemsize % 16:
        return False
    if layer.is_integer:
        weights = layer.weights()
        return bool(weights.min() >= -128 and weights.max() <= 127)
    return True


class Gemm:
    """A `Launcher`. `mma` asks for the matrix unit."""

    def __init__(
        self, device: Device, layer: ConvLayer, x: Operand, results: Mapping[str, Place], epilogue: Values, mma: bool
    ) -> None:
        groups = layer.op.groups
        unit = 16 // x.stored.storage.itemsize if mma else 4
        tap_units = ceil_div(layer.inputs, unit)
        self.device, self.unit = device, unit
        self.image = Product(layer.pixels, ceil_div(layer.outputs, 4), groups, 4 * tap_units * layer.taps, mma)
        self.runs, self.run = plan_depth(device, self.image)
        # Integer sums come out the same in any order, so their runs need only be short enough to be exact.
        self.longest_run = self.run
        if layer.is_integer:
            self.longest_run = self.runs * self.run if mma else EXACT_TERMS

        weights, correction = layer.weights(), None
        if mma and layer.x.quantization:  # it multiplies bytes, not steps
            correction = -layer.x.quantization.offset * weights.sum(axis=(1, 2, 3), dtype=np.float64).astype(np.int64)
        packed, dtype = _pack(layer, weights, unit, self.runs * self.run, mma)
        w = Operand(device.upload(packed, layer.channels(groups, correction)), TensorType((), dtype), dtype)
        self.places = {"x": x.place, "taps": None, "w": w.place, **results}
        traits = {
            "pointwise": layer.is_pointwise,
            "transposed": isinstance(layer.op, ops.Deconv),
            "unit": unit,
            "tap_units": tap_units,
            "words": self.runs * self.run,
            "channels_at": packed.nbytes // 16,
        }
        self.values = layer.describe() | x.describe("x", layer.inputs % 4 == 0) | w.describe("w", True) | epilogue
        self.values |= Values({"matrix_unit": mma}, traits)

    def __call__(self, batch: int, after_depthwise: bool = False) -> Iterator[Launch]:
        gathered = self.unit // 4 if after_depthwise else 0
        product = self.image._replace(rows=batch * self.image.rows, gathered=gathered)
        for tile in rank_tiles(self.device, product, self.runs, self.run, self.longest_run):
            steps = tile.steps(product, self.run)
            run_steps = min(self.longest_run // tile.depth, steps)
            fixed = tile._asdict() | {"after_depthwise": after_depthwise, "unit_pieces": product.gathered or 1}
            traits = {
                "steps": steps,
                "run_steps": run_steps,
                "many_runs": run_steps < steps,
                "padded_depth": tile.slices * steps * tile.depth > product.words,
                "whole_rows": product.rows % tile.height == 0,
            }
            values = self.values | Values(fixed, traits, {"pixels": product.rows})
            items = tile.count(product) * tile.items
            yield Launch("gemm", self.places, values, items, tile.items, tile.registers, str(tile))


def _pack(layer: ConvLayer, weights: np.ndarray, unit: int, words: int, mma: bool) -> tuple[np.ndarray, DType]:
    """(group, word, output), where words run over taps, then inputs, and the type as which to read them."""
    dtype = DType.F16 if layer.is_integer else layer.y.dtype  # a half holds any difference of two bytes
    stored = weights.astype(np.int8) if mma and layer.is_integer else encode(weights, TensorType((), dtype))
    by_tap = stored.reshape(layer.op.groups, layer.outputs, layer.inputs, layer.taps).transpose(0, 1, 3, 2)
    by_tap = padded(by_tap, {1: 4, 3: unit})
    by_word = np.ascontiguousarray(by_tap).reshape(*by_tap.shape[:2], -1)
    by_word = padded(by_word.view(np.uint32) if mma else by_word, {2: words})
    return by_word.transpose(0, 2, 1), DType.F32 if mma else dtype
