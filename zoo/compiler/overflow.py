"""A value that overflows f16 is stored as NaN. This tells the user so, and keeps a host node from hiding it."""

import warnings
from collections.abc import Mapping
from typing import Any

import numpy as np

from zoo.errors import Error, Notice
from zoo.graph import DType, Graph, Tensor, ops

_ADVICE = (
    "Finite inputs gave NaN, most likely because a value passed 65,504, the limit of f16. "
    "Use dtype='bf16', which has the range of f32. `zoo compare` names the layer."
)


class OverflowWatch:
    """`reported` holds what the user has been told about this model."""

    def __init__(self, graph: Graph, reported: set[str]) -> None:
        self._inputs, self._reported = graph.inputs, reported
        self.has_f16 = any(node.dtype == DType.F16 for node in graph.nodes)
        self._outputs = graph.outputs if self.has_f16 else ()
        self._hosted = [node for node in graph.nodes if self.has_f16 and isinstance(node.op, ops.Host)]

    def check(self, values: Mapping[Tensor, Any]) -> None:
        """`values` has what one run passed between its regions."""
        for node in self._hosted:  # an ArgMax, say, would make a finite wrong answer of it
            if any(_has_nan(values.get(x)) for x in node.inputs) and self._began_finite(values):
                raise Error(f"Layer {node.name!r} ({node.op.kind}) cannot give a right answer. {_ADVICE}")
        if _ADVICE in self._reported:
            return
        if any(_has_nan(values.get(x)) for x in self._outputs) and self._began_finite(values):
            self._reported.add(_ADVICE)
            warnings.warn(_ADVICE, Notice, stacklevel=5)

    def _began_finite(self, values: Mapping[Tensor, Any]) -> bool:
        return all(np.isfinite(values[x]).all() for x in self._inputs if _is_float_array(values[x]))


def _has_nan(value: Any) -> bool:
    return _is_float_array(value) and bool(np.isnan(value).any())


def _is_float_array(value: object) -> bool:
    """An array that stays on a device is left alone, since reading it would wait for the device."""
    return isinstance(value, np.ndarray) and value.dtype.kind == "f"
