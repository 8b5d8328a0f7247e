"""Progress bars that leave no trace on the program that they appear in."""

import sys
import threading
import time
from collections.abc import Collection, Iterator
from functools import cache
from typing import Any, TypeVar

Item = TypeVar("Item")

_PATIENCE = 1.0  # seconds that pass before a wait needs explaining


def progress_bar(*arguments: Any, **options: Any) -> Any:
    """A tqdm bar, shown only on a terminal unless `disable` says otherwise."""
    return _bar_class()(*arguments, **{"disable": None} | options)


def announced(items: Collection[Item], text: str) -> Iterator[Item]:
    """`items`, for work that may be slow: with a bar on a terminal, and with one plain line in a log."""
    if sys.stderr is None or not items:
        yield from items
    elif sys.stderr.isatty():
        yield from progress_bar(items, text, leave=False, delay=_PATIENCE)
    else:
        start, said = time.monotonic(), False
        for item in items:
            if not said and time.monotonic() - start > _PATIENCE:
                print(f"{text}.", file=sys.stderr)
                said = True
            yield item


@cache
def _bar_class() -> type:
    from tqdm import tqdm  # only now, because importing it takes a while

    class Bar(tqdm):
        """Plain tqdm leaves a thread running, and takes a lock that fixes the program's multiprocessing method."""

        monitor_interval = 0
        _lock = threading.RLock()

    return Bar
