"""Explicit vectors for numba.

Loops and addresses are ordinary numba. A function marked `@unrolled` runs at compile time instead, on `Value`s whose
operators emit LLVM instructions, so its Python loops unroll and its lists of vectors stay in registers.
"""

from collections.abc import Callable, Sequence
from typing import Any

from llvmlite import ir
from numba import types
from numba.extending import intrinsic, models, register_model

from zoo_neon.kernels.numba_internals import is_tuple, llvm_type, named_tuple_class, star_arguments, tuple_type
from zoo_neon.vectors import simd
from zoo_neon.vectors.values import F32, F64, I32, I64, VOID, Value, builder, emitting

_SCALARS = {I64: types.int64, I32: types.int32, F32: types.float32, F64: types.float64}


class Vector(types.Type):
    def __init__(self, llvm: ir.VectorType) -> None:
        self.llvm = llvm
        super().__init__(str(llvm))


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.llvm)


def unrolled(function: Callable[..., Any]) -> Any:
    """Makes `function` callable from numba. It takes and gives `Value`s, in nested sequences and named tuples."""

    def definition(typing_context: Any, *argument_types: types.Type) -> Any:
        packed = star_arguments(argument_types)
        # A dry run into a throw-away function finds the result's type.
        dry_run = ir.Function(ir.Module(), ir.FunctionType(VOID, [llvm_type(packed)]), "dry_run")
        with emitting(ir.IRBuilder(dry_run.append_basic_block())):
            result = _type_of(function(*_unpack(packed, dry_run.args[0])))

        def emit(context: Any, into: ir.IRBuilder, signature: Any, arguments: Sequence[ir.Value]) -> ir.Value:
            with emitting(into):
                return _pack(context, result, function(*_unpack(packed, arguments[0])))

        return result(packed), emit

    definition.__name__ = function.__name__
    return intrinsic(definition)


def _unpack(kind: Any, llvm: ir.Value) -> Any:
    if not is_tuple(kind):
        return Value(llvm)
    items = [_unpack(item, builder().extract_value(llvm, index)) for index, item in enumerate(kind)]
    named = named_tuple_class(kind)
    return named(*items) if named else items


def _pack(context: Any, kind: Any, result: Any) -> ir.Value:
    if is_tuple(kind):
        return context.make_tuple(builder(), kind, [_pack(context, *pair) for pair in zip(kind, result, strict=True)])
    return context.get_dummy_value() if result is None else result.llvm


def _type_of(result: Any) -> Any:
    if result is None:
        return types.none
    if isinstance(result, Value):
        return Vector(result.type) if result.lanes else _SCALARS[result.type]
    return tuple_type([_type_of(item) for item in result], type(result) if hasattr(result, "_fields") else None)


@unrolled
def read(address: Value) -> Value:
    return simd.load(address, I64)


@unrolled
def write(address: Value, value: Value) -> None:
    simd.store(address, value)


@unrolled
def invoke(kernel: Value, *arguments: Value) -> None:
    signature = ir.FunctionType(VOID, [I64] * len(arguments))
    builder().call(simd.pointer(kernel, signature), [argument.llvm for argument in arguments])
