"""Seeded sizes that fall below, at and above the vector widths and tiles that kernels use."""

import random
import zlib
from collections.abc import Callable, Sequence
from functools import partial
from typing import Any

from zoo.graph import Shape, Tensor
from zoo.testing.case import Case

CHANNELS = (1, 2, 3, 4, 5, 7, 8, 9, 15, 16, 17, 24, 31, 32, 33, 40, 48, 63, 64, 65, 96, 127, 128, 130)
SIDES = (1, 2, 3, 4, 5, 6, 7, 8, 9, 11, 12, 13, 14, 15, 16, 17, 19, 23, 28, 31)
BATCHES = (2, 2, 2, 2, 3, 3, 5, 9)


class Dice(random.Random):
    def __init__(self, topic: str) -> None:
        super().__init__(zlib.crc32(topic.encode()))

    def map(self, channels: int, least: int = 1) -> Shape:
        """Deep maps are narrower, as in real networks, which keeps each case to milliseconds."""
        sides = [side for side in SIDES if least <= side <= max(least + 2, 31 if channels < 40 else 17)]
        return self.choice(sides), self.choice(sides), channels

    def each(self, choices: Sequence[int]) -> list[int]:
        """All of `choices`, in an order of their own."""
        return self.sample(choices, len(choices))


def layer_case(
    label: str, layer: Callable[..., Tensor], shape: Shape, case: dict[str, Any] | None = None, **arguments: Any
) -> Case:
    """One layer on one input, named after its arguments. `case` holds any other fields of the `Case`."""
    words = [label, _spell(shape), *(key if value is True else key + _spell(value) for key, value in arguments.items())]
    return Case("-".join(filter(None, words)), partial(layer, **arguments), [shape], **(case or {}))


def _spell(value: object) -> str:
    return "x".join(map(_spell, value)) if isinstance(value, tuple) else str(value).lower()
