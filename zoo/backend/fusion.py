"""Finds the activations and residual adds that a kernel can apply before it stores its result."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cached_property

from zoo.graph import Graph, Tensor, ops


@dataclass(frozen=True)
class Group:
    """after(before(head) + residual) and then the tail. All but the head are optional. Only its result is kept."""

    head: Tensor
    before: Tensor | None = None
    add: Tensor | None = None
    after: Tensor | None = None
    tail: tuple[Tensor, ...] = ()  # activations, and arithmetic with one constant or one for each channel

    @cached_property
    def nodes(self) -> tuple[Tensor, ...]:
        return tuple(node for node in (self.head, self.before, self.add, self.after, *self.tail) if node)

    @property
    def output(self) -> Tensor:
        return self.nodes[-1]

    @property
    def residual(self) -> Tensor | None:
        return next(source for source in self.add.inputs if source not in self.nodes) if self.add else None


def fuse(
    region: Graph, leads: Callable[[Tensor], bool], longest_tail: int = 0, *, quantized_tails: bool = False
) -> list[Group]:
    """Every node of `region` in one group, in an order that can run. Only nodes that `leads` accepts get followers.

    Only groups of floats get tails, unless the backend has `quantized_tails`, which round after each step.
    """
    groups: dict[Tensor, Group] = {}
    taken: set[Tensor] = set()

    def follower(last: Tensor, fits: Callable[[Tensor], bool]) -> Tensor | None:
        reader = region.only_reader(last)
        return reader if reader and reader not in taken and fits(reader) else None

    # Convolutions choose first. Where two meet in an add, the later one takes it, so the order stays as it is.
    # The others choose from the first on, so that none of them leads where it could follow.
    heads = list(filter(leads, region.nodes))
    for head in [x for x in reversed(heads) if x.multiplies] + [x for x in heads if not x.multiplies]:
        if head in taken:
            continue
        before = follower(head, _is_activation)
        add = follower(before or head, _is_residual_add)
        group = Group(head, before, add, add and follower(add, _is_activation))
        room = longest_tail if quantized_tails or not head.type.quantization else 0
        while len(group.tail) < room and (step := follower(group.output, _is_channelwise)):
            group = replace(group, tail=(*group.tail, step))
        taken.update(group.nodes)
        groups[group.output] = group
    return [groups.get(node, Group(node)) for node in region.nodes if node in groups or node not in taken]


def _is_activation(node: Tensor) -> bool:
    return isinstance(node.op, ops.Unary)


def _is_channelwise(node: Tensor) -> bool:
    if not isinstance(node.op, ops.Unary | ops.Binary):
        return False
    constants = [x for x in node.inputs if not x.batched]
    per_channel = len(constants) == len(node.inputs) - 1 and all(set(x.shape[:-1]) <= {1} for x in constants)
    return per_channel and all(x.shape == node.shape for x in node.inputs if x.batched)


def _is_residual_add(node: Tensor) -> bool:
    return node.op == ops.Binary("add") and all(x.batched and x.shape == node.shape for x in node.inputs)
