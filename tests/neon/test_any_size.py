"""One backend, asked to compile the same network at one size after another."""

import gc
import weakref
from collections import Counter
from functools import cache

import numpy as np
import pytest

from tests.neon.checks import assert_same_bits
from zoo import graph
from zoo.backend import Settings
from zoo.graph import Graph, TensorType, constant, digest_of, lazy_constant, ops, relu
from zoo.testing.case import compiled
from zoo_neon import Neon
from zoo_neon.executable import RUNS_OF_A_DRAFT
from zoo_neon.runtime import native

SIZES = [(16, 24), (2, 2), (2, 38), (70, 2), (6, 10), (130, 122)]
reads = Counter()


@pytest.fixture(autouse=True)
def no_cache(monkeypatch):
    monkeypatch.setenv("ZOO_CACHE_MB", "0")
    reads.clear()


def _weights(name, shape):
    def read():
        reads[name] += 1
        random = np.random.default_rng(list(name.encode()))
        return (random.standard_normal(shape) / np.sqrt(np.prod(shape[1:]))).astype(np.float32)

    return lazy_constant(read, TensorType(shape), name, lambda: digest_of(name))


def _filter(x, name, outputs, size, op=ops.Conv, groups=1, **options):
    weights = _weights(name, (outputs, x.shape[3] // groups, size, size))
    options.setdefault("padding", ((size // 2, size // 2),) * 2)
    return graph.apply(op(groups=groups, **options), x, weights, _weights(f"{name} bias", (outputs,)))


def network(height, width):
    """Most kinds of layer, between an input and an output that have their channels first."""
    x = graph.input((3, height, width))
    stem = relu(_filter(graph.transpose(x, (0, 2, 3, 1)), "stem", 64, 3, stride=(2, 2)))
    y = _filter(relu(_filter(stem, "depthwise", 64, 3, groups=64)), "pointwise", 64, 1)
    y = _filter(y, "winograd", 64, 3) + stem
    y = y * graph.apply(ops.Reduce("mean", (1, 2)), y)
    y = _filter(y, "up", 2, 2, ops.Deconv, stride=(2, 2), padding=ops.NO_PADDING)
    grid = constant(np.linspace(0, 1, width))
    return Graph(x, graph.transpose(y, (0, 3, 1, 2)) + grid)


@cache
def _input(height, width, batch=1):
    return [np.random.default_rng(0).standard_normal((batch, 3, height, width), np.float32)]


def _backend(threads=2):
    return Neon(Settings(threads, any_size=True))


def test_a_new_size_packs_nothing_and_needs_no_other_kernel(monkeypatch):
    expected = [compiled(network(*size), "reference", Settings(1)).run(_input(*size)) for size in SIZES]
    wanted, load = [], native.load
    monkeypatch.setattr(native, "load", lambda specs: wanted.append(set(specs)) or load(specs))
    backend = _backend()
    executables = [backend.compile(network(*SIZES[0]))]
    first_kernels = set().union(*wanted)
    reads.clear()
    executables += [backend.compile(network(*size)) for size in SIZES[1:]]
    for _ in range(RUNS_OF_A_DRAFT + 1):  # each overwrites the others' tables
        for size, executable, (result,) in zip(SIZES, executables, expected, strict=True):
            np.testing.assert_allclose(executable.run(_input(*size))[0], result, atol=2e-4)
    assert set().union(*wanted) == first_kernels
    assert not reads


def test_a_result_depends_on_neither_the_draft_nor_the_batch_nor_earlier_sizes():
    size, backend = SIZES[-1], _backend(threads=3)
    (x,) = _input(*size, batch=2)
    alone = _backend(threads=1).compile(network(*size))
    expected = np.concatenate([alone.run([x[:1]])[0], alone.run([x[1:]])[0]])
    _earlier, executable = backend.compile(network(2, 2)), backend.compile(network(*size))
    for _ in range(RUNS_OF_A_DRAFT + 1):
        assert_same_bits(executable.run([x]), [expected])
    assert len(executable.time_steps([x])) == len(executable.steps)


def test_sizes_that_were_closed_leave_nothing_behind():
    backend = _backend()
    first = backend.compile(network(64, 64))
    first.run(_input(64, 64))
    memory = weakref.ref(backend._shared.workspace._memory)
    for width in range(2, 40, 2):
        executable = backend.compile(network(8, width))
        executable.run(_input(8, width))
        executable.close()
    gc.collect()
    assert len(backend._shared.blocks) == 1
    assert backend._shared.workspace._memory is memory()
