"""Shows what LLVM made of the neon backend's innermost loops, and fails if a matrix product spills vectors.

    python scripts/check_assembly.py                    # this CPU
    NUMBA_CPU_NAME=haswell NUMBA_CPU_FEATURES=+avx2,+fma,+f16c python scripts/check_assembly.py
    ARM_CPU=max scripts/arm-python scripts/check_assembly.py --dtype f32 --kind gemm --show
    ARM_CPU=neoverse-v2 scripts/arm-python scripts/check_assembly.py --mca llvm-mca-19

A tile that needs one register too many still gives right results, so no test would notice that it is slow.
"""

import re
import subprocess
from collections.abc import Iterator
from dataclasses import dataclass

import click
from llvmlite import binding

from zoo.graph import DType
from zoo_neon import cpu, instructions
from zoo_neon.contracts import Spec
from zoo_neon.contracts.direct import Direct
from zoo_neon.contracts.epilogue import Epilogue
from zoo_neon.contracts.gemm import Gemm, Skipping
from zoo_neon.instructions.paired import Paired
from zoo_neon.runtime import native

DTYPES = {"f32": DType.F32, "bf16": DType.BF16, "f16": DType.F16, "int8": DType.U8}
MUST_NOT_SPILL = ("gemm", "skipping")
WIDE = 1024  # channels, which every instruction suits
TURNS = 200

if cpu.ARM:
    MULTIPLY = re.compile(r"^(fmla|bfdot|bfmmla|sdot|usmmla|mla|[su]mlal2?)\b")
    LOAD = re.compile(r"^ld\w+ (\{ *v|[bhsdq]\d)")
    SPILL = re.compile(r"^(ld|st)\w+ (\{ *v|[dq]\d).*\[sp\b")
    JUMP = re.compile(r"^(?:b|b\.\w+|[ct]bn?z) (?:.*, )?(\.?L\w+)$")
else:
    MULTIPLY = re.compile(r"^(vfmadd|vdpbf16ps|(\{vex\} )?vpdp|v?pmaddwd|v?mulps|v?pmul)")
    LOAD = re.compile(r"\(.*\).*%[xyz]mm")
    SPILL = re.compile(r"(?=.*%[xyz]mm).*\(%rsp")
    JUMP = re.compile(r"^j\w+ (\.?L\w+)$")


@dataclass(frozen=True)
class Loop:
    lines: list[str]

    def count(self, pattern: re.Pattern[str]) -> int:
        return sum(bool(pattern.search(line)) for line in self.lines)

    def cycles(self, mca: str) -> float:
        """Of one turn, as LLVM models this CPU, with every load from the nearest cache."""
        target = f"-mtriple={binding.get_process_triple()}", f"-mcpu={cpu.NAME}", f"-mattr={cpu.FEATURES}"
        command, code = [mca, *target, f"-iterations={TURNS}"], "\n".join(self.lines)
        report = subprocess.run(command, input=code, capture_output=True, text=True, check=True).stdout
        return int(re.findall(r"Total Cycles: +(\d+)", report)[0]) / TURNS

    def share_of_peak(self, mca: str) -> float:
        return Loop(list(filter(MULTIPLY.search, self.lines))).cycles(mca) / self.cycles(mca)


def kernels(dtype: DType) -> Iterator[tuple[str, str, Spec]]:
    """Each kind, shape and spec. The tiles are the tallest of each width, which need the most registers."""
    epilogue = Epilogue(dtype, None if dtype == DType.U8 else "clip")
    instruction = instructions.for_gemm(dtype, WIDE, WIDE)
    for vectors, rows in enumerate(instruction.tile_rows, 1):
        yield "gemm", f"{rows}x{vectors * cpu.LANES}", Gemm(instruction, epilogue, rows, vectors)
    for vectors, pixels in enumerate(instruction.sliding_pixels, 1):
        reads = tuple(tuple(range(pixel, pixel + 3)) for pixel in range(pixels))
        yield "sliding", f"{pixels}x{vectors * cpu.LANES}", Gemm(instruction, epilogue, pixels, vectors, reads=reads)
    if Paired.runs(dtype):
        for vectors, rows in enumerate(Paired(dtype).tile_rows, 1):
            spec = Gemm(Paired(dtype), epilogue, rows, vectors, pointwise=True)
            yield "gemm", f"{rows}x{vectors * cpu.LANES} paired", spec
    if isinstance(instruction, instructions.Lanewise) and (tile := instruction.skipping_tile(WIDE, WIDE)):
        yield "skipping", "", Skipping(instruction, epilogue, *tile)
    lines, holds_weights = (4, True) if cpu.VECTORS.registers == 32 else (2, False)
    line_words = instructions.for_words(dtype).takes_as_stored == DType.I8
    lanewise = instructions.for_words(dtype) if line_words else instructions.for_depthwise(dtype)
    depthwise = Direct(lanewise, epilogue, (3, 3), (1, 1), 1, lines, holds_weights, line_words)
    yield "depthwise", f"{lines}x{cpu.LANES}", depthwise


def multiply_loop(assembly: str) -> Loop:
    """Of the loops that multiply and hold no other that does, the densest among the large ones."""
    labels: dict[str, int] = {}
    code: list[str] = []
    spans = []
    for line in (" ".join(line.split()) for line in assembly.splitlines()):
        if line.endswith(":"):
            labels[line[:-1]] = len(code)
        elif line and not line.startswith((".", "#")):
            code.append(line)
            if (jump := JUMP.match(line)) and jump[1] in labels:
                spans.append((labels[jump[1]], len(code)))
    loops = {(start, stop): Loop(code[start:stop]) for start, stop in spans}
    loops = {span: loop for span, loop in loops.items() if loop.count(MULTIPLY)}
    innermost = [
        loop
        for (start, stop), loop in loops.items()
        if not any(start <= first and last <= stop and last - first < stop - start for first, last in loops)
    ]
    most = max(loop.count(MULTIPLY) for loop in innermost)
    return max(
        (loop for loop in innermost if 3 * loop.count(MULTIPLY) >= most),
        key=lambda loop: loop.count(MULTIPLY) / len(loop.lines),
    )


@click.command(help=__doc__.splitlines()[0])
@click.option("--dtype", "names", type=click.Choice(list(DTYPES)), multiple=True, default=["f32", "bf16", "int8"])
@click.option("--kind", "kinds", multiple=True, default=[*MUST_NOT_SPILL, "sliding", "depthwise"])
@click.option("--show", is_flag=True, help="Print each loop too.")
@click.option("--mca", metavar="PROGRAM", help="An llvm-mca, to estimate each loop's cycles and its share of the peak.")
def main(names: tuple[str, ...], kinds: tuple[str, ...], show: bool, mca: str | None) -> None:
    click.echo(f"{cpu.VECTORS.name} on {cpu.NAME}\n{'':32}instructions  multiplies  loads  spills")
    spilling = []
    for name in names:
        for kind, shape, spec in kernels(DTYPES[name]):
            if kind not in kinds:
                continue
            loop, title = multiply_loop(native.assembly(spec)), f"{name} {kind} {shape}".strip()
            multiplies, loads, spills = map(loop.count, (MULTIPLY, LOAD, SPILL))
            estimate = f"{loop.cycles(mca):8.1f} cycles, {loop.share_of_peak(mca):.0%} of peak" if mca else ""
            click.echo(f"{title:32}{len(loop.lines):12}{multiplies:12}{loads:7}{spills:8}{estimate}")
            if show:
                click.echo("".join(f"    {instruction}\n" for instruction in loop.lines))
            if spills and kind in MUST_NOT_SPILL:
                spilling.append(title)
    if spilling:
        raise click.ClickException(f"Vectors spill in {', '.join(spilling)}. Shorten the instruction's tiles.")


if __name__ == "__main__":
    main()
