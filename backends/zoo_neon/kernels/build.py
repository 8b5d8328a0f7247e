"""Compiles one spec to an object file that needs neither numba nor Python to run."""

import inspect
from collections.abc import Callable
from typing import Any, get_type_hints

from llvmlite import binding, ir
from numba import types

from zoo_neon.kernels import contracts, direct, driver, elementwise, gather, gemm, resample, rowwise, skipping, winograd
from zoo_neon.kernels.contracts import LOCAL, Spec
from zoo_neon.kernels.staging import is_tuple, subroutine

KERNELS: dict[type[Spec], Callable[[Any], Callable[..., None]]] = {
    contracts.Gemm: gemm.gemm,
    contracts.Census: skipping.census,
    contracts.Skipping: skipping.skipping,
    contracts.Direct: direct.direct,
    contracts.WinogradInput: winograd.winograd_input,
    contracts.WinogradOutput: winograd.winograd_output,
    contracts.Gather: gather.gather,
    contracts.Rowwise: rowwise.rowwise,
    contracts.Elementwise: elementwise.elementwise,
    contracts.Resample: resample.resample,
    contracts.Driver: driver.driver,
}
_I64 = ir.IntType(64)


def optimized_module(spec: Spec, symbol: str, machine: binding.TargetMachine) -> binding.ModuleRef:
    """Holds one C function, `symbol`, of 64-bit integers.

    A parameter that is a named tuple is passed by its address, and then a last integer says where `LOCAL` is.
    """
    function = KERNELS[type(spec)](spec)
    annotations = get_type_hints(function)
    signature = tuple(_numba_type(annotations[name]) for name in inspect.signature(function).parameters)
    compiled = subroutine(function)
    compiled.compile(signature)
    module = binding.parse_assembly(compiled.inspect_llvm(signature))
    name = compiled.overloads[signature].fndesc.mangled_name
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
    return types.BaseTuple.from_types([_numba_type(field) for field in get_type_hints(annotation).values()], annotation)


def _leaves(kind: Any) -> int:
    return sum(map(_leaves, kind)) if is_tuple(kind) else 1


def _entry_point(symbol: str, name: str, signature: tuple[types.Type, ...], target: binding.ModuleRef) -> ir.Module:
    """Calls numba's function, which takes pointers for its result and its exception, and then every tuple's fields."""
    module = ir.Module()
    module.triple, module.data_layout = target.triple, target.data_layout
    entry = ir.Function(module, ir.FunctionType(ir.VoidType(), [_I64] * (len(signature) + 1)), symbol)
    builder = ir.IRBuilder(entry.append_basic_block())
    arguments = [builder.alloca(_I64), builder.alloca(_I64)]
    for kind, argument in zip(signature, entry.args, strict=False):
        if not is_tuple(kind):
            arguments.append(argument)
            continue
        for index in range(_leaves(kind)):
            field = builder.load(builder.gep(builder.inttoptr(argument, _I64.as_pointer()), [_I64(index)]))
            local = builder.add(builder.sub(field, _I64(LOCAL)), entry.args[-1])
            arguments.append(builder.select(builder.icmp_signed(">", field, _I64(LOCAL // 2)), local, field))
    inner = ir.Function(module, ir.FunctionType(ir.IntType(32), [argument.type for argument in arguments]), name)
    builder.call(inner, arguments, attrs=("alwaysinline",))
    builder.ret_void()
    return module
