"""The CPU that kernels are built for."""

import ctypes
import os
import platform
import sys
from typing import NamedTuple

from llvmlite import binding

ARM = platform.machine().lower() in ("aarch64", "arm64")
X86 = platform.machine().lower() in ("x86_64", "amd64")
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_CAPABILITY_BITS = {"dotprod": (_AT_HWCAP, 20), "bf16": (_AT_HWCAP2, 14), "i8mm": (_AT_HWCAP2, 13)}


class VectorSet(NamedTuple):
    name: str
    lanes: int  # of 32 bits
    registers: int
    cache_bytes: int  # what a core's own cache is taken to hold


AVX512 = VectorSet("AVX-512", lanes=16, registers=32, cache_bytes=1 << 20)
AVX2 = VectorSet("AVX2", lanes=8, registers=16, cache_bytes=1 << 19)
NEON = VectorSet("NEON", lanes=4, registers=32, cache_bytes=1 << 19)
PORTABLE = VectorSet("portable", lanes=4, registers=16, cache_bytes=1 << 18)


def _features() -> str:
    """In LLVM's spelling. numba's variables select another vector set here too."""
    if "NUMBA_CPU_FEATURES" in os.environ or os.environ.get("NUMBA_CPU_NAME") == "generic":
        return os.environ.get("NUMBA_CPU_FEATURES", "")
    if X86:
        return binding.get_host_cpu_features().flatten()
    if not ARM:
        return ""
    if sys.platform != "linux":
        return "+neon,+dotprod" if sys.platform == "darwin" else "+neon"
    # LLVM does not report these. Linux does, and only if every core of a big.LITTLE CPU has them.
    getauxval = ctypes.CDLL(None).getauxval
    features = ["+neon", "-sve"]
    for name, (capabilities, bit) in _ARM_CAPABILITY_BITS.items():
        present = getauxval(capabilities) & (1 << bit)
        features.append(f"+{name}" if present else f"-{name}")
    return ",".join(features)


def has(*features: str) -> bool:
    return _ENABLED.issuperset(features)


def _vector_set() -> VectorSet:
    if ARM:
        return NEON
    if has("avx512f", "avx512bw", "avx512vl"):
        return AVX512
    return AVX2 if has("avx2", "fma") else PORTABLE


NAME = os.environ.get("NUMBA_CPU_NAME") or binding.get_host_cpu_name()
FEATURES = _features()
_ENABLED = {feature[1:] for feature in FEATURES.split(",") if feature.startswith("+")}
VECTORS = _vector_set()
LANES = VECTORS.lanes
