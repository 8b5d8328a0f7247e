from itertools import combinations

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import zoo
from zoo import limits
from zoo.backend import plan_arena


@settings(max_examples=100)
@given(st.lists(st.integers(1, 300), min_size=8, max_size=8), st.lists(st.lists(st.integers(0, 8), max_size=4)))
def test_buffers_that_live_at_once_never_overlap(sizes, steps):
    """Buffer 8 has no size: it is the caller's own."""
    arena = plan_arena(dict(enumerate(sizes)), steps, alignment=32)
    uses = {key: [index for index, step in enumerate(steps) if key in step] for key in range(8)}
    assert arena.offsets.keys() == {key for key, indices in uses.items() if indices}
    assert all(offset % 32 == 0 and offset + sizes[key] <= arena.size for key, offset in arena.offsets.items())
    for low, high in combinations(sorted(arena.offsets, key=arena.offsets.get), 2):
        if uses[low][0] <= uses[high][-1] and uses[high][0] <= uses[low][-1]:
            assert arena.offsets[low] + sizes[low] <= arena.offsets[high]


def test_a_chain_needs_two_buffers():
    assert plan_arena(dict.fromkeys(range(50), 640), [(key, key + 1) for key in range(49)]).size == 2 * 640


def test_an_arena_past_the_limit_is_refused():
    with pytest.raises(zoo.Error, match="working memory"):
        plan_arena({"a": limits.ARENA_BYTES, "b": 1}, [["a", "b"]])


def test_gaps_join_again_however_many_buffers_lived_at_once():
    count = 20_000
    steps = [*([key] for key in range(count)), range(0, count, 2), range(1, count, 2), ["whole"]]
    assert plan_arena(dict.fromkeys(range(count), 64) | {"whole": 64 * count}, steps).size == 64 * count
