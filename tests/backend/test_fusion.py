import pytest

from tests.compiler.helpers import bound
from zoo import graph as g
from zoo.backend import fuse


def conv(x, name="conv"):
    return g.conv(x, name, 4, 1)


def add(x, y):
    return g.add(x, y, "add")


@pytest.mark.parametrize(
    ("build", "want"),
    [
        (lambda x: g.relu(add(conv(x), x), "after"), "conv+add+after"),
        (lambda x: add(x, g.relu(conv(x), "before")), "conv+before+add"),
        (lambda x: g.exp(g.relu(add(x, g.relu(conv(x), "before")), "after"), "last"), "conv+before+add+after last"),
        (lambda x: g.exp(g.relu(conv(x), "first"), "second"), "conv+first second"),
        (lambda x: add(conv(x, "left"), conv(x, "right")), "left right+add"),
        (lambda x: add(conv(x), g.max_pool(x, 1, "later")), "later conv+add"),
        (lambda x: [g.relu(y := conv(x), "relu"), y], "conv relu"),
        (lambda x: add(g.relu(y := conv(x), "relu"), y), "conv relu add"),
        (lambda x: add(y := conv(x), y), "conv add"),
        (lambda x: add(conv(x), g.average_pool(x, name="pool")), "conv pool add"),
        (lambda x: add(conv(x), 1), "conv add"),
    ],
)
def test_groups(build, want):
    graph = bound(build)
    groups = fuse(graph, lambda node: isinstance(node.op, g.ops.Conv))
    assert " ".join("+".join(node.name for node in group.nodes) for group in groups) == want
    ready = set(graph.inputs)
    for group in groups:
        assert {x for node in group.nodes for x in node.inputs if x.batched} <= ready | set(group.nodes)
        assert group.residual in {None, *ready}
        ready.add(group.output)
    assert ready.issuperset(graph.outputs)


def test_an_add_that_could_lead_is_not_also_fused_twice():
    graph = bound(lambda x: g.relu(add(conv(x), x), "after"))
    assert [len(group.nodes) for group in fuse(graph, lambda node: True)] == [3]
