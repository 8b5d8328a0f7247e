"""The operations that unrolled code is written in. An address is a 64-bit integer."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir

from zoo.backend import ceil_div
from zoo_neon import cpu
from zoo_neon.vectors.values import F32, I1, I8, I16, I32, I64, VOID, Value, builder, call, shaped

CACHE_LINE = 64  # bytes
_ITEMSIZES = {I8: 1, I16: 2, I32: 4, F32: 4}


def constant(element: ir.Type, value: float, lanes: int = 0) -> Value:
    return Value(shaped(element, lanes)([value] * lanes if lanes else value))


def pointer(address: Value, pointee: ir.Type) -> ir.Value:
    return builder().inttoptr(address.llvm, pointee.as_pointer())


def opaque(address: Value) -> Value:
    """Keeps LLVM from folding its sum into each load, since an indexed operand costs Intel's cores an extra step."""
    return Value(builder().asm(ir.FunctionType(I64, [I64]), "", "=r,0", [address.llvm], side_effect=False))


def spaced(first: Value, pitch: Value | int, count: int) -> list[Value]:
    """Addresses that cost one add each. LLVM would multiply for each, or carry each through the loop around them."""
    addresses = [first]
    while len(addresses) < count:
        addresses.append(opaque(addresses[-1] + pitch))
    return addresses


def stack_memory(size: int) -> Value:
    with builder().goto_entry_block():  # inside a loop, the stack would grow with each turn
        slot = builder().alloca(I64, ceil_div(size, 8))
    return Value(builder().ptrtoint(slot, I64))


def load(address: Value, element: ir.Type, lanes: int = 0) -> Value:
    return Value(builder().load(pointer(address, shaped(element, lanes)), align=1))


def collect(addresses: list[Value], element: ir.Type) -> Value:
    """One element from each address."""
    vector = load(addresses[0], element).splat(len(addresses)).llvm
    for lane, address in enumerate(addresses):
        if address is not addresses[0]:
            vector = builder().insert_element(vector, load(address, element).llvm, I32(lane))
    return Value(vector)


def store(address: Value, value: Value, count: Value | None = None) -> None:
    """All lanes, or the first `count`, which may be anything from negative to too many."""
    if count is None:
        builder().store(value.llvm, pointer(address, value.type), align=1)
    elif cpu.VECTORS is cpu.AVX512:
        arguments = value, Value(pointer(address, I8)), constant(I32, 1), first_lanes(count, value.lanes)
        call(f"llvm.masked.store.{suffix(value)}.p0", VOID, *arguments)
    else:  # masks are slow or emulated
        with builder().if_else((count >= value.lanes).llvm, likely=True) as (whole, part):
            with whole:
                store(address, value)
            with part:
                _store_in_pieces(address, value, at_least(count, 0))


def _store_in_pieces(address: Value, value: Value, count: Value) -> None:
    """One piece for each bit of `count`, which is less than the lanes."""
    itemsize = _ITEMSIZES[value.element]
    copy = stack_memory(value.lanes * itemsize)
    store(copy, value)
    for bit in reversed(range((value.lanes - 1).bit_length())):
        with builder().if_then(((count & 1 << bit) > 0).llvm):
            done = (count & -(2 << bit)) * itemsize
            store(address + done, load(copy + done, value.element, 1 << bit))


def lane_numbers(lanes: int) -> Value:
    return Value(ir.VectorType(I32, lanes)(list(range(lanes))))


def first_lanes(count: Value, lanes: int) -> Value:
    if lanes <= cpu.LANES:
        return lane_numbers(lanes) < count.convert("trunc", I32)
    # More than a vector of numbers would have to be compared, so the mask is made of an integer's bits.
    bits = where(count < lanes, (count.like(1) << at_least(count, 0)) - 1, -1)
    return (bits.convert("trunc", ir.IntType(lanes)) if lanes < 64 else bits).view(I1, lanes)


def any_lane(condition: Value) -> Value:
    return call(f"llvm.vector.reduce.or.{suffix(condition)}", I1, condition)


def across_lanes(vector: Value, combine: Callable[[Value, Value], Value]) -> Value:
    """All of its lanes combined, in every lane."""
    for bit in range(vector.lanes.bit_length() - 1):
        vector = combine(vector, vector.shuffle([lane ^ (1 << bit) for lane in range(vector.lanes)]))
    return vector


def sum_of_each(vectors: list[Value]) -> Value:
    """Of a square: lane i has the sum of vector i. Each round folds two vectors into the halves of one."""
    lanes = part = len(vectors)
    while part := part // 2:
        low = [lane // part * 2 * part + lane % part for lane in range(lanes)]
        high = [lane + part for lane in low]
        pairs = zip(vectors[::2], vectors[1::2], strict=True)
        vectors = [first.shuffle(low, second) + first.shuffle(high, second) for first, second in pairs]
    return vectors[0]


def joined(vectors: list[Value]) -> Value:
    """One long vector, which repeats the last of them up to a power of two."""
    while len(vectors) > 1:
        pairs = zip(vectors[::2], [*vectors[1::2], vectors[-1]], strict=False)
        vectors = [first.shuffle(range(2 * first.lanes), second) for first, second in pairs]
    return vectors[0]


def piece(vector: Value, index: int, lanes: int) -> Value:
    """The reverse of `joined`."""
    return vector.shuffle(range(index * lanes, (index + 1) * lanes))


def in_registers(vector: Value) -> list[Value]:
    """A long vector of 32-bit lanes, in the pieces that the CPU's own instructions take."""
    lanes = min(vector.lanes, cpu.LANES)
    return [piece(vector, index, lanes) for index in range(vector.lanes // lanes)]


def transposed(rows: list[Value]) -> list[Value]:
    """Of a square. Each round interleaves the rows of its first half with those of its second."""
    size, half = len(rows), len(rows) // 2
    orders = [[start + lane // 2 + lane % 2 * size for lane in range(size)] for start in (0, half)]
    for _ in range(size.bit_length() - 1):
        rows = [rows[index].shuffle(order, rows[index + half]) for index in range(half) for order in orders]
    return rows


def table_entry(table: Value, index: Any) -> Value:
    return load(table + index * 4, I32).convert("sext", I64)


def prefetch(address: Value, level: int = 1, write: bool = False) -> None:
    """Into the first-level or the second-level cache."""
    locality, is_data = 4 - level, 1
    options = (constant(I32, option) for option in (int(write), locality, is_data))
    call("llvm.prefetch.p0", VOID, Value(pointer(address, I8)), *options)


def suffix(value: Value) -> str:
    """The type as it is spelt in the name of an LLVM intrinsic."""
    return f"v{value.lanes}{value.element.intrinsic_name}" if value.lanes else value.element.intrinsic_name


def lanewise(name: str, x: Value, *others: Any) -> Value:
    return call(f"llvm.{name}.{suffix(x)}", x.type, x, *map(x.like, others))


def where(condition: Value, yes: Any, no: Any) -> Value:
    model = yes if isinstance(yes, Value) else no
    return Value(builder().select(condition.llvm, model.like(yes).llvm, model.like(no).llvm))


def branch(condition: Value, yes: Callable[[], Any], no: Callable[[], Any], likely: bool | None = None) -> Any:
    """As `where`, but only the chosen side runs. Both give a value, or nested lists of them."""
    results, blocks = [], []
    with builder().if_else(condition.llvm, likely) as sides:
        for side, emit in zip(sides, (yes, no), strict=True):
            with side:
                results.append(emit())
                blocks.append(builder().block)

    def merge(*choices: Any) -> Any:
        if not isinstance(choices[0], Value):
            return list(map(merge, *choices))
        merged = builder().phi(choices[0].type)
        for choice, block in zip(choices, blocks, strict=True):
            merged.add_incoming(choice.llvm, block)
        return Value(merged)

    return merge(*results)


@contextmanager
def loop(count: Value | int) -> Iterator[Value]:
    """Gives the number of each turn. There must be at least one."""
    before, body, after = builder().block, builder().append_basic_block(), builder().append_basic_block()
    builder().branch(body)
    builder().position_at_end(body)
    turn = builder().phi(I64)
    turn.add_incoming(I64(0), before)
    yield Value(turn)
    following = Value(turn) + 1
    turn.add_incoming(following.llvm, builder().block)
    builder().cbranch((following < count).llvm, body, after)
    builder().position_at_end(after)


def fma(x: Value, y: Any, total: Any) -> Value:
    """x * y + total, rounded once on every CPU that can."""
    return lanewise("fmuladd", x, y, total) if x.is_float else x * y + total


def at_least(x: Value, bound: Any) -> Value:
    """A NaN in `x` stays."""
    return lanewise("maximum", x, bound) if cpu.ARM and x.is_float else where(x < bound, bound, x)


def at_most(x: Value, bound: Any) -> Value:
    return lanewise("minimum", x, bound) if cpu.ARM and x.is_float else where(x > bound, bound, x)


def clamp(x: Value, low: Any, high: Any) -> Value:
    return at_most(at_least(x, low), high)


def is_nan(x: Value) -> Value:
    return Value(builder().fcmp_unordered("uno", x.llvm, x.llvm))
