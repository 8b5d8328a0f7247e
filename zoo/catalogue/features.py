"""Finds the vector that a network's classifier reads, which serves as a photo's embedding."""

from dataclasses import replace

from zoo.catalogue.network import Network
from zoo.catalogue.variants import cut_at
from zoo.errors import Error
from zoo.graph import Graph, Tensor, dequantize, ops, reshape


def with_features(network: Network, features: bool | None) -> Network:
    """As `zoo.load` is asked by `features=`."""
    gives_features = network.recipe is not None and network.recipe.output == "features"
    if features is None:
        return network
    if not isinstance(features, bool):
        raise Error(f"features must be True or False, not {features!r}.")
    has_classifier = len(network.graph.outputs) == 1 and _classifier_input(network.graph.outputs[0]) is not None
    if not has_classifier and features and not gives_features:
        raise Error("This model does not end in a classifier, so it has no features. Name a tensor with outputs=.")
    if not has_classifier and not features and gives_features:
        raise Error("This model has no classifier, and gives features alone. Leave out features=False.")
    if not (has_classifier and features):
        return network

    def ends(graph: Graph) -> list[Tensor]:
        found = _classifier_input(graph.outputs[0])
        assert found
        return [dequantize(found if network.fixed_batch else reshape(found, (-1,), "features"), "features")]

    recipe = network.recipe and replace(network.recipe, output="features", labels=None)
    return replace(cut_at(network, ends), recipe=recipe)


def _classifier_input(node: Tensor) -> Tensor | None:
    flowing = [source for source in node.inputs if source.batched]
    match node.op, flowing:
        case ops.MatMul() | ops.Conv(), [x] if _is_vector(x) and _is_vector(node):
            return x
        case ops.Unary("linear", 0.5, 0), [Tensor(op=ops.Binary("add"), inputs=(x, y)) as total] if y.batched:
            # A distilled DeiT averages two classifiers, and timm's features are the average of what they read.
            first, second = _classifier_input(x), _classifier_input(y)
            if not (first and second and first.type == second.type):
                return None
            total = replace(total, inputs=(first, second), type=first.type)
            return replace(node, inputs=(total,), type=first.type)
        case ops.Reshape() | ops.Transpose() | ops.Quantize() | ops.Dequantize() | ops.Softmax(), [x]:
            return _classifier_input(x)
        case ops.Unary("sigmoid" | "linear") | ops.Binary("add" | "mul" | "div"), [x]:  # a bias, or a temperature
            return _classifier_input(x)
    return None


def _is_vector(x: Tensor) -> bool:
    return x.type.size == x.shape[-1]
