"""What became of a photo, as the fields of its row."""

from typing import Any

from zoo.errors import Error
from zoo.vision.results import Result

Outcome = dict[str, Any]


def outcome(result: Result | Error) -> Outcome:
    return {"error": str(result)} if isinstance(result, Error) else {"result": result.to_json()}
