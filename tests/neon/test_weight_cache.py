"""Packed weights and plans from the cache. A stale one would be a wrong answer."""

import gc
import os
import re
import shutil
import subprocess
import sys
from collections import Counter
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

import zoo
import zoo_neon.planning.passes
import zoo_reference
from tests.neon.checks import assert_same_bits
from zoo import graph
from zoo.backend import Settings, cache
from zoo.compiler.simplify import simplify
from zoo.graph import DType, Graph, Quantization, TensorType, digest_of, lazy_constant, ops
from zoo.testing.case import compiled
from zoo_neon import cpu, plans
from zoo_neon.runtime import native

CHANNELS = 256
X = np.random.default_rng(0).standard_normal((2, 6, 6, CHANNELS), np.float32)
reads = Counter()


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch):
    monkeypatch.setattr(cache, "folder", lambda: tmp_path / "cache")
    reads.clear()
    return tmp_path / "cache"


def _constant(name, seed, shape, dtype=DType.F32, quantization=None):
    """Known by its digest without being read, as a file's weights are."""

    def read():
        reads[name] += 1
        values = np.random.default_rng(seed).uniform(-1, 1, shape)
        return (values * 100 if quantization else values / 16).astype(dtype.storage)

    return lazy_constant(read, TensorType(shape, dtype, quantization), name, lambda: digest_of(seed))


def _floats(weights=1, bias=2, gain=3, top=6.0, padding=1, side=6, method="winograd"):
    x = graph.input((side, side, CHANNELS))
    filters, biases = _constant("weights", weights, (32, CHANNELS, 3, 3)), _constant("bias", bias, (32,))
    with graph.hints(method=method):
        y = graph.apply(ops.Conv(padding=((padding, 2 - padding), (1, 1))), x, filters, biases)
    return Graph(x, graph.clip(y, 0, top) * _constant("gain", gain, (32,)))


def _bytes(input=(0.03, 128), weights=0.01, output=(1.0, 128)):
    x, steps, weight_steps = graph.input(X.shape[1:]), Quantization(*input), Quantization((weights,) * 1024)
    filters = _constant("weights", 1, (1024, CHANNELS, 1, 1), DType.I8, weight_steps)
    bias = _constant("bias", 2, (1024,), DType.I32, Quantization(0.001))
    y = graph.apply(ops.Conv(), graph.quantize(x, steps), filters, bias, quantization=Quantization(*output))
    return Graph(x, graph.dequantize(y))


def _run(network, **settings):
    program = compiled(network, "neon", replace(Settings(1), **settings))
    side = network.inputs[0].shape[1]
    x = np.ascontiguousarray(X[:, :side, :side])
    return [*program.run([x[:1]]), *program.run([x])]


def _without_cache(network, monkeypatch, **settings):
    with monkeypatch.context() as patch:
        patch.setenv("ZOO_CACHE_MB", "0")
        return _run(network, **settings)


def _large_entries(folder):
    return [path for path in folder.iterdir() if path.stat().st_size > 1 << 18]


@pytest.mark.parametrize("build", [_floats, _bytes])
def test_a_warm_start_reads_no_constant_and_plans_nothing(build, monkeypatch):
    cold = _run(build())
    assert set(reads.values()) == {1}
    reads.clear()
    monkeypatch.delattr(zoo_neon.planning.passes, "make_plan")
    assert_same_bits(_run(build()), cold)
    assert not reads


@pytest.mark.parametrize("any_size", [False, True])
def test_other_thread_counts_use_the_same_packed_weights(any_size, folder):
    cold = _run(_floats(), any_size=any_size)
    reads.clear()
    assert_same_bits(_run(_floats(), threads=3, any_size=any_size), cold)
    assert not reads
    assert len(_large_entries(folder)) == 1


@pytest.mark.parametrize("any_size", [False, True])
@pytest.mark.parametrize(
    ("build", "change"),
    [
        (_floats, {"weights": 9}),
        (_floats, {"bias": 9}),
        (_floats, {"gain": 9}),
        (_floats, {"top": 0.5}),
        (_floats, {"padding": 0}),
        (_floats, {"side": 5}),
        (_floats, {"method": "gemm"}),
        (_bytes, {"input": (0.02, 128)}),
        (_bytes, {"input": (0.03, 90)}),
        (_bytes, {"weights": 0.02}),
        (_bytes, {"output": (0.5, 128)}),
        (_bytes, {"output": (1.0, 250)}),
    ],
    ids=lambda value: getattr(value, "__name__", str(value)),
)
def test_a_model_that_differs_in_anything_gets_its_own_result(build, change, any_size, monkeypatch):
    expected = _without_cache(build(**change), monkeypatch, any_size=any_size)
    original = _run(build(), any_size=any_size)
    assert not np.array_equal(original[0], expected[0])
    for _ in ("cold", "warm"):
        assert_same_bits(_run(build(**change), any_size=any_size), expected)
    assert_same_bits(_run(build(), any_size=any_size), original)


def test_the_key_covers_the_settings_the_cpu_and_our_code(monkeypatch):
    network, settings = _floats(), Settings(1)
    keys = [plans.weights_key(network, x) for x in (settings, Settings(1, True), replace(settings, any_size=True))]
    for owner, name, value in [
        (cpu, "FEATURES", f"{cpu.FEATURES},+other"),
        (cpu, "NAME", "other"),
        (cpu, "AMX", "other"),
        (cpu, "VECTORS", cpu.VECTORS._replace(name="other")),
        (cache, "code_digest", lambda package, real=cache.code_digest: package is zoo or real(package)),
        (cache, "code_digest", lambda package, real=cache.code_digest: package is zoo_neon or real(package)),
    ]:
        with monkeypatch.context() as patch:
            patch.setattr(owner, name, value)
            keys.append(plans.weights_key(network, settings))
    assert len(set(keys)) == len(keys)


def test_the_key_covers_the_code_that_folds_constants(monkeypatch):
    def key():
        x, weights = graph.input((300,)), graph.sigmoid(_constant("weights", 1, (320, 300)))
        network = Graph(x, graph.apply(ops.MatMul(), x, weights, _constant("bias", 2, (320,))))
        return plans.weights_key(simplify(network, zoo_reference.Reference(Settings(1))), Settings(1))

    before, real = key(), cache.code_digest
    assert key() == before
    monkeypatch.setattr(cache, "code_digest", lambda package: package is zoo_reference or real(package))
    assert key() != before


def _flip_a_bit(path):
    contents = bytearray(path.read_bytes())
    contents[len(contents) // 2] ^= 0x40
    path.unlink()
    path.write_bytes(contents)


@pytest.mark.parametrize("harm", [_flip_a_bit, os.unlink])
@pytest.mark.parametrize("entry", ["weights", "plans"])
def test_a_damaged_or_missing_entry_is_made_again(harm, entry, folder):
    expected, large = _run(_floats()), set(_large_entries(folder))
    for path in large if entry == "weights" else set(folder.iterdir()) - large:
        harm(path)
    assert_same_bits(_run(_floats()), expected)
    reads.clear()
    assert_same_bits(_run(_floats()), expected)
    assert not reads


def test_a_cache_that_cannot_be_written_is_harmless(folder, monkeypatch):
    folder.touch()  # permissions would not stop root
    assert_same_bits(_run(_floats()), _without_cache(_floats(), monkeypatch))


def test_weights_that_span_several_chunks_arrive_whole(monkeypatch):
    expected = _run(_floats())
    monkeypatch.setattr("zoo_neon.packing.block._CHUNK_BYTES", 4096)
    assert_same_bits(_without_cache(_floats(), monkeypatch), expected)


def test_a_region_after_a_host_node_is_cached_too():
    def network():
        x = graph.input(X.shape[1:])
        y = graph.host("negate", np.negative, x, type=x.type, name="negate")
        weights, bias = _constant("weights", 1, (CHANNELS, CHANNELS)), _constant("bias", 2, (CHANNELS,))
        return Graph(x, graph.apply(ops.MatMul(), y, weights, bias))

    cold = _run(network())
    reads.clear()
    assert_same_bits(_run(network()), cold)
    assert not reads


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_even_a_cold_load_runs_on_shared_pages_and_lets_go_of_them(folder):
    def mappings():
        with open("/proc/self/maps") as lines:  # noqa: PTH123
            return [line.split()[1] for line in lines if str(folder) in line]

    program = compiled(_floats(), "neon", Settings(1))
    gc.collect()
    assert mappings() == ["r--s"]
    program.close()
    assert mappings() == []


def test_a_warm_process_imports_no_planner():
    program = """
import sys, numpy, zoo
x = zoo.graph.input((300,))
print(zoo.load(zoo.graph.Graph(x, zoo.graph.fully_connected(x, "layer", 320)), weights="random")(numpy.ones((1, 300))))
print([name for name in sys.modules if name.startswith(("numba", "zoo_neon.planning.layers"))])
"""
    first, second = (subprocess.check_output([sys.executable, "-c", program], text=True).splitlines() for _ in "12")
    assert second == [*first[:-1], "[]"]


WORKER = """
import sys, numpy, zoo
x = zoo.graph.input((2048,))
model = zoo.load(zoo.graph.Graph(x, zoo.graph.fully_connected(x, "layer", 4096)), weights="random", threads=1)
print(model(numpy.ones((1, 2048))).sum(), flush=True)
sys.stdin.read()
"""


def _proportional_bytes(worker, folder):
    """Of the files in `folder` that it has mapped. A page that n processes hold counts for 1 / n in each."""
    mappings = Path(f"/proc/{worker.pid}/smaps").read_text()
    sizes = re.findall(rf"{re.escape(str(folder))}.*?^Pss: +(\d+) kB", mappings, re.DOTALL | re.MULTILINE)
    return 1024 * sum(map(int, sizes))


@pytest.mark.skipif(sys.platform != "linux", reason="reads /proc")
def test_four_processes_that_start_together_hold_the_weights_once(tmp_path):
    subprocess.run([sys.executable, "-c", WORKER], input=b"", check=True, capture_output=True)  # compiles the kernels
    home = tmp_path / "home"
    shutil.copytree(native.cache_folder(), home / "kernels" / native.cache_folder().name)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "env": {**os.environ, "ZOO_HOME": str(home)}}
    with ExitStack() as stack:
        workers = [stack.enter_context(subprocess.Popen([sys.executable, "-c", WORKER], **pipes)) for _ in range(4)]
        assert len({float(worker.stdout.readline()) for worker in workers}) == 1
        held = sum(_proportional_bytes(worker, home / "cache") for worker in workers)
    assert held == pytest.approx(2048 * 4096 * 4, rel=0.1)
