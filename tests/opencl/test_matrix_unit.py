"""The layouts in which gemm.cl feeds NVIDIA's matrix unit, on any device: mma.cl stands in for the one instruction."""

import re
from dataclasses import replace
from pathlib import Path

import pytest

import zoo.testing
from zoo_opencl import convolution, gemm, launch, tiles

EMULATION = Path(__file__).with_name("mma.cl").read_text()
OPERANDS = "{%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"  # D, A, B and C
CASE = "conv-6x5x96-outputs128-size5-stride2-padding2"
MANY_PIXELS = "conv-19x7x16-outputs32-size3-stride1-padding2x2x1x0"


def with_emulation(ptx):
    """The matrix unit's part of ptx.cl, whose assembly becomes a call with the same operands in the same order."""
    section = re.search(r"#if MATRIX_UNIT.*?#endif", ptx, re.DOTALL)[0]
    assembly = re.search(r"__asm__.*?\)\);", section, re.DOTALL)[0]
    assert OPERANDS in assembly
    operands = re.findall(r'(?:constraint|"r")\(([\w.]+)\)', assembly)
    return f"#if MATRIX_UNIT\n{EMULATION}#endif\n" + section.replace(
        assembly, f"EMULATED_MMA(type, {', '.join(operands)})"
    )


@pytest.fixture
def matrix_unit(pretend, monkeypatch):
    """Gives the list of the launches that use it."""
    pretend(is_gpu=True, units=132, local_bytes=49152, max_sums=64)
    own_source, ptx, launches = launch.Launch.source, launch._kernel_text("ptx"), []

    def source(self, device):
        text = own_source(self, device)
        if not self.values.fixed.get("matrix_unit"):
            return text
        launches.append(self)
        text = text.replace(ptx, with_emulation(ptx)).replace('_Pragma("unroll")', "")
        # Only a kernel can declare local memory, so it is handed down.
        text = re.sub(r"\b(multiply|multiply_fragments)\(Layer ", r"\1(local uint *registers, Layer ", text)
        text = re.sub(r"\b(multiply|multiply_fragments)\(layer", r"\1(registers, layer", text)
        return text.replace("local uint4 shared[", "local uint registers[TEAM * SLICES * 6]; local uint4 shared[")

    def suits(device, *layer):
        return gemm.suits_matrix_unit(replace(device, has_ptx=True), *layer)

    monkeypatch.setattr(launch.Launch, "source", source)
    monkeypatch.setattr(convolution, "suits_matrix_unit", suits)
    return launches


def assert_right(name):
    case = next(case for case in zoo.testing.cases(name) if case.id == name)
    outcome = zoo.testing.check_case("opencl", case, nonfinite=False)
    assert outcome.status == "claimed", str(outcome)


@pytest.mark.parametrize("dtype", ["f16", "bf16", "u8"])
def test_each_type_is_laid_out_for_it(matrix_unit, dtype):
    assert_right(f"{CASE}-{dtype}")
    assert matrix_unit


def test_it_reads_a_map_among_anothers_channels(matrix_unit):
    assert_right("block-split-and-joined-f16")
    assert any(launch.values.traits["x_nested"] for launch in matrix_unit)


@pytest.mark.slow
@pytest.mark.parametrize("tile", tiles.LARGE_MMA + tiles.SMALL_MMA, ids=str)
def test_each_tile_is_laid_out_for_it(matrix_unit, monkeypatch, tile):
    monkeypatch.setattr(gemm, "rank_tiles", lambda *_: [tile._replace(depth=16)])
    assert_right(f"{MANY_PIXELS}-u8")
    assert matrix_unit
