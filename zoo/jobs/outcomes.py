"""What became of a photo, as the fields of its row."""

from typing import Any, NamedTuple

from zoo.errors import Error
from zoo.vision.results import Result

Outcome = dict[str, Any]


class Done(NamedTuple):
    path: str
    stamp: bytes
    outcome: Outcome


def outcome(result: Result | Error) -> Outcome:
    return {"error": str(result)} if isinstance(result, Error) else {"result": result.to_json()}
