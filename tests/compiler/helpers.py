import numpy as np

from zoo import graph as g
from zoo.catalogue import plugins
from zoo.compiler import simplify as rules
from zoo.weights.binding import bind
from zoo.weights.seeded import random_weights
from zoo_reference.interpreter import Interpreter

X = np.random.default_rng(0).standard_normal((4, 6, 5, 4), np.float32)


def bound(build):
    """The graph that `build` makes from an input like `X`, with random weights."""
    x = g.input(X.shape[1:])
    return bind(g.Graph(x, build(x)), random_weights)


def results(graph, x=X):
    """With no pass of the compiler in between."""
    return Interpreter(graph).run([x])


def simplify(graph):
    return rules.simplify(graph, plugins.reference())


def kinds(graph):
    return " ".join(getattr(node.op, "function", node.op.kind) for node in graph.nodes)


def named(graph):
    return {node.name: node for node in graph.nodes}
