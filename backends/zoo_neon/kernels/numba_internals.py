"""Every use of what numba does not document. `tests/neon/test_internals.py` fails if one of them changes."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba import config, njit, types
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import cpu_target


@contextmanager
def jit_enabled() -> Iterator[None]:
    """Kernels are not Python that could be interpreted, so NUMBA_DISABLE_JIT cannot apply to them."""
    settings: Any = config
    with global_compiler_lock:
        settings.reload_config()  # or the compiler would, and undo this
        disabled, settings.DISABLE_JIT = settings.DISABLE_JIT, 0
        try:
            yield
        finally:
            settings.DISABLE_JIT = disabled


def subroutine(function: Callable[..., Any], inline: bool = False) -> Any:
    """Ordinary numba, which only other machine code calls."""
    options: Any = {"error_model": "numpy", "no_cpython_wrapper": True, "no_cfunc_wrapper": True}
    with jit_enabled():
        return njit(forceinline=inline, **options)(function)


def compile_to_llvm(function: Callable[..., None], signature: tuple[types.Type, ...]) -> tuple[str, str]:
    """A module's text, and the name that `function` has in it."""
    with jit_enabled():
        compiled = subroutine(function)
        compiled.compile(signature)
        return compiled.inspect_llvm(signature), compiled.overloads[signature].fndesc.mangled_name


def call_compiled(builder: ir.IRBuilder, name: str, fields: Sequence[ir.Value]) -> None:
    """numba's functions take pointers for their result and their exception, and then every tuple's fields."""
    arguments = [builder.alloca(ir.IntType(64)), builder.alloca(ir.IntType(64)), *fields]
    signature = ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments])
    builder.call(ir.Function(builder.module, signature, name), arguments, attrs=("alwaysinline",))


def llvm_type(kind: types.Type) -> ir.Type:
    return cpu_target.target_context.get_value_type(kind)


def star_arguments(kinds: Sequence[types.Type]) -> types.Type:
    """The type of an intrinsic's `*arguments`."""
    return types.StarArgTuple.from_types(kinds)


def tuple_type(kinds: Sequence[types.Type], named: type | None) -> types.Type:
    return types.BaseTuple.from_types(kinds, named)


def is_tuple(kind: types.Type) -> bool:
    return isinstance(kind, types.BaseTuple)


def named_tuple_class(kind: types.Type) -> type | None:
    return getattr(kind, "instance_class", None)
