"""The one error in which an importer reports all the nodes of a file that it cannot run."""

import struct
from collections.abc import Hashable, Iterable, Iterator
from contextlib import contextmanager

from zoo.errors import Error
from zoo.host.text import printable

_NODES_NAMED = 5  # for each reason


class Refusals:
    """Collects root causes. A node that fails because it reads the result of a refused node is not one.

    `inputs` and `outputs` are the file's tensors, known by whatever the importer likes: names, numbers or objects.
    """

    MALFORMED = (ArithmeticError, AttributeError, LookupError, TypeError, ValueError, struct.error)  # from nonsense

    def __init__(self) -> None:
        self._nodes: dict[tuple[str, str], list[str]] = {}  # those of each operator, for each reason
        self._lost: set[Hashable] = set()

    def add(
        self, operator: str, node: str, outputs: Iterable[Hashable] = (), reason: str = "the operator is not supported"
    ) -> None:
        """Refuses a node for a reason that holds whatever its inputs are."""
        self._nodes.setdefault((operator, reason), []).append(node)
        self._lost.update(outputs)

    @contextmanager
    def catching(
        self, operator: str, node: str, inputs: Iterable[Hashable], outputs: Iterable[Hashable]
    ) -> Iterator[None]:
        """Goes around a node's conversion. If that fails, the node is refused and the walk goes on."""
        try:
            yield
        except (Error, *self.MALFORMED) as error:
            if self._lost.isdisjoint(inputs):
                self.add(operator, node, reason=str(error).removeprefix(f"Layer {node!r} ").rstrip("."))
            self._lost.update(outputs)

    def check(self, remedy: str) -> None:
        """Raises the error, if any node was refused."""
        lines = []
        for (operator, reason), nodes in self._nodes.items():
            named = ", ".join(map(repr, nodes[:_NODES_NAMED]))
            others = f" and {len(nodes) - _NODES_NAMED} more" if len(nodes) > _NODES_NAMED else ""
            lines.append(printable(f"  {operator} at {named}{others}: {reason}"))
        if lines:
            raise Error("\n".join(["These nodes are not supported:", *lines, remedy]))
