"""AMX's eight registers and its few instructions: the real ones, and the same spelt out in plain vectors."""

from contextlib import AbstractContextManager

from llvmlite import ir

from zoo_neon.vectors import simd
from zoo_neon.vectors.simd import constant, fma, load
from zoo_neon.vectors.values import F32, I8, I32, I64, VOID, Value, call

REGISTERS, TILE_ROWS, ROW_BYTES = 8, 16, 64
TILE_BYTES = TILE_ROWS * ROW_BYTES
STATE_BYTES = REGISTERS * TILE_BYTES
_WORDS = ROW_BYTES // 4

# What `ldtilecfg` reads: palette 1, then each register's bytes in a row, in 16 bits, and then each one's rows.
_SHAPES = [1, *[0] * 15, *[ROW_BYTES, 0] * REGISTERS, *[0] * 16, *[TILE_ROWS] * REGISTERS, *[0] * 8]


class TileRegisters:
    """`state` is `STATE_BYTES` of the thread's own memory."""

    def __init__(self, state: Value) -> None:
        self.state = state

    def configure(self) -> None:
        simd.store(self.state, Value(ir.VectorType(I8, len(_SHAPES))(_SHAPES)))
        call("llvm.x86.ldtilecfg", VOID, _pointer(self.state))

    def release(self) -> None:
        """Or the system would save them at every switch of threads, and the core could not sleep deeply."""
        call("llvm.x86.tilerelease", VOID)

    def clear(self, tile: int) -> None:
        call("llvm.x86.tilezero", VOID, constant(I8, tile))

    def load(self, tile: int, address: Value, pitch: Value, streams: bool = False) -> None:
        """What `streams` will not be read again soon, and leaves the first-level cache to what will."""
        name = "llvm.x86.tileloaddt164" if streams else "llvm.x86.tileloadd64"
        call(name, VOID, constant(I8, tile), _pointer(address), pitch)

    def store(self, tile: int, address: Value, pitch: Value) -> None:
        call("llvm.x86.tilestored64", VOID, constant(I8, tile), _pointer(address), pitch)

    def multiply_add(self, sums: int, inputs: int, weights: int, on_bytes: bool) -> None:
        """sums[m, n] += inputs[m, k] . weights[k, n], where each is two bf16, or else four bytes."""
        name = "llvm.x86.tdpbusd" if on_bytes else "llvm.x86.tdpbf16ps"
        call(name, VOID, *(constant(I8, tile) for tile in (sums, inputs, weights)))


class EmulatedTileRegisters(TileRegisters):
    """They lie in `state`. It is slow, and lets any CPU test the kernels."""

    def configure(self) -> None:
        pass

    def release(self) -> None:
        pass

    def clear(self, tile: int) -> None:
        with _loop(TILE_ROWS) as row:
            simd.store(self._row(tile, row), constant(I32, 0, _WORDS))

    def load(self, tile: int, address: Value, pitch: Value, streams: bool = False) -> None:
        with _loop(TILE_ROWS) as row:
            simd.store(self._row(tile, row), load(address + row * pitch, I32, _WORDS))

    def store(self, tile: int, address: Value, pitch: Value) -> None:
        with _loop(TILE_ROWS) as row:
            simd.store(address + row * pitch, load(self._row(tile, row), I32, _WORDS))

    def multiply_add(self, sums: int, inputs: int, weights: int, on_bytes: bool) -> None:
        with _loop(TILE_ROWS * _WORDS) as index:
            k, m = index >> 4, index & (TILE_ROWS - 1)
            x = load(self._row(inputs, m) + 4 * k, I32).splat(_WORDS)
            w = load(self._row(weights, k), I32, _WORDS)
            total = load(self._row(sums, m), I32 if on_bytes else F32, _WORDS)
            if on_bytes:  # the inputs are unsigned, and the weights signed
                for bit in range(0, 32, 8):
                    total += ((x >> bit) & 0xFF) * ((w << (24 - bit)) >> 24)
            else:
                for bit in (0, 16):
                    total = fma(((x >> bit) << 16).view(F32), ((w >> bit) << 16).view(F32), total)
            simd.store(self._row(sums, m), total)

    def _row(self, tile: int, row: Value) -> Value:
        return self.state + tile * TILE_BYTES + row * ROW_BYTES


def _pointer(address: Value) -> Value:
    return Value(simd.pointer(address, I8))


def _loop(count: int) -> AbstractContextManager[Value]:
    """LLVM cannot see the count, and so does not unroll."""
    return simd.loop(simd.opaque(constant(I64, count)))
