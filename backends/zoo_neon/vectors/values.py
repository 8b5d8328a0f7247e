"""A scalar or a vector in the function that is being compiled."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llvmlite import ir

from zoo_neon.vectors.llvmlite_internals import BFloatType

BF16, F16, F32, F64 = BFloatType(), ir.HalfType(), ir.FloatType(), ir.DoubleType()
I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))
VOID = ir.VoidType()

_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")
builder = _builder.get


@contextmanager
def emitting(into: ir.IRBuilder) -> Iterator[None]:
    """Inside the block, operations on values add their instructions to `into`."""
    token = _builder.set(into)
    try:
        yield
    finally:
        _builder.reset(token)


def _arithmetic(on_floats: str, on_integers: str, reflected: bool = False) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        operands = [self.llvm, self.like(other).llvm]
        emit = getattr(builder(), on_floats if self.is_float else on_integers)
        return Value(emit(*(operands[::-1] if reflected else operands)))

    return method


def _comparison(symbol: str) -> Callable[["Value", Any], "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        emit = builder().fcmp_ordered if self.is_float else builder().icmp_signed
        return Value(emit(symbol, self.llvm, self.like(other).llvm))

    return method


class Value:
    """A scalar or a vector. Integers are signed, and a comparison with NaN is false."""

    def __init__(self, llvm: ir.Value) -> None:
        self.llvm = llvm
        self.type = llvm.type
        self.lanes: int = getattr(llvm.type, "count", 0)
        self.element: ir.Type = getattr(llvm.type, "element", llvm.type)
        self.is_float = not isinstance(self.element, ir.IntType)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", reflected=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", "sdiv"), _arithmetic("fdiv", "sdiv", reflected=True)
    __and__, __or__, __xor__ = _arithmetic("", "and_"), _arithmetic("", "or_"), _arithmetic("", "xor")
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "ashr")
    __lt__, __le__, __gt__, __ge__, equals = map(_comparison, ("<", "<=", ">", ">=", "=="))

    def __bool__(self) -> bool:
        raise TypeError("this value is not known at compile time")

    def like(self, other: Any) -> "Value":
        """A number or a scalar in every lane of this value's type."""
        if not isinstance(other, Value):
            return Value(self.type([other] * self.lanes if self.lanes else other))
        return other.splat(self.lanes) if self.lanes and not other.lanes else other

    def splat(self, lanes: int) -> "Value":
        first = builder().insert_element(ir.VectorType(self.type, 1)(ir.Undefined), self.llvm, I32(0))
        return Value(first).shuffle([0] * lanes)

    def shuffle(self, order: Sequence[int], second: "Value | None" = None) -> "Value":
        """The lanes of `second` are numbered after this value's."""
        lanes = ir.VectorType(I32, len(order))(list(order))
        return Value(builder().shuffle_vector(self.llvm, (self if second is None else second).llvm, lanes))

    def convert(self, instruction: str, element: ir.Type) -> "Value":
        """Lane by lane, with one of LLVM's casts."""
        return Value(getattr(builder(), instruction)(self.llvm, shaped(element, self.lanes)))

    def view(self, element: ir.Type, lanes: int | None = None) -> "Value":
        """The same bits."""
        return Value(builder().bitcast(self.llvm, shaped(element, self.lanes if lanes is None else lanes)))


def shaped(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes else element


def call(name: str, result: ir.Type, *arguments: Value) -> Value:
    """Calls one of LLVM's intrinsics, or a function of the C library."""
    module = builder().module
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = module.globals.get(name) or ir.Function(module, signature, name)
    return Value(builder().call(function, [argument.llvm for argument in arguments]))
