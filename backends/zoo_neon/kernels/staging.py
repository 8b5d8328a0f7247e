"""Explicit vectors for numba.

Loops and addresses are ordinary numba. A function marked `@unrolled` runs at compile time instead, on `Value`s whose
operators emit LLVM instructions, so its Python loops unroll and its lists of vectors stay in registers.
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any

from llvmlite import ir
from numba import njit, types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model

F32 = ir.FloatType()
I1, I8, I16, I32, I64 = map(ir.IntType, (1, 8, 16, 32, 64))

_builder: ContextVar[ir.IRBuilder] = ContextVar("builder")
builder = _builder.get


class Vector(types.Type):
    def __init__(self, llvm: ir.VectorType) -> None:
        self.llvm = llvm
        super().__init__(str(llvm))


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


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

    def shuffle(self, order: Sequence[int]) -> "Value":
        return Value(builder().shuffle_vector(self.llvm, self.llvm, ir.VectorType(I32, len(order))(list(order))))

    def convert(self, instruction: str, element: ir.Type) -> "Value":
        """Lane by lane, with one of LLVM's casts."""
        return Value(getattr(builder(), instruction)(self.llvm, shaped(element, self.lanes)))

    def view(self, element: ir.Type, lanes: int | None = None) -> "Value":
        """The same bits."""
        return Value(builder().bitcast(self.llvm, shaped(element, self.lanes if lanes is None else lanes)))


def shaped(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes else element


def call(name: str, result: ir.Type, *arguments: Value) -> Value:
    signature = ir.FunctionType(result, [argument.type for argument in arguments])
    function = cgutils.get_or_insert_function(builder().module, signature, name)
    return Value(builder().call(function, [argument.llvm for argument in arguments]))


def is_tuple(kind: types.Type) -> bool:
    return isinstance(kind, types.BaseTuple)


def subroutine(function: Callable[..., Any]) -> Any:
    """Ordinary numba, which only other machine code calls."""
    options: Any = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    return njit(**options)(function)


def unrolled(function: Callable[..., Any]) -> Any:
    """Makes `function` callable from numba. It takes and gives `Value`s, in nested sequences and named tuples."""

    def definition(typing_context: Any, *argument_types: types.Type) -> Any:
        packed = types.StarArgTuple.from_types(argument_types)
        # A dry run into a throw-away function finds the result's type.
        signature = ir.FunctionType(ir.VoidType(), [cpu_target.target_context.get_value_type(packed)])
        rehearsal = ir.Function(ir.Module(), signature, "rehearsal")
        with _emitting(ir.IRBuilder(rehearsal.append_basic_block())):
            result = _type_of(function(*_unpack(packed, rehearsal.args[0])))

        def emit(context: Any, into: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
            with _emitting(into):
                return _pack(context, result, function(*_unpack(packed, arguments[0])))

        return result(packed), emit

    definition.__name__ = function.__name__
    return intrinsic(definition)


@contextmanager
def _emitting(into: ir.IRBuilder) -> Iterator[None]:
    token = _builder.set(into)
    try:
        yield
    finally:
        _builder.reset(token)


def _unpack(kind: Any, llvm: ir.Value) -> Any:
    if not is_tuple(kind):
        return Value(llvm)
    items = [_unpack(item, builder().extract_value(llvm, index)) for index, item in enumerate(kind)]
    return kind.instance_class(*items) if hasattr(kind, "instance_class") else items


def _pack(context: Any, kind: Any, result: Any) -> ir.Value:
    if is_tuple(kind):
        return context.make_tuple(builder(), kind, [_pack(context, *pair) for pair in zip(kind, result, strict=True)])
    return context.get_dummy_value() if result is None else result.llvm


def _type_of(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, Value):
        return Vector(result.type) if result.lanes else {I64: types.int64, I32: types.int32}[result.type]
    items = [_type_of(item) for item in result]
    return types.BaseTuple.from_types(items, type(result) if hasattr(result, "_fields") else None)
