"""The host's side of attention.cl and batch_matmul.cl: the products in which both sides are activations."""

import math
from collections.abc import Iterator, Mapping

import numpy as np

from zoo.backend import View, ceil_div, row_major_strides
from zoo.graph import DType, ops
from zoo_opencl.device import Device
from zoo_opencl.fused_layer import FLOATS, FusedLayer, Operand, to_float32
from zoo_opencl.launch import Launch, Launcher, Place, Values

# Work groups, as items down and across, each of which holds 4 x 4 sums. Those across decide the order of the sums.
WIDE_TEAMS = ((8, 16), (4, 16))
NARROW_TEAMS = ((8, 8), (4, 8), (2, 4), (1, 1))


def batch_matmul(fused: FusedLayer) -> list[Launcher]:
    x, other = map(fused.operand, fused.node.inputs)
    *leading, rows, columns = fused.node.shape
    depth = x.type.shape[-1]
    places = {"x": x.place, "other": other.place, **fused.results}
    values = x.describe("x", depth % 4 == 0) | other.describe("other", columns % 4 == 0)
    values |= fused.epilogue(columns % 4 == 0) | Values(traits={"depth_count": depth})
    return [_in_blocks(fused.device, "batch_matmul", places, values, math.prod(leading), rows, columns)]


def attention(fused: FusedLayer, op: ops.Attention) -> list[Launcher]:
    queries, keys, values = map(fused.operand, fused.node.inputs[:3])
    *leading, rows, channels = queries.type.shape
    tokens, width, value_width = keys.type.shape[-2], channels // op.heads, values.type.shape[-1] // op.heads
    bias_places, bias = _bias(fused, (*leading, op.heads, rows, tokens))
    places = {"queries": queries.place, "keys": keys.place, "values": values.place, **bias_places, **fused.results}
    traits = {"heads": op.heads, "head_width": width, "depth_count": tokens}
    told = (
        queries.describe("queries", width % 4 == 0)
        | keys.describe("keys", width % 4 == 0)
        | values.describe("values", value_width % 4 == 0)
        | bias
        | fused.epilogue(value_width % 4 == 0)
        | Values(traits=traits, passed={"scale": to_float32(op.scale)})
    )
    return [_in_blocks(fused.device, "attention", places, told, math.prod(leading) * op.heads, rows, value_width)]


def _bias(fused: FusedLayer, scores: tuple[int, ...]) -> tuple[dict[str, Place], Values]:
    """The bias as it is stored, and a table of where each head's matrix starts in it."""
    has_bias = len(fused.node.inputs) > 3
    bias = fused.operand(fused.node.inputs[3]) if has_bias else Operand(None, FLOATS, DType.F32)
    *strides, pitch, step = View(0, bias.type.shape, row_major_strides(bias.type.shape)).broadcast(scores).strides
    starts = np.indices(scores[:-2]).reshape(len(strides), -1).T @ strides
    places = {"bias": bias.place, "bias_starts": fused.device.upload(starts.astype(np.int32))}
    traits = {"has_bias": has_bias, "bias_matrices": len(starts), "bias_pitch": pitch, "bias_repeats": step == 0}
    return places, bias.describe("bias", False) | Values(traits=traits)


def _in_blocks(
    device: Device, kernel: str, places: Mapping[str, Place], values: Values, matrices: int, rows: int, columns: int
) -> Launcher:
    """A work group for each block of each of an image's results, which are `matrices` of `rows` x `columns`."""
    values |= Values(traits={"row_count": rows, "column_count": columns})
    teams = WIDE_TEAMS + NARROW_TEAMS if device.is_gpu and columns > 32 else NARROW_TEAMS

    def candidates(batch: int) -> Iterator[Launch]:
        for down, across in teams:
            if (group := down * across) <= device.max_group:
                blocks = batch * matrices * ceil_div(rows, 4 * down) * ceil_div(columns, 4 * across)
                team = values | Values({"down": down, "across": across})
                yield Launch(kernel, places, team, blocks * group, group, label=f"{down}x{across} items")

    return candidates
