"""The CPU that kernels are built for, and the tiles that suit it."""

import os
import platform
from dataclasses import dataclass

from llvmlite import binding


@dataclass(frozen=True)
class VectorSet:
    name: str
    lanes: int  # of 32 bits
    registers: int
    tile_rows: tuple[int, ...]  # the most pixels in a register tile that is 1, 2, ... vectors wide
    sliding_pixels: tuple[int, ...]  # the same, for a tile that slides along its window
    skip_below: float  # the share of non-zero inputs under which skipping zeros pays
    cache_bytes: int  # what a core's own cache is taken to hold


AVX512 = VectorSet("AVX-512", 16, 32, (10, 10, 8, 6), (14, 8, 7, 5), 0.75, 1 << 20)
AVX2 = VectorSet("AVX2", 8, 16, (10, 6), (8, 4), 0.7, 1 << 19)
NEON = VectorSet("NEON", 4, 32, (12, 10, 8, 6), (14, 8, 6, 4), 0.4, 1 << 19)
PORTABLE = VectorSet("portable", 4, 16, (8, 4), (7, 4), 0.5, 1 << 18)


def _features() -> str:
    """As numba chooses them, so that its variables select another vector set here too."""
    if "NUMBA_CPU_FEATURES" in os.environ or NAME == "generic":
        return os.environ.get("NUMBA_CPU_FEATURES", "")
    try:
        return binding.get_host_cpu_features().flatten()
    except RuntimeError:  # LLVM cannot tell on some systems
        return ""


def has(*features: str) -> bool:
    return _ENABLED.issuperset(features)


NAME = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
FEATURES = _features()
_ENABLED = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}
ARM = platform.machine().lower() in ("aarch64", "arm64")
X86 = platform.machine().lower() in ("x86_64", "amd64")
VECTORS = (
    NEON if ARM else AVX512 if has("avx512f", "avx512bw", "avx512vl") else AVX2 if has("avx2", "fma") else PORTABLE
)
LANES = VECTORS.lanes
