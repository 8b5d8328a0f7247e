"""What the suite found, as data that prints."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, get_args

from zoo.testing.case import Case

Status = Literal["claimed", "partial", "declined", "wrong"]


@dataclass(frozen=True)
class Outcome:
    """claimed: right on every node. partial: right on those that it took, with the rest on `reference`."""

    case: Case
    status: Status
    problems: Sequence[str] = ()
    reasons: Sequence[str] = ()  # for the nodes that it declined
    methods: Sequence[str] = ()  # of its steps

    def __str__(self) -> str:
        return "\n  ".join([f"{self.case.id}: {self.status}", *(self.problems or self.reasons)])


@dataclass(frozen=True)
class Report:
    backend: str
    outcomes: Sequence[Outcome]

    @property
    def wrong(self) -> list[Outcome]:
        return [outcome for outcome in self.outcomes if outcome.status == "wrong"]

    @property
    def ok(self) -> bool:
        return not self.wrong

    @property
    def counts(self) -> dict[str, int]:
        return _count(self.outcomes)

    def to_dict(self) -> dict[str, Any]:
        """For `json.dumps`."""
        rows = [
            {"case": x.case.id, "status": x.status, "problems": list(x.problems), "reasons": list(x.reasons)}
            for x in self.outcomes
        ]
        return {"backend": self.backend, "ok": self.ok, **self.counts, "cases": rows}

    def __str__(self) -> str:
        families = dict.fromkeys(outcome.case.family for outcome in self.outcomes)
        rows = {family: _count([x for x in self.outcomes if x.case.family == family]) for family in families}
        lines = [f"{self.backend:<12}" + "".join(f"{status:>10}" for status in get_args(Status))]
        for label, counts in (rows | {"all": self.counts}).items():
            lines.append(f"{label:<12}" + "".join(f"{count:>10}" for count in counts.values()))
        reasons = Counter(reason for outcome in self.outcomes for reason in outcome.reasons)
        lines += [f"declined in {count} cases: {reason}" for reason, count in reasons.most_common()]
        return "\n".join([*lines, *map(str, self.wrong)])


def _count(outcomes: Sequence[Outcome]) -> dict[str, int]:
    return {status: sum(outcome.status == status for outcome in outcomes) for status in get_args(Status)}
