"""Which backend gets each node, how the pieces run together, and what the user is told."""

import numpy as np
import pytest

import zoo
from tests.compiler.helpers import X, bound, results
from zoo import graph as g
from zoo.backend import Step
from zoo.graph import DType
from zoo_reference import Reference

pytestmark = pytest.mark.filterwarnings("error")


class Ungrouped(Reference):
    name = "ungrouped"
    dtypes = frozenset({DType.F32})
    options = frozenset({"flavour"})

    def decline(self, node):
        assert node.dtype == DType.F32
        return "it has no grouped convolution" if getattr(node.op, "groups", 1) > 1 else None

    def compile(self, region):
        executable = super().compile(region)
        executable.steps = [Step((node,), "gemm", self.settings.options.get("flavour", "")) for node in region.nodes]
        return executable


class Unplugged(Reference):
    name = "unplugged"

    def __init__(self, settings):
        raise zoo.Error("There is no device.")


@pytest.fixture(autouse=True)
def backends(install):
    """`neon` is stood in for, since only its place in the order matters here."""
    install(Ungrouped, Unplugged, type("Neon", (Reference,), {"name": "neon"}))


def block(x, **wishes):
    first = g.conv(x, "first", 4, 1)
    with g.hints(**wishes):
        grouped = g.conv(g.conv(first, "one", 4, 1, groups=2), "two", 4, 1, groups=2)
    return [g.add(grouped, first, "sum"), first]


def placed(model):
    return [model.plan.backend_of(step) for step in model.plan.steps]


def test_what_the_target_declines_runs_on_neon_with_one_warning():
    graph = bound(block)
    with pytest.warns(zoo.Notice, match="'one' and 1 more.*no grouped convolution.*neon runs it") as caught:
        model = zoo.load(graph, "ungrouped")
    assert len(caught) == 1
    assert placed(model) == ["ungrouped", "neon", "neon", "ungrouped"]
    assert "ungrouped declined (it has no grouped convolution)" in str(model.plan)
    for got, want in zip(model(X), results(graph), strict=True):
        np.testing.assert_allclose(got, want, atol=1e-5)
    assert len(model.program.time_steps([X[:1]])) == 4


def test_strict_names_the_layer():
    with pytest.raises(zoo.Error, match=r"strict=True.*'one'.*no grouped convolution"):
        zoo.load(bound(block), "ungrouped", strict=True)


def test_a_second_target_or_a_hint_is_no_departure():
    want = ["ungrouped", "reference", "reference", "ungrouped"]
    assert placed(zoo.load(bound(block), ["ungrouped", "reference"], strict=True)) == want
    assert placed(zoo.load(bound(lambda x: block(x, target="Reference")), "ungrouped", strict=True)) == want


def test_a_target_hint_that_cannot_be_met_is_reported():
    with pytest.warns(zoo.Notice, match="ungrouped declined.*so reference runs it"):
        zoo.load(bound(lambda x: block(x, target="ungrouped")), "reference")
    with pytest.raises(zoo.Error, match="no backend 'gpu'"):
        zoo.load(bound(lambda x: block(x, target="gpu")), "reference")


def test_a_method_hint_is_met_or_reported():
    def convolution(method):
        with g.hints(method=method):
            return bound(lambda x: g.relu(g.batch_norm(g.conv(x, "conv", 4, 3), "norm")))

    assert zoo.load(convolution("gemm"), "ungrouped", strict=True).plan.steps[0].method == "gemm"
    with pytest.warns(zoo.Notice, match=r"'conv': ungrouped has no winograd method.*uses gemm"):
        zoo.load(convolution("winograd"), "ungrouped")


def test_a_backend_is_not_asked_about_a_number_type_that_it_lacks():
    with pytest.warns(zoo.Notice, match="it has no bf16"):
        assert set(placed(zoo.load(bound(block), "ungrouped", dtype="bf16"))) == {"neon"}


def test_a_target_that_cannot_start_is_an_error_even_if_it_is_not_needed():
    with pytest.raises(zoo.Error, match="no device"):
        zoo.load(bound(block), ["reference", "unplugged"])


def test_an_option_reaches_the_backend_that_declares_it_or_is_an_error():
    assert "gemm mint" in str(zoo.load(bound(block), ["ungrouped", "reference"], flavour="mint").plan)
    with pytest.raises(zoo.Error, match="takes flavour="):
        zoo.load(bound(block), "reference", flavour="mint")


def test_outputs_that_are_inputs_or_constants_are_arrays_of_their_own():
    given, fixed = zoo.load(bound(lambda x: [x, g.constant([[1, 2]])]), "reference")(X[:1])
    assert np.array_equal(given, X[:1]) and not np.shares_memory(given, X)
    assert fixed.tolist() == [[1, 2]] and fixed.flags.writeable


def test_a_layers_name_cannot_drive_the_terminal():
    plan = str(zoo.load(bound(lambda x: g.relu(x, "a\x1b[2J\nb")), "reference").plan)
    assert "\x1b" not in plan and len(plan.splitlines()) == 3


@pytest.mark.parametrize(("value", "cause"), [(np.nan, "'two_weights' holds NaN"), (1, "strict=True")])
def test_a_load_that_fails_closes_the_regions_that_it_compiled(install, value, cause):
    unclosed = set()

    class Counting(Ungrouped):
        def compile(self, region):
            unclosed.add(executable := super().compile(region))
            executable.close = lambda: unclosed.remove(executable)
            return executable

    install(Counting)
    x = g.input(X.shape[1:])
    graph = g.Graph(x, block(x))
    weights = {name: np.full(p.shape, value if name == "two_weights" else 1.0) for name, p in graph.parameters.items()}
    with pytest.raises(zoo.Error, match=cause):
        zoo.load(graph, "ungrouped", weights=weights, strict=True)
    assert not unclosed
