"""What the host needs to know of an operator."""

import math
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any

from zoo import limits


@dataclass(frozen=True)
class Kernel:
    compute: Callable[..., Any]  # from the options and an array for each input, an array or a list of them
    sized_by: tuple[int, ...] = ()  # the inputs whose values, and not just shapes, decide the results' shapes
    only_compares: bool = False  # so 8-bit steps serve as well as the values that they stand for
    on_stored: bool = False  # it takes and gives the stored integers, whatever scales its tensors have


def require_room(shape: Iterable[int]) -> None:
    """Before making a result that may be far larger than the inputs."""
    limits.enforce("Its result", 4 * math.prod(map(int, shape)), limits.TENSOR_BYTES, "bytes")
