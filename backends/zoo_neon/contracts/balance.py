"""Copies each window into one row, balanced for the `Paired` instruction."""

from dataclasses import dataclass
from typing import NamedTuple

from zoo_neon.contracts import Pointer, Spec
from zoo_neon.contracts.indirection import Source

# In front of each row lie two floats: what it was divided by, and the sum of its pairs' products.
# That is NaN for a row whose pairs would lose accuracy, such as one with two huge neighbours. It is summed plainly.
ROW_SCALE, ROW_TERM = -8, -4


@dataclass(frozen=True)
class Balance(Spec):
    """Rows are windows, and columns are groups."""

    source = "balance:balance"
    pointwise: bool  # each row reads its own pixel, so no table is needed


class BalanceArguments(NamedTuple):
    source: Source
    inputs: int  # in a tap
    length: int  # of a row, which is whole words
    group_stride: int  # of the source and the result alike
    input_scales: Pointer  # (groups, length)
    pair_marks: Pointer  # 1 for the first input of a pair, and otherwise 0
    out: Pointer  # with room for a vector more than each row
    out_pitch: int
