"""Progress bars that leave no trace on the program that they appear in."""

import threading
from functools import cache
from typing import Any


def progress_bar(*arguments: Any, **options: Any) -> Any:
    """A tqdm bar, which is imported only now because that takes a while."""
    return _bar_class()(*arguments, **options)


@cache
def _bar_class() -> type:
    from tqdm import tqdm

    class Bar(tqdm):
        """Plain tqdm leaves a thread running, and takes a lock that fixes the program's multiprocessing method."""

        monitor_interval = 0
        _lock = threading.RLock()

    return Bar
