"""Lazy changes to a filter's weights or bias, by one number for each output."""

from dataclasses import dataclass

import numpy as np

from zoo.graph import Tensor, digest_of, lazy_constant, ops


def by_output(function: np.ufunc, source: Tensor, numbers: Tensor) -> Tensor:
    """function(source, numbers), where the constant `numbers` has one value, or one for each index of axis 0."""
    assert isinstance(source.op, ops.Constant)
    # Any number of layers may fold into one filter, so changes make a flat list, and never nest.
    earlier = source.op.read if isinstance(source.op.read, _Adjusted) else _Adjusted(source, ())
    adjusted = _Adjusted(earlier.source, (*earlier.changes, (function, numbers)))
    return lazy_constant(adjusted, source.type, source.name, adjusted.digest)


@dataclass(frozen=True, eq=False)
class _Adjusted:
    source: Tensor
    changes: tuple[tuple[np.ufunc, Tensor], ...]

    def __call__(self) -> np.ndarray:
        values = self.source.read()
        for function, numbers in self.changes:
            values = function(values, numbers.read().reshape(-1, *[1] * (values.ndim - 1)))
        return values

    def digest(self) -> bytes:
        return digest_of(self.source.digest, [(function.__name__, x.digest) for function, x in self.changes])
