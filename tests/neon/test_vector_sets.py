"""Each kind of kernel in the instructions of whichever CPU this is. `.ci/run` also runs it as AVX2 and as Arm."""

import ctypes
import os
import platform
import runpy
import subprocess
import sys
from types import SimpleNamespace

import pytest

from tests.neon.checks import verify
from zoo.graph import DType, conv, relu
from zoo.testing import Case, cases
from zoo_neon import cpu, instructions

ARM_LINUX = (sys.platform, platform.machine()) == ("linux", "aarch64")

# For each number type, the first instruction whose feature the CPU has.
INSTRUCTIONS = {
    DType.F32: {},
    DType.F16: {},
    DType.BF16: {"bf16": "bfmmla", "amx-tile": "fma", "avx512bf16": "vdpbf16ps"},
    DType.U8: {
        **{"i8mm": "usmmla", "dotprod": "sdot", "neon": "smlal"},
        **{"avx512vnni": "vpdpbusd", "avxvnni": "vpdpbusd", "avx2": "vpmaddwd"},
    },
}
ONE_OF_EACH_KERNEL = [
    "conv-11x12x3-outputs32-size3-stride2-padding0x1-f32",
    "conv-11x12x3-outputs32-size3-stride2-padding0x1-bf16",
    "conv-11x12x3-outputs32-size3-stride2-padding0x1-u8-per-tensor",
    "pointwise-5x3x19-outputs70-size1-u8-per-tensor",
    "grouped-5x6x32-outputs32-size3-padding1-groups8-f32",
    "depthwise-7x9x19-outputs19-groups19-size3-padding1-f32",
    "depthwise-7x9x19-outputs19-groups19-size3-padding1-u8",
    "deconv-4x5x9-outputs18-size3-stride2-padding1-inner_border1-f32",
    "fusion-winograd-leaky-add-f32",
    "pool-max-7x8x19-size3-stride2-padding1-f32",
    "pool-average-7x8x19-size3-stride2-padding1-u8",
    "resize-5x6x19-size10x12-modebilinear-bf16",
    "softmax-5x37-f32",
    "norm-layer-5x37-axis2-f32",
    "norm-group-5x6x24-axis1-groups4-f32",
    "attention-6x16-11x16-heads2-bias2x6x11-f32",
    "product-2x5x7x19-f32",
    "unary-gelu-3x7x19-f16",
    "binary-add-5x3x19-5x3x19-u8",
    "copy-transpose-5x6x19-order0x3x1x2-f32",
]


@pytest.mark.emulated
@pytest.mark.parametrize("dtype", INSTRUCTIONS)
def test_products_use_the_best_instruction(dtype, monkeypatch):
    monkeypatch.setattr(cpu, "AMX", None)
    offered = (name for feature, name in INSTRUCTIONS[dtype].items() if f"+{feature}" in cpu.FEATURES.split(","))
    instruction = next(offered, "mla" if dtype == DType.U8 else "fma")
    (plan,) = verify(Case("product", lambda x: conv(x, "conv", 70, 1), [(23, 13, 51)], dtype=dtype))
    assert f" {instruction}" in plan


@pytest.mark.emulated
@pytest.mark.parametrize("name", ONE_OF_EACH_KERNEL)
def test_kernel(name):
    (case,) = (case for case in cases(name, families=name.partition("-")[0]) if case.id == name)
    verify(case)


@pytest.mark.emulated
def test_the_kernel_that_skips_zeros():
    case = Case("skipping", lambda x: conv(relu(x - 0.6), "conv", 125, 1), [(7, 5, 70)])
    assert "skips zeros" in verify(case)[0]


@pytest.mark.emulated
@pytest.mark.skipif(not cpu.ARM, reason="for Arm")
@pytest.mark.parametrize("name", ["sdot", "smlal"])
def test_an_older_arm_core_multiplies_bytes(name, monkeypatch):
    offered = [instruction for instruction in instructions.available(DType.U8) if instruction.name == name]
    if not offered:
        pytest.skip(f"this CPU has no {name}")
    monkeypatch.setattr(instructions, "for_gemm", lambda dtype, inputs, outputs: offered[0])
    (plan,) = verify(Case("product", lambda x: conv(x, "conv", 29, 1), [(5, 7, 22)], dtype=DType.U8, per_tensor=True))
    assert f" {name}" in plan


def test_macos_is_asked_what_its_cpu_has(monkeypatch):
    def sysctlbyname(name, value, size, new_value, new_size):
        known = {b"hw.optional.arm.FEAT_DotProd": 1, b"hw.optional.arm.FEAT_BF16": 0}
        if name not in known:
            return -1
        ctypes.cast(value, ctypes.POINTER(ctypes.c_int32))[0] = known[name]
        return 0

    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    monkeypatch.setattr(platform, "machine", lambda: "arm64")
    monkeypatch.setattr(sys, "platform", "darwin")
    monkeypatch.setattr(ctypes, "CDLL", lambda name: SimpleNamespace(sysctlbyname=sysctlbyname))
    assert runpy.run_path(cpu.__file__)["FEATURES"] == "+neon,-sve,+dotprod,-bf16,-i8mm"


@pytest.mark.emulated
@pytest.mark.skipif(not ARM_LINUX, reason="for Arm Linux")
def test_an_arm_cpu_is_asked_what_it_has(monkeypatch):
    """LLVM's own list of an Arm host's features has neither of these."""
    monkeypatch.delenv("NUMBA_CPU_NAME", raising=False)
    monkeypatch.delenv("NUMBA_CPU_FEATURES", raising=False)
    has, getauxval = runpy.run_path(cpu.__file__)["has"], ctypes.CDLL(None).getauxval
    at_hwcap, at_hwcap2 = 16, 26
    assert (has("dotprod"), has("bf16")) == (getauxval(at_hwcap) >> 20 & 1, getauxval(at_hwcap2) >> 14 & 1)


def test_a_cpu_with_no_optional_instructions():
    program = """
import zoo.testing
for name in "pointwise-5x3x19-outputs70-size1-", "softmax-5x37-f16", "pool-average-7x8x19-size3-stride2-padding1-u8":
    report = zoo.testing.check_backend("neon", name, quick=True)
    assert report.ok, str(report)
"""
    environment = os.environ | {"NUMBA_CPU_NAME": "generic", "NUMBA_CPU_FEATURES": ""}
    done = subprocess.run([sys.executable, "-c", program], env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
