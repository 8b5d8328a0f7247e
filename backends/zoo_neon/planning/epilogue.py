"""A group's activations, residual and rounding, as `kernels.epilogue` is told them."""

import math
from collections.abc import Sequence
from functools import lru_cache

import numpy as np

from zoo.backend import Group
from zoo.graph import DType, Quantization, Tensor, TensorType, encode, ops
from zoo_neon.contracts.epilogue import LAYOUT, ROLES, TAIL_ROLES, Epilogue, EpilogueArguments, Parameters, TailStep
from zoo_neon.packing.weights import Bias, TailRows, pack_tail
from zoo_neon.planning.addresses import NOWHERE, Place
from zoo_neon.planning.context import Context

_NO_BIAS = Bias()
_NO_PARAMETERS = LAYOUT.pack(*Parameters())


class EpiloguePlan:
    def __init__(
        self, tensors: dict[str, Tensor | None], dtype: DType, context: Context, bias: Bias, tail: Sequence[Tensor] = ()
    ) -> None:
        """`tensors` has those of the `ROLES` that there are, and `dtype` is the output's."""
        self._dtype, self._bias, self._discard = dtype, bias, context.space.discard
        tensors |= zip(TAIL_ROLES, tail, strict=False)
        parameters = {role: found for role, x in tensors.items() if x and (found := _parameters(x))}
        self._clips = False
        for role, follower in (("head", "before"), ("add", "after")):
            x, clip = tensors.get(role), tensors.get(follower)
            if x and clip and x.type.quantization and x.type == clip.type and _function(clip) == "clip":
                # The result is clamped to its type's range anyway, so the clip only narrows that.
                low, high = _levels(parameters[follower].a, parameters[follower].b, x.type.quantization)
                parameters[role] = parameters[role]._replace(low=low, high=high)
                tensors[follower] = None
                self._clips |= high - low < 255
        self._before, self._after = _function(tensors.get("before")), _function(tensors.get("after"))
        self._residual = tensors.get("add") is not None
        self._signed = bool(bias.multipliers) and parameters["head"].low < 0
        roles = ROLES[: ROLES.index(TAIL_ROLES[0]) + len(tail)]
        stored = [_stored(parameters[role]) if role in parameters else _NO_PARAMETERS for role in roles]
        self._parameters = context.space.constant(b"".join(stored))
        self._tail = tuple(map(_tail_step, tail))
        constants = tuple(x for node in tail for x in node.inputs if not x.batched)
        self._tail_rows = context.packed(pack_tail, constants) if constants else TailRows()
        self.needs_channels = any(step.operand == "channels" for step in self._tail)

    @classmethod
    def of(cls, group: Group, context: Context, bias: Bias = _NO_BIAS) -> "EpiloguePlan":
        head = group.head
        tensors = {"x": head.inputs[0], "head": head, "before": group.before, "add": group.add, "after": group.after}
        tensors["residual"] = group.residual
        if not bias.values:
            tensors |= zip("yz", head.inputs[1:], strict=False)
        return cls(tensors, group.output.dtype, context, bias, group.tail)

    @classmethod
    def of_copy(cls, source: Tensor, target: Tensor, context: Context) -> "EpiloguePlan":
        return cls({"x": source, "head": target}, target.dtype, context, _NO_BIAS)

    def spec(self, channels: int | None, width: int) -> Epilogue:
        """For a kernel that stores `width` channels at a time. None is any number of channels."""
        ragged = channels is None or channels % width != 0
        amplifies, late_bias = self._bias.amplifies, bool(self._bias.late)
        return Epilogue(
            self._dtype,
            self._before,
            self._residual,
            self._after,
            ragged,
            amplifies,
            self._signed,
            late_bias,
            self._tail,
            self._clips,
        )

    def arguments(self, out: Place = NOWHERE, residual: Place = NOWHERE) -> EpilogueArguments:
        bias = self._bias
        return EpilogueArguments(
            out.start,
            out.pitch,
            residual.start,
            residual.pitch,
            self._discard,
            self._parameters,
            bias.values,
            bias.multipliers,
            bias.shifts,
            bias.late,
            bias.slopes,
            bias.intercepts,
            bias.intercepts_if_negative,
            *self._tail_rows,
        )


def _function(node: Tensor | None) -> str | None:
    if node is None:
        return None
    assert isinstance(node.op, ops.Unary)
    return node.op.function


def _tail_step(node: Tensor) -> TailStep:
    assert isinstance(node.op, ops.Unary | ops.Binary)
    if isinstance(node.op, ops.Unary):
        return TailStep(node.op.function, "none")
    is_scalar = any(x.type.size == 1 for x in node.inputs if not x.batched)
    return TailStep(node.op.function, "scalar" if is_scalar else "channels", not node.inputs[0].batched)


def _stored(parameters: Parameters) -> bytes:
    zero_point = int(parameters.zero_point)
    lowest, highest = (int(level) + zero_point for level in (parameters.low, parameters.high))
    words = zero_point * 0x00010001, lowest * 0x01010101, highest * 0x01010101
    return LAYOUT.pack(*parameters[: -len(words)], *words)


def _parameters(x: Tensor) -> Parameters | None:
    """None where it has neither a function's nor a quantization's."""
    op, quantization = x.op, x.type.quantization
    if isinstance(op, ops.Unary):
        a, b = op.a, _minus_one_to_the(op.a) if op.function == "power" else op.b
    elif isinstance(op, ops.Softmax):
        a, b = op.beta, 0
    elif isinstance(op, ops.Attention):
        a, b = op.scale, 0
    elif isinstance(op, ops.Normalize):
        a, b = op.epsilon, 0
    elif quantization:
        a, b = 0, 0
    else:
        return None
    if not quantization:
        return Parameters(a, b)
    scale, zero_point = np.asarray(quantization.scale, np.float32).item(), quantization.offset
    return Parameters(a, b, scale, 1 / scale, zero_point, low=-zero_point, high=255 - zero_point)


def _minus_one_to_the(exponent: float) -> float:
    if exponent % 2 == 0:
        return 1
    return -1 if exponent % 2 == 1 else math.nan


@lru_cache(maxsize=1024)
def _levels(low: float, high: float, quantization: Quantization) -> list[int]:
    """Real bounds, as levels from the zero point."""
    stored = encode(np.array([low, high]), TensorType((), DType.U8, quantization))
    return [level - quantization.offset for level in stored.tolist()]
