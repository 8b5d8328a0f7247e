"""An arena in which only maps of one size share a slot.

Threads split such maps alike, so each keeps writing cache lines that it owns.
"""

from collections.abc import Sequence

from zoo.backend import Arena, plan_arena
from zoo_neon.caches import CACHES
from zoo_neon.planning.addresses import Address

SPARE_BYTES = 1 << 25  # the most that the arena may grow for the sake of speed


def plan_by_size(sizes: dict[Address, int], uses: Sequence[Sequence[Address]], weight_bytes: int) -> Arena[Address]:
    """`uses` has the maps that each stage touches."""
    uses_by_size: dict[int, dict[int, list[Address]]] = {}
    for stage, maps in enumerate(uses):
        for address in maps:
            uses_by_size.setdefault(sizes[address], {}).setdefault(stage, []).append(address)
    parts = {size: plan_arena(sizes, stages.values()) for size, stages in uses_by_size.items()}
    part_sizes = {size: part.size for size, part in parts.items()}
    packed = plan_arena(sizes, uses)
    if sum(part_sizes.values()) > packed.size + SPARE_BYTES:
        return packed
    # Such weights push every map out of the caches before the next run, so a size's slots may serve another later.
    if weight_bytes > CACHES.last_level:
        whole = plan_arena(part_sizes, ([sizes[address] for address in maps] for maps in uses))
    else:
        whole = plan_arena(part_sizes, [part_sizes])
    offsets: dict[Address, int] = {}
    for size, part in parts.items():
        offsets |= {address: whole.offsets[size] + offset for address, offset in part.offsets.items()}
    return Arena(offsets, whole.size)
