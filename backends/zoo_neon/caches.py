"""The sizes of the CPU's caches. They decide how work is cut up, and never a result."""

from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

from zoo_neon import cpu

_SMALLEST_SECOND_LEVEL, _LARGEST_SECOND_LEVEL = 1 << 17, 1 << 21  # a virtual machine may report anything


class Caches(NamedTuple):
    """In bytes. The defaults are for a system that does not say."""

    second_level: int = 1 << 20 if cpu.VECTORS is cpu.AVX512 else 1 << 19  # one thread's share
    last_level: int = 1 << 25  # the whole of it


def read_caches(folder: Path = Path("/sys/devices/system/cpu/cpu0/cache")) -> Caches:
    """From Linux's description. On a CPU with two kinds of core, the first is usually a small one."""
    caches = Caches()
    for entry in sorted(folder.glob("index*")):
        with suppress(OSError, ValueError):  # Arm boards often leave out the sizes
            level, size, sharers = ((entry / name).read_text().strip() for name in ("level", "size", "shared_cpu_map"))
            whole, threads = int(size.removesuffix("K")) << 10, int(sharers.replace(",", ""), 16).bit_count()
            if level == "2":
                share = min(max(whole // max(threads, 1), _SMALLEST_SECOND_LEVEL), _LARGEST_SECOND_LEVEL)
                caches = caches._replace(second_level=share)
            if level != "1":
                caches = caches._replace(last_level=whole)
    return caches


CACHES = read_caches()
