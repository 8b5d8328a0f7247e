import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.neon.checks import verify
from tests.random_graphs import CHANNEL_MOVES, MOVES, SUMS, random_case
from zoo.graph import DType

runs = given(seed=st.integers(0, 2**32), threads=st.integers(2, 16), batch=st.integers(1, 9))


@pytest.mark.parametrize("dtype", [DType.F32, DType.U8])
@settings(max_examples=40)
@runs
def test_elements_that_are_only_moved_arrive_exactly(dtype, seed, threads, batch):
    verify(random_case(seed, MOVES + CHANNEL_MOVES, batch=batch, dtype=dtype), [threads], nonfinite=False)


@settings(max_examples=30)
@runs
def test_any_operators_agree_with_the_reference(seed, threads, batch):
    verify(random_case(seed, MOVES + SUMS, batch=batch), [threads], nonfinite=False)
