"""Finds the activations and residual adds that a kernel can apply before it stores its result."""

from collections.abc import Callable
from dataclasses import dataclass

from zoo.graph import Graph, Tensor, ops


@dataclass(frozen=True)
class Group:
    """after(before(head) + residual), where all but the head are optional. Only the last node's value is needed."""

    head: Tensor
    before: Tensor | None = None
    add: Tensor | None = None
    after: Tensor | None = None

    @property
    def nodes(self) -> tuple[Tensor, ...]:
        return tuple(node for node in (self.head, self.before, self.add, self.after) if node)

    @property
    def output(self) -> Tensor:
        return self.nodes[-1]

    @property
    def residual(self) -> Tensor | None:
        return next(source for source in self.add.inputs if source not in self.nodes) if self.add else None


def fuse(region: Graph, leads: Callable[[Tensor], bool]) -> list[Group]:
    """Every node of `region` in one group, in an order that can run. Only nodes that `leads` accepts get followers."""
    groups: dict[Tensor, Group] = {}
    taken: set[Tensor] = set()

    def follower(last: Tensor, fits: Callable[[Tensor], bool]) -> Tensor | None:
        reader = region.only_reader(last)
        return reader if reader and reader not in taken and fits(reader) else None

    # Convolutions choose first. Where two meet in an add, the later one takes it, so the order stays as it is.
    for head in sorted(filter(leads, reversed(region.nodes)), key=lambda node: not node.multiplies):
        if head in taken:
            continue
        before = follower(head, _is_activation)
        add = follower(before or head, _is_residual_add)
        group = Group(head, before, add, add and follower(add, _is_activation))
        taken.update(group.nodes)
        groups[group.output] = group
    return [groups.get(node, Group(node)) for node in region.nodes if node in groups or node not in taken]


def _is_activation(node: Tensor) -> bool:
    return isinstance(node.op, ops.Unary)


def _is_residual_add(node: Tensor) -> bool:
    return node.op == ops.Binary("add") and all(x.batched and x.shape == node.shape for x in node.inputs)
