"""The CPU that kernels are built for, and the tiles that suit it."""

import ctypes
import os
import platform
import sys
from dataclasses import dataclass

from llvmlite import binding

ARM = platform.machine().lower() in ("aarch64", "arm64")
X86 = platform.machine().lower() in ("x86_64", "amd64")
_AT_HWCAP, _AT_HWCAP2 = 16, 26


@dataclass(frozen=True)
class VectorSet:
    name: str
    lanes: int  # of 32 bits
    registers: int
    tile_rows: tuple[int, ...]  # the most pixels in a register tile that is 1, 2, ... vectors wide
    sliding_pixels: tuple[int, ...]  # the same, for a tile that slides along its window
    skip_below: float  # the share of non-zero inputs under which skipping zeros pays
    cache_bytes: int  # what a core's own cache is taken to hold


AVX512 = VectorSet("AVX-512", 16, 32, (10, 10, 8, 6), (14, 8, 7, 5), 0.7, 1 << 20)
AVX2 = VectorSet("AVX2", 8, 16, (10, 6), (8, 4), 0.7, 1 << 19)
NEON = VectorSet("NEON", 4, 32, (12, 10, 8, 6), (14, 8, 6, 4), 0.4, 1 << 19)
PORTABLE = VectorSet("portable", 4, 16, (8, 4), (7, 4), 0.5, 1 << 18)


def _features() -> str:
    """numba's variables select another vector set here too."""
    if "NUMBA_CPU_FEATURES" in os.environ or os.environ.get("NUMBA_CPU_NAME") == "generic":
        return os.environ.get("NUMBA_CPU_FEATURES", "")
    if not ARM:
        return binding.get_host_cpu_features().flatten() if X86 else ""
    if sys.platform != "linux":
        return "+neon,+dotprod" if sys.platform == "darwin" else "+neon"
    # LLVM does not report these two. The kernel does, and only if every core of a big.LITTLE CPU has them.
    capabilities = ctypes.CDLL(None).getauxval
    dotprod, bf16 = capabilities(_AT_HWCAP) >> 20 & 1, capabilities(_AT_HWCAP2) >> 14 & 1
    return f"+neon,-sve,{'-+'[dotprod]}dotprod,{'-+'[bf16]}bf16"


def has(*features: str) -> bool:
    return _ENABLED.issuperset(features)


NAME = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
FEATURES = _features()
_ENABLED = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}
VECTORS = (
    NEON if ARM else AVX512 if has("avx512f", "avx512bw", "avx512vl") else AVX2 if has("avx2", "fma") else PORTABLE
)
LANES = VECTORS.lanes
