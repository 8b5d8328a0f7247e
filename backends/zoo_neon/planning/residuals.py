"""A step that is the last to read its residual writes its result over it, into cache lines that it has just read."""

from collections import Counter
from collections.abc import Sequence

from zoo.graph import Tensor
from zoo_neon.planning.addresses import AddressSpace, Place, buffer_of
from zoo_neon.planning.layers.base import Layer
from zoo_neon.planning.strips import Strips


def overwrite_residuals(runs: Sequence[Layer | Strips], places: dict[Tensor, Place], space: AddressSpace) -> None:
    """Moves those results in `places`. Each kernel reads an element of its residual only just before it stores one."""
    tenants = Counter(buffer_of(place.start) for place in places.values())
    owners = {x for x, place in places.items() if place.start in space.maps and tenants[place.start] == 1}
    read_later: set[Tensor] = set()
    moves = []
    for run in reversed(runs):
        *earlier, last = run.layers if isinstance(run, Strips) else [run]
        read_later.update(x for layer in earlier for node in layer.group.nodes for x in node.inputs)
        read_later.update(last.node.inputs)  # another thread may still need them
        if residual := last.group.residual:
            if residual not in read_later and {residual, last.output} <= owners:
                moves.append((last.output, residual))
            read_later.add(residual)
    for output, residual in reversed(moves):
        if places[output].pitch == places[residual].pitch:
            places[output] = places[output]._replace(start=places[residual].start)
