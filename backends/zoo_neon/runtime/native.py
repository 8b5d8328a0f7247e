"""Machine code for kernel specs, through a cache on disk.

Each kernel is one file, named by a hash of all that went into it, checked when it is read and replaced atomically. So
the cache is never stale and needs no lock, and a warm start does not import numba.
"""

import hashlib
import os
import threading
import warnings
from collections.abc import Sequence
from functools import cache
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding

import zoo
from zoo.backend import announced, home, write_whole
from zoo_neon import cpu
from zoo_neon.contracts import Spec
from zoo_neon.vectors.llvmlite_internals import never_free

_SOURCES = ("cpu.py", "contracts/*.py", "instructions/*.py", "kernels/*.py", "vectors/*.py")  # of machine code

_loaded: dict[Spec, int] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def addresses(specs: Sequence[Spec]) -> list[int]:
    """Where each kernel is in memory. It stays there for as long as the process lives."""
    with _lock:
        missing = [spec for spec in specs if spec not in _loaded and not _load(spec, _read(spec))]
        for spec in announced(missing, "Compiling kernels for this CPU, once"):
            code = _compile(spec)
            _write(spec, code)
            _load(spec, code)
        return [_loaded[spec] for spec in specs]


def cache_folder() -> Path:
    return home() / "kernels" / _build_hash()


def assembly(spec: Spec) -> str:
    return _machine().emit_assembly(_module(spec))


@cache
def _build_hash() -> str:
    package = Path(cpu.__file__).parent
    sources = [path.read_bytes() for pattern in _SOURCES for path in sorted(package.glob(pattern))]
    target = (binding.get_process_triple(), cpu.NAME, cpu.FEATURES, version("numba"), binding.llvm_version_info)
    return hashlib.sha256(b"".join(sources) + repr(target).encode()).hexdigest()[:20]


def _symbol(spec: Spec) -> str:
    return f"{type(spec).__name__.lower()}_{hashlib.sha256(repr(spec).encode()).hexdigest()[:20]}"


def _checksum(spec: Spec, code: bytes) -> bytes:
    return hashlib.sha256(f"{_build_hash()} {_symbol(spec)}".encode() + code).digest()


def _read(spec: Spec) -> bytes | None:
    try:
        stored = (cache_folder() / _symbol(spec)).read_bytes()
    except OSError:
        return None
    checksum, code = stored[:32], stored[32:]
    return code if checksum == _checksum(spec, code) else None


def _write(spec: Spec, code: bytes) -> None:
    folder = cache_folder()
    try:
        with write_whole(folder / _symbol(spec)) as staged:
            staged.write_bytes(_checksum(spec, code) + code)
    except zoo.Error:
        _report_no_cache(folder)


@cache
def _report_no_cache(folder: Path) -> None:
    message = f"The kernel cache {folder} cannot be written, so each process compiles anew. Set ZOO_HOME to move it."
    warnings.warn(message, zoo.Notice, stacklevel=2)


def _module(spec: Spec) -> binding.ModuleRef:
    from zoo_neon.kernels.build import optimized_module

    return optimized_module(spec, _symbol(spec), _machine())


def _compile(spec: Spec) -> bytes:
    return _machine().emit_object(_module(spec))


def _load(spec: Spec, code: bytes | None) -> bool:
    if code:
        _engine().add_object_file(binding.ObjectFileRef.from_data(code))
        _engine().finalize_object()
        _loaded[spec] = _engine().get_function_address(_symbol(spec))
    return bool(code)


@cache
def _machine() -> binding.TargetMachine:
    binding.initialize_native_target()
    binding.initialize_native_asmprinter()
    binding.initialize_native_asmparser()
    target = binding.Target.from_triple(binding.get_process_triple())
    return target.create_target_machine(cpu.NAME, cpu.FEATURES, opt=3, codemodel="jitdefault", jit=True)


@cache
def _engine() -> binding.ExecutionEngine:
    engine = binding.create_mcjit_compiler(binding.parse_assembly(""), _machine())
    never_free(engine)  # a worker may still be spinning in its code while the interpreter exits
    return engine
