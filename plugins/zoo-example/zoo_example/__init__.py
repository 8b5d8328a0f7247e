"""A whole plugin: a backend that knows one operator, and a model."""

from collections.abc import Sequence

import numpy as np

import zoo
from zoo.backend import Backend, Executable, Step
from zoo.graph import Graph, Tensor, average_pool, conv, fully_connected, input, max_pool, ops, relu


class Example(Backend):
    name = "example"
    api_version = 1

    def describe(self) -> str:
        return "NumPy"

    def decline(self, node: Tensor) -> str | None:
        return None if isinstance(node.op, ops.MatMul) else "it has only matmul"

    def compile(self, region: Graph) -> Executable:
        return Products(region)


class Products(Executable):
    max_batch = 1  # BLAS rounds differently in a batch, and a result must not depend on its neighbours

    def __init__(self, region: Graph) -> None:
        self.region = region
        self.steps = [Step((node,), "numpy") for node in region.nodes]
        # Each read makes a constant afresh, so read it once, here.
        self.constants = {node: [source.read() for source in node.inputs[1:]] for node in region.nodes}

    def run(self, inputs: Sequence[np.ndarray]) -> list[np.ndarray]:
        values = dict(zip(self.region.inputs, inputs, strict=True))
        with np.errstate(all="ignore"):  # NaN and infinity pass through without a word
            for node, (weights, bias) in self.constants.items():
                values[node] = values[node.inputs[0]] @ weights.T + bias
        return [values[output] for output in self.region.outputs]


def tiny_net(size: int = 32, classes: int = 10) -> Graph:
    x = image = input((size, size, 3))
    for stage, channels in enumerate((16, 32, 64), 1):
        x = max_pool(relu(conv(x, f"conv{stage}", channels, 3, padding=1)), 2)
    return Graph(image, fully_connected(average_pool(x), "classifier", classes))


@zoo.hookimpl
def zoo_backends() -> list[type[Backend]]:
    return [Example]


@zoo.hookimpl
def zoo_models() -> list[zoo.ModelSpec]:
    recipe = zoo.Recipe("logits", fit="stretch", filter="bilinear", mean=(0.5, 0.5, 0.5), std=(0.5, 0.5, 0.5))
    return [zoo.ModelSpec("tiny_net", tiny_net, recipe, summary="Three convolutions and a classifier")]
