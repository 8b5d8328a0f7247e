"""Machine code for kernel specs, through a cache on disk.

Each kernel is one file, named by a hash of all that went into it, checked when it is read and replaced atomically. So
the cache is never stale and needs no lock, and a warm start does not import numba.
"""

import hashlib
import os
import tempfile
import threading
import warnings
from collections.abc import Iterable
from functools import cache
from importlib.metadata import version
from pathlib import Path

from llvmlite import binding

import zoo
from zoo.backend import home, progress_bar
from zoo_neon.kernels import cpu
from zoo_neon.kernels.contracts import Spec

_loaded: dict[Spec, int] = {}
_lock = threading.Lock()
if hasattr(os, "register_at_fork"):
    os.register_at_fork(before=_lock.acquire, after_in_parent=_lock.release, after_in_child=_lock.release)


def addresses(specs: Iterable[Spec]) -> dict[Spec, int]:
    """Where each kernel is in memory. It stays there for as long as the process lives."""
    wanted = list(dict.fromkeys(specs))
    with _lock:
        missing = [spec for spec in wanted if spec not in _loaded and not _load(spec, _read(spec))]
        if missing:
            for spec in progress_bar(missing, "Compiling kernels for this CPU, once", leave=False, delay=1):
                code = _compile(spec)
                _write(spec, code)
                _load(spec, code)
        return {spec: _loaded[spec] for spec in wanted}


def cache_folder() -> Path:
    return home() / "kernels" / _build_hash()


def assembly(spec: Spec) -> str:
    return _machine().emit_assembly(_module(spec))


@cache
def _build_hash() -> str:
    sources = [path.read_bytes() for path in sorted(Path(cpu.__file__).parent.glob("*.py"))]
    target = (binding.get_process_triple(), cpu.NAME, cpu.FEATURES, version("numba"), binding.llvm_version_info)
    return hashlib.sha256(repr((sources, target)).encode()).hexdigest()[:20]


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
        folder.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=folder) as staging:
            staged = Path(staging, "kernel")
            staged.write_bytes(_checksum(spec, code) + code)
            staged.replace(folder / _symbol(spec))
    except OSError:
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
    engine.close = lambda: None  # a worker may still be spinning in its code while the interpreter exits
    return engine
