"""The host's side of gemm.cl: packs the weights, and fixes the order in which a layer's sums are taken."""

from collections.abc import Iterator, Mapping

import numpy as np

from zoo.graph import DType, TensorType, encode, ops
from zoo_opencl.device import Device
from zoo_opencl.filters import EXACT_TERMS, Filter, padded
from zoo_opencl.launch import Launch, Place, Stage, Values, ceil_div
from zoo_opencl.task import Operand
from zoo_opencl.tiles import Product, plan_depth, rank_tiles


def suits_matrix_unit(device: Device, layer: Filter, x: Operand) -> bool:
    """The matrix unit takes narrow numbers as they are stored, 16 bytes at a time, and signed bytes as weights."""
    if not device.has_ptx or x.stored == DType.F32 or layer.inputs * x.stored.storage.itemsize % 16:
        return False
    if layer.is_integer:
        weights = layer.weights()
        return bool(weights.min() >= -128 and weights.max() <= 127)
    return True


def gemm(device: Device, layer: Filter, x: Operand, results: Mapping[str, Place], epilogue: Values, mma: bool) -> Stage:
    """`mma` asks for the matrix unit."""
    groups, quads = layer.op.groups, ceil_div(layer.outputs, 4)
    unit = 16 // x.stored.storage.itemsize if mma else 4
    tap_units = ceil_div(layer.inputs, unit)
    words = 4 * tap_units * layer.taps
    runs, run = plan_depth(device, Product(layer.pixels, quads, groups, words, mma))

    weights = layer.weights()
    correction = None
    if mma and layer.x.quantization:  # it multiplies bytes, not steps
        correction = -layer.x.quantization.offset * weights.sum(axis=(1, 2, 3), dtype=np.float64).astype(np.int64)
    w = _pack(device, layer, weights, unit, runs * run, mma)
    places = {"x": x.place, "w": w.place, "channels": device.upload(layer.channels(groups, correction)), **results}
    transposed = isinstance(layer.op, ops.Deconv)
    pointwise = layer.taps == 1 and layer.op == ops.Conv(dilation=layer.op.dilation, groups=groups)
    traits = {"unit": unit, "pointwise": pointwise, "transposed": transposed, "padded_depth": runs * run > words}
    values = (
        layer.describe()
        | x.describe("x", layer.inputs % 4 == 0)
        | w.describe("w", True)
        | epilogue
        | Values({"matrix_unit": mma}, traits, {"tap_units": tap_units})
    )
    # Integer sums come out the same in any order, so their runs need only be short enough to be exact.
    longest_run = (runs * run if mma else EXACT_TERMS) if layer.is_integer else run
    pixels = layer.pixels

    def candidates(batch: int) -> Iterator[Launch]:
        product = Product(batch * pixels, quads, groups, runs * run, mma)
        for tile in rank_tiles(device, product, runs, longest_run):
            steps, run_steps = product.words // tile.slices // tile.depth, longest_run // tile.depth
            sizes = {"pixels": product.rows, "steps": steps, "run_steps": min(run_steps, steps)}
            tiled = values | Values(tile._asdict() | {"band": tile.band(mma)}, {"many_runs": run_steps < steps}, sizes)
            yield Launch("gemm", places, tiled, tile.count(product) * tile.items, tile.items, str(tile))

    return candidates


def _pack(device: Device, layer: Filter, weights: np.ndarray, unit: int, words: int, mma: bool) -> Operand:
    """(group, word, output), where words run over taps, then inputs. A half holds any difference of two bytes."""
    if layer.is_integer:
        stored = weights.astype(np.int8 if mma else np.float16)
    else:
        stored = encode(weights, TensorType((), layer.y.dtype))
    by_tap = stored.reshape(layer.op.groups, layer.outputs, layer.inputs, layer.taps).transpose(0, 1, 3, 2)
    by_tap = padded(by_tap, {1: 4, 3: unit})
    by_word = np.ascontiguousarray(by_tap).reshape(*by_tap.shape[:2], -1)
    if mma:
        by_word = by_word.view(np.uint32)
    dtype = DType.F32 if mma else DType.F16 if layer.is_integer else layer.y.dtype
    return Operand(device.upload(padded(by_word, {2: words}).transpose(0, 2, 1)), TensorType((), dtype), dtype)
