"""How many cores this process may really use."""

import os
from collections.abc import Iterator
from contextlib import suppress
from pathlib import Path


def usable_cores(root: Path = Path("/")) -> int:
    """The affinity mask's size, cut to the tightest control-group quota."""
    allowed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1
    return max(1, min([allowed, *_quotas(root)]))


def _quotas(root: Path) -> Iterator[int]:
    """Whole cores granted by this process's control groups and each of their ancestors."""
    memberships = root / "proc/self/cgroup"
    for line in memberships.read_text().splitlines() if memberships.exists() else ["0::/"]:
        _, controllers, path = line.split(":", 2)
        group = Path(path.lstrip("/"))
        files = ["cpu.cfs_quota_us", "cpu.cfs_period_us"] if controllers else ["cpu.max"]  # version 1, version 2
        for level in (group, *group.parents):
            folder = root / "sys/fs/cgroup" / controllers / level
            with suppress(OSError):
                quota, period = " ".join((folder / name).read_text() for name in files).split()
                if quota.isdigit():  # no quota is "max" or -1
                    yield int(quota) // int(period)
