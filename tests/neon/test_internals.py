"""What we use of numba and llvmlite that they do not document. A failure here names what a new release changed."""

import re
from typing import NamedTuple

import numba
from llvmlite import binding, ir

from zoo_neon.kernels import numba_internals
from zoo_neon.runtime import native
from zoo_neon.vectors import llvmlite_internals

INT = numba.types.int64


class Pair(NamedTuple):
    first: int
    second: int


def _takes_a_pair(pair, number):
    pass


def test_numba_passes_a_result_an_exception_and_then_each_field():
    signature = numba_internals.tuple_type([INT, INT], Pair), INT
    text, name = numba_internals.compile_to_llvm(_takes_a_pair, signature)
    function = binding.parse_assembly(text).get_function(name)
    assert [str(argument.type) for argument in function.arguments] == ["ptr", "ptr", "i64", "i64", "i64"]
    assert not re.search("cpython|cfunc", text), "numba made the wrappers that `subroutine` turns off"


def test_numba_describes_tuples_as_we_read_them():
    pair = numba_internals.tuple_type([INT, INT], Pair)
    assert numba_internals.is_tuple(pair)
    assert numba_internals.named_tuple_class(pair) is Pair
    assert numba_internals.llvm_type(numba_internals.star_arguments([INT, INT])) == ir.ArrayType(ir.IntType(64), 2)


def test_numba_compiles_for_us_alone_while_its_jit_is_disabled(monkeypatch):
    monkeypatch.setattr(numba.config, "DISABLE_JIT", 1)
    assert numba_internals.subroutine(_takes_a_pair) is not _takes_a_pair
    assert numba.njit(_takes_a_pair) is _takes_a_pair


def test_llvmlite_prints_our_type_and_our_attribute():
    module = ir.Module()
    function = ir.Function(module, ir.FunctionType(ir.VoidType(), [llvmlite_internals.BFloatType()]), "kernel")
    llvmlite_internals.set_target_features(function, "+dotprod")
    text = str(binding.parse_assembly(str(module)))
    assert "(bfloat" in text
    assert '"target-features"="+dotprod"' in text


def test_llvmlite_frees_an_engine_only_by_closing_it():
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), native._machine.__wrapped__())
    llvmlite_internals.never_free(engine)
    engine.__del__()
    assert not engine.closed
