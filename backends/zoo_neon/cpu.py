"""The CPU that kernels are built for."""

import ctypes
import os
import platform
import sys
from typing import NamedTuple

from llvmlite import binding

import zoo

ARM = platform.machine().lower() in ("aarch64", "arm64")
X86 = platform.machine().lower() in ("x86_64", "amd64")
_AT_HWCAP, _AT_HWCAP2 = 16, 26
_ARM_CAPABILITY_BITS = {"dotprod": (_AT_HWCAP, 20), "bf16": (_AT_HWCAP2, 14), "i8mm": (_AT_HWCAP2, 13)}
_APPLE_NAMES = {"dotprod": b"FEAT_DotProd", "bf16": b"FEAT_BF16", "i8mm": b"FEAT_I8MM"}
_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA = 158, 0x1023, 18
_AMX_FEATURES = ("amx-tile", "amx-bf16", "amx-int8")


class VectorSet(NamedTuple):
    name: str
    lanes: int  # of 32 bits
    registers: int


AVX512 = VectorSet("AVX-512", lanes=16, registers=32)
AVX2 = VectorSet("AVX2", lanes=8, registers=16)
NEON = VectorSet("NEON", lanes=4, registers=32)
PORTABLE = VectorSet("portable", lanes=4, registers=16)


def _features() -> str:
    """In LLVM's spelling. numba's variables select another vector set here too."""
    if "NUMBA_CPU_FEATURES" in os.environ or os.environ.get("NUMBA_CPU_NAME") == "generic":
        return os.environ.get("NUMBA_CPU_FEATURES", "")
    if X86:
        return binding.get_host_cpu_features().flatten()
    if not ARM:
        return ""
    optional = [f"+{name}" if _arm_has(name) else f"-{name}" for name in _ARM_CAPABILITY_BITS]
    return ",".join(["+neon", "-sve", *optional])


def _arm_has(feature: str) -> bool:
    """LLVM does not report these. The system does, and only if every core of a big.LITTLE CPU has them."""
    if sys.platform == "linux":
        capabilities, bit = _ARM_CAPABILITY_BITS[feature]
        return bool(ctypes.CDLL(None).getauxval(capabilities) & (1 << bit))
    if sys.platform == "darwin":
        present = ctypes.c_int32(0)  # and so it stays if the system is too old to know the name
        size = ctypes.c_size_t(ctypes.sizeof(present))
        name = b"hw.optional.arm." + _APPLE_NAMES[feature]
        ctypes.CDLL(None).sysctlbyname(name, ctypes.byref(present), ctypes.byref(size), None, ctypes.c_size_t(0))
        return bool(present.value)
    return False


def _amx() -> str | None:
    """How it is to be used, if at all. Linux grants it to a process that asks, with its threads and forked children."""
    wish = os.environ.get("ZOO_AMX") or "on"
    if wish not in ("on", "off", "always", "emulated"):
        raise zoo.Error(f"ZOO_AMX is {wish!r}. Set it to on, off, always or emulated.")
    if wish == "emulated":
        return wish
    if wish == "off" or sys.platform != "linux" or not has(*_AMX_FEATURES):
        return None
    refused = ctypes.CDLL(None).syscall(*map(ctypes.c_long, (_ARCH_PRCTL, _REQUEST_PERMISSION, _TILE_DATA)))
    return None if refused else wish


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
AMX = _amx()
HAS_SPARE_ADDERS = NAME.startswith("znver") and VECTORS is AVX512  # and registers enough to use them
