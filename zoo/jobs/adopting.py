"""Takes over a job file of format 1.

Its digest was of a graph as that release compiled it, so only running some rows again shows whose file it is.
"""

import heapq
import math
import os
import zlib
from collections.abc import Callable, Iterable
from typing import Any

from zoo.errors import Error
from zoo.jobs.journal import Journal, Row
from zoo.jobs.outcomes import Outcome
from zoo.jobs.stamps import stamp_unread

ROWS_CHECKED = 8
_TOLERANCE = 1e-3  # above what differs between backends in f32, and below what bf16 or further training changes


def adopt(journal: Journal, job: str, root: str, predict: Callable[[list[str]], Iterable[Outcome]]) -> None:
    """Rewrites the rows of `job` in today's format, as those of the photos that are now under `root`."""
    present = (row for row in journal.read(job) if os.path.isfile(root + row["photo"]))  # noqa: PTH113 - Path's may raise
    sample = heapq.nsmallest(ROWS_CHECKED, present, key=_least_telling_last)
    if not sample:
        raise _refusal(journal, "none of its photos is in this folder")
    for row, outcome in zip(sample, list(predict([root + row["photo"] for row in sample])), strict=True):
        if not _agree(row.get("result"), outcome.get("result")):  # an error has none, and its wording may change
            raise _refusal(journal, f"{row['photo']!r} now has another result")

    def stamped(row: Row) -> Row:
        rest = {key: value for key, value in row.items() if key not in ("job", "photo", "stamp")}
        return journal.row(row["photo"], stamp_unread(root + row["photo"]), rest)

    journal.replace_rows(map(stamped, journal.read(job)))


def _least_telling_last(row: Row) -> tuple[bool, bool, int]:
    """Any model agrees on a broken file, and many on an empty scene. The hash spreads the sample over the folder."""
    return "error" in row, not row.get("result"), zlib.crc32(ascii(row["photo"]).encode())


def _agree(old: Any, new: Any, size: float = 0) -> bool:
    """`size` is that of the largest number in the same list: a box's edge near 0 is no more exact than the others."""
    match old, new:
        case dict(), dict():
            return all(key in new and _agree(value, new[key]) for key, value in old.items())
        case list(), list():
            size = max((abs(value) for value in new if isinstance(value, float)), default=0)
            return len(old) == len(new) and all(_agree(a, b, size) for a, b in zip(old, new, strict=True))
        case float(), float():
            return math.isclose(old, new, rel_tol=_TOLERANCE, abs_tol=max(_TOLERANCE * size, 1e-6))
    return bool(old == new)


def _refusal(journal: Journal, cause: str) -> Error:
    return Error(
        f"{str(journal.path)!r} is from an earlier zoo, and seems to hold the results of another model, folder or set "
        f"of options: {cause}. It is left alone. Use the same again, or another output file."
    )
