import numpy as np

import zoo
from zoo.graph import Graph, average_pool, conv, fully_connected, hints, input, relu


def test_hints_split_a_graph_between_neon_and_opencl():
    image = input((12, 10, 3))
    stem = relu(conv(image, "stem", 16, 3, padding=1))
    with hints(target="opencl"):
        branch = conv(relu(conv(stem, "first", 16, 3, padding=1)), "second", 16, 1)
    graph = Graph(image, fully_connected(average_pool(relu(stem + branch)), "classifier", 5))
    model = zoo.load(graph, "neon", weights="random", strict=True)
    backends = {node.name: claim.backend for node, claim in model.plan.claims.items()}
    assert [backends[name] for name in ("stem", "first", "second", "classifier")] == [
        "neon",
        "opencl",
        "opencl",
        "neon",
    ]
    x = np.random.default_rng(0).standard_normal((3, 12, 10, 3), np.float32)
    expected = zoo.load(Graph(image, graph.outputs), "reference", weights="random")(x)
    np.testing.assert_allclose(model(x), expected, atol=1e-5 * np.ptp(expected))
