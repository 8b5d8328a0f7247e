"""Runs a 16-bit region in f32 where the CPU cannot multiply its type.

Converting at every load and store costs more than the smaller maps save. So the weights are widened once, as they are
packed, and values are rounded once, where they leave the type. All of f32's methods then apply.
"""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from zoo.backend import Step
from zoo.graph import DType, Graph, Tensor, TensorType, decode, digest_of, lazy_constant, ops
from zoo_neon import instructions
from zoo_neon.planning.tasks import Stage

_ROUNDINGS: dict[DType, Any] = {DType.BF16: "round_to_bf16", DType.F16: "round_to_f16"}  # functions of neon's own


class Widening:
    def __init__(self, region: Graph) -> None:
        weighted = {node.dtype for node in region.nodes if isinstance(node.op, ops.Filter | ops.MatMul)}
        at_ends = {x.dtype for x in (*region.inputs, *region.outputs)}
        self._dtypes = {dtype for dtype in weighted - at_ends if instructions.is_widened(dtype)}
        self._originals: dict[Tensor, Tensor] = {}
        self._left_out: list[Tensor] = []
        self.graph = region.rewrite(self._widen) if self._dtypes else region

    def restore(self, steps: Sequence[Step], stages: Sequence[list[Stage]]) -> tuple[list[Step], list[list[Stage]]]:
        """The steps of `graph` as the region's own. A conversion that was left out is a step with nothing to do."""
        all_steps: list[Step] = []
        all_stages: list[list[Stage]] = []
        waiting = set(self._left_out)
        for step, its_stages in zip(steps, stages, strict=True):
            nodes = tuple(self._originals.get(node, node) for node in step.nodes)
            for x in (x for node in nodes for x in node.inputs if x in waiting):
                waiting.remove(x)
                all_steps.append(Step((x,), "skipped", f"as this CPU multiplies {x.dtype} in f32"))
                all_stages.append([])
            all_steps.append(replace(step, nodes=nodes))
            all_stages.append(its_stages)
        return all_steps, all_stages

    def _widen(self, x: Tensor, inputs: tuple[Tensor, ...]) -> Tensor | None:
        wide_type = TensorType(x.shape) if x.dtype in self._dtypes else x.type
        if not x.inputs:
            return _widened_constant(x) if x.dtype in self._dtypes else None
        if isinstance(x.op, ops.Quantize) and x.dtype in self._dtypes:
            self._left_out.append(x)
            return inputs[0]
        leaves = isinstance(x.op, ops.Dequantize) and x.inputs[0].dtype in self._dtypes
        wide = replace(
            x, op=ops.Unary(_ROUNDINGS[x.inputs[0].dtype]) if leaves else x.op, inputs=inputs, type=wide_type
        )
        self._originals[wide] = x
        return wide


def _widened_constant(x: Tensor) -> Tensor:
    return lazy_constant(
        lambda: decode(x.read(), x.type), TensorType(x.shape), x.name, lambda: digest_of("widened", x.digest)
    )
