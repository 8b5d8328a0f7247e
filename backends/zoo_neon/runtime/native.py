"""Machine code for kernel specs, through a cache on disk.

Each kernel is one file, named by a hash of all that went into it, checked when it is read and replaced atomically. So
the cache is never stale and needs no lock, and a warm start does not import numba.
"""

import ctypes
import os
import threading
import warnings
from collections.abc import Callable, Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

import numpy as np
from llvmlite import binding

import zoo
from zoo.backend import announced, home, write_whole
from zoo.graph import digest_of
from zoo_neon import cpu
from zoo_neon.contracts import Spec
from zoo_neon.vectors.llvmlite_internals import never_free

_SOURCES = ("cpu.py", "contracts/*.py", "instructions/*.py", "kernels/*.py", "vectors/*.py")  # of machine code

_CHECKSUM_BYTES = 16

_loaded: dict[str, int] = {}  # by symbol
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def load(specs: Sequence[Spec]) -> list[str]:
    """Their symbols, once each kernel is in memory. It stays there for as long as the process lives."""
    symbols = list(map(_symbol, specs))
    with _lock:
        missing = [(spec, symbol) for spec, symbol in zip(specs, symbols, strict=True) if not _load_cached(symbol)]
        for spec, symbol in announced(missing, "Compiling new kernels for this CPU"):
            code = _machine().emit_object(_module(spec))
            _write(symbol, code)
            _load(symbol, code)
    return symbols


def load_cached(symbols: Sequence[str]) -> bool:
    """Whether they are all in memory now, with nothing compiled."""
    with _lock:
        return all(map(_load_cached, symbols))


def address(symbol: str) -> int:
    return _loaded[symbol]


def function(spec: Spec, arguments: int) -> Callable[..., None]:
    """A kernel that Python can call with so many integers. That releases the GIL."""
    (symbol,) = load([spec])
    return ctypes.CFUNCTYPE(None, *[ctypes.c_int64] * arguments)(address(symbol))


def cache_folder() -> Path:
    return home() / "kernels" / _build_hash()


def assembly(spec: Spec) -> str:
    return _machine().emit_assembly(_module(spec))


@cache
def _build_hash() -> str:
    package = Path(cpu.__file__).parent
    sources = [path.read_bytes() for pattern in _SOURCES for path in sorted(package.glob(pattern))]
    target = (binding.get_process_triple(), cpu.NAME, cpu.FEATURES, version("numba"), binding.llvm_version_info)
    return digest_of(np.frombuffer(b"".join(sources), np.uint8), target).hex()


@cache
def _symbol(spec: Spec) -> str:
    return f"{type(spec).__name__.lower()}_{digest_of(spec).hex()}"


def _checksum(symbol: str, code: bytes) -> bytes:
    return digest_of(_build_hash(), symbol, np.frombuffer(code, np.uint8))


def _load_cached(symbol: str) -> bool:
    if symbol in _loaded:
        return True
    try:
        stored = (cache_folder() / symbol).read_bytes()
    except OSError:
        return False
    checksum, code = stored[:_CHECKSUM_BYTES], stored[_CHECKSUM_BYTES:]
    if checksum != _checksum(symbol, code):
        return False
    _load(symbol, code)
    return True


def _write(symbol: str, code: bytes) -> None:
    try:
        with write_whole(cache_folder() / symbol) as staged:
            staged.write_bytes(_checksum(symbol, code) + code)
    except zoo.Error:
        _report_no_cache(cache_folder())


@cache
def _report_no_cache(folder: Path) -> None:
    message = f"The kernel cache {folder} cannot be written, so each process compiles anew. Set ZOO_HOME to move it."
    warnings.warn(message, zoo.Notice, stacklevel=2)


def _module(spec: Spec) -> binding.ModuleRef:
    from zoo_neon.kernels.build import optimized_module

    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    return optimized_module(spec, _symbol(spec), _machine())


def _load(symbol: str, code: bytes) -> None:
    _engine().add_object_file(binding.ObjectFileRef.from_data(code))
    _engine().finalize_object()
    _loaded[symbol] = _engine().get_function_address(symbol)


@cache
def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu.NAME, cpu.FEATURES, opt=3, codemodel="jitdefault", jit=True)


@cache
def _engine() -> binding.ExecutionEngine:
    nothing = binding.parse_assembly("")
    engine = binding.create_mcjit_compiler(nothing, _machine())
    engine.remove_module(nothing)  # or it would be compiled, which brings megabytes of LLVM into memory
    never_free(engine)  # a worker may still be spinning in its code while the interpreter exits
    return engine
