"""Compiles one spec to a module that needs neither numba nor Python to run."""

import inspect
from pkgutil import resolve_name
from typing import Any, get_type_hints

from llvmlite import binding, ir
from numba import types

from zoo_neon import cpu
from zoo_neon.contracts import LOCAL, Spec
from zoo_neon.kernels.numba_internals import call_compiled, compile_to_llvm, is_tuple, tuple_type
from zoo_neon.vectors import simd
from zoo_neon.vectors.values import I64, VOID, Value, emitting


def optimized_module(spec: Spec, symbol: str, machine: binding.TargetMachine) -> binding.ModuleRef:
    """Holds one C function, `symbol`, of 64-bit integers.

    A parameter that is a named tuple is passed by its address, and then a last integer says where `LOCAL` is.
    """
    function = resolve_name(f"{__package__}.{spec.source}")(spec)
    annotations = get_type_hints(function)
    signature = tuple(_numba_type(annotations[name]) for name in inspect.signature(function).parameters)
    text, name = compile_to_llvm(function, signature)
    module = binding.parse_assembly(text)
    module.link_in(binding.parse_assembly(str(_entry_point(symbol, name, signature, module))))
    for value in (*module.functions, *module.global_variables):
        if not value.is_declaration and value.name != symbol:
            value.linkage = "internal"
    passes = binding.create_new_module_pass_manager()
    passes.add_always_inliner_pass()
    passes.add_global_dead_code_eliminate_pass()
    passes.run(module, binding.create_pass_builder(machine, binding.create_pipeline_tuning_options()))
    return module


def _numba_type(annotation: type) -> types.Type:
    if not hasattr(annotation, "_fields"):
        return types.int64
    return tuple_type([_numba_type(field) for field in get_type_hints(annotation).values()], annotation)


def _count_fields(kind: Any) -> int:
    return sum(map(_count_fields, kind)) if is_tuple(kind) else 1


def _entry_point(symbol: str, name: str, signature: tuple[types.Type, ...], target: binding.ModuleRef) -> ir.Module:
    module = ir.Module()
    module.triple, module.data_layout = target.triple, target.data_layout
    entry = ir.Function(module, ir.FunctionType(VOID, [I64] * (len(signature) + 1)), symbol)
    # LLVM would spill vectors unaligned. In the odd process one then lies across two pages, which doubles the time.
    entry.attributes.alignstack = 4 * cpu.LANES
    entry.attributes.add("nounwind")  # llvmlite prints the alignment only beside a plain attribute
    *arguments, local_memory = map(Value, entry.args)
    builder = ir.IRBuilder(entry.append_basic_block())
    fields = []
    with emitting(builder):
        for kind, argument in zip(signature, arguments, strict=True):
            if not is_tuple(kind):
                fields.append(argument)
                continue
            for index in range(_count_fields(kind)):
                field = simd.load(argument + 8 * index, I64)
                fields.append(simd.where(field > LOCAL // 2, field - LOCAL + local_memory, field))
    call_compiled(builder, name, [field.llvm for field in fields])
    builder.ret_void()
    return module
