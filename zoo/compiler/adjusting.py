"""Lazy changes to a filter's weights or bias, by one number for each output."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from zoo.graph import Tensor, lazy_constant, ops

Read = Callable[[], np.ndarray]


def by_output(function: np.ufunc, source: Tensor, numbers: Read) -> Tensor:
    """function(source, numbers) as a constant, where `numbers` gives one value, or one for each index of axis 0."""
    assert isinstance(source.op, ops.Constant)
    return lazy_constant(_Adjusted(source.op.read, function, numbers), source.type, source.name)


@dataclass(frozen=True, eq=False)
class _Adjusted:
    source: Read
    function: np.ufunc
    numbers: Read

    def __call__(self) -> np.ndarray:
        changes = [self]  # gathered in a loop, since any number of layers may fold into one filter
        while isinstance(changes[-1].source, _Adjusted):
            changes.append(changes[-1].source)
        values = changes[-1].source()
        for change in reversed(changes):
            values = change.function(values, change.numbers().reshape(-1, *[1] * (values.ndim - 1)))
        return values
