"""What runs where and how, as data that prints."""

from collections import Counter
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass

from zoo.backend.interface import Step
from zoo.compiler.claiming import Claim
from zoo.graph import DType, Tensor


@dataclass(frozen=True)
class Plan:
    backends: Mapping[str, str]  # each backend in use, and its hardware
    steps: Sequence[Step]
    claims: Mapping[Tensor, Claim]

    def backend_of(self, step: Step) -> str:
        return self.claims[step.nodes[0]].backend

    def multiplies(self) -> dict[DType, float]:
        """The share of the multiplies that each number type does."""
        counts = Counter[DType]()
        for node in self.claims:
            counts[node.dtype] += node.multiplies
        return {dtype: count / counts.total() for dtype, count in counts.most_common() if count}

    def departures(self) -> dict[str, list[str]]:
        """Each way in which the plan is not what was asked for, with the layers that it affects."""
        found: dict[str, list[str]] = {}
        for step in self.steps:
            for node in step.nodes:
                for departure in self._departures(step, node):
                    found.setdefault(departure, []).append(node.name)
        return found

    def _departures(self, step: Step, node: Tensor) -> Iterator[str]:
        claim = self.claims[node]
        if not claim.as_asked:
            yield f"{_refusals(claim)}, so {claim.backend} runs it"
        if node.method_hint not in (None, step.method):
            yield f"{claim.backend} has no {node.method_hint} method for this shape, and uses {step.method}"

    def __str__(self) -> str:
        rows = [("layer", "operator", "result", "backend", "method")]
        for step in self.steps:
            for node in step.nodes:
                claim = self.claims[node]
                method = f"{step.method} {step.detail}".strip() if node is step.nodes[0] else "(fused)"
                operator = getattr(node.op, "function", node.op.kind)
                name = repr(node.name)[1:-1]  # names come from files, and must not drive the terminal
                rows.append((name, operator, str(node.type), claim.backend, f"{method}  {_refusals(claim)}"))
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        table = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        lines = [*(f"{name}: {hardware}" for name, hardware in self.backends.items()), *table]
        if (shares := self.multiplies()).keys() - {DType.F32}:
            lines.append(f"Multiplies: {', '.join(f'{share:.1%} in {dtype}' for dtype, share in shares.items())}")
        return "\n".join(lines)


def _refusals(claim: Claim) -> str:
    return "; ".join(f"{name} declined ({reason})" for name, reason in claim.declined.items())
