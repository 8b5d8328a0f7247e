"""What every layer of one plan shares."""

from collections.abc import Callable
from functools import lru_cache
from typing import Any, TypeVar

import numpy as np

from zoo.backend import Settings
from zoo.graph import DType, Quantization, Tensor, TensorType, encode
from zoo_neon.packing.block import Offset, convert
from zoo_neon.packing.store import WeightStore
from zoo_neon.planning.addresses import Address, AddressSpace
from zoo_neon.planning.tables import Tables
from zoo_neon.planning.tasks import task_count

AnyRecord = TypeVar("AnyRecord", bound=tuple[Any, ...])


class Context:
    """No result may depend on `threads`, `batch` or `draft`.

    With `any_size`, no kernel or packing may depend on the size of a map.
    """

    def __init__(self, settings: Settings, batch: int, weights: WeightStore, draft: bool) -> None:
        """A `draft` has few tasks and no strips. It is several times quicker to plan, and a little slower to run."""
        self.threads, self.fast_math, self.any_size = settings.threads, settings.fast_math, settings.any_size
        self.batch, self.draft = batch, draft
        self.space = AddressSpace()
        self.tables = Tables(self.space, batch, self.threads)
        self._weights = weights

    def tasks_for(self, cycles: float) -> int:
        return task_count(cycles, self.threads)

    def if_fixed(self, size: int) -> int | None:
        """`size`, if the choice of a kernel may depend on it."""
        return None if self.any_size else size

    def packed(self, pack: Callable[..., AnyRecord], *arguments: Any) -> AnyRecord:
        """What `pack(*arguments)` gives, with addresses for its arrays. It is called only if that is not stored."""
        block, record = self._weights.get(pack, *arguments)
        return convert(record, Offset, self.space.block(block).__add__)

    def filled(self, x: Tensor, value: float, size: int) -> Address:
        """At least `size` bytes of the real `value`, as `x` stores it."""
        return self.space.filled(_stored(float(value).hex(), x.dtype, x.type.quantization), size)


@lru_cache(maxsize=1024)
def _stored(value: str, dtype: DType, quantization: Quantization | None) -> bytes:
    """`value` is in hexadecimal, which tells the two zeros apart."""
    return encode(np.array([float.fromhex(value)]), TensorType((), dtype, quantization)).tobytes()
