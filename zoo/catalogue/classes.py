"""Fits a model's classifier to fine-tuned weights, which may have other classes, or none."""

import inspect
from dataclasses import replace
from typing import Any

from zoo.catalogue.network import ModelSpec, Network
from zoo.errors import Error
from zoo.weights.stored import Misfit, count_values


def fit_classes(
    spec: ModelSpec, network: Network, options: dict[str, Any], is_checkpoint: bool
) -> tuple[Network, dict[str, Any]]:
    """`network`, which `options` built, and those options, with the class count that its weights bear out."""
    default = inspect.signature(spec.build).parameters["classes"].default
    assert callable(network.weights)
    try:
        network.weights(network.graph)
    except Error as error:
        # A folder that lacks its classifier's files is more likely damaged than meant so.
        if is_checkpoint and "classes" not in options and _suit_no_classifier(spec, network, options):
            options = options | {"classes": 0}
        elif isinstance(error, Misfit):
            options = options | {"classes": _other_count(spec, network, options, default, error)}
        else:
            raise
        network = replace(network, graph=spec.network(**options).graph)
    classes = options.get("classes", default)
    if network.recipe and (classes == 0) != (default == 0):
        network = replace(network, recipe=replace(network.recipe, output="logits" if classes else "features"))
    return network, options


def _suit_no_classifier(spec: ModelSpec, network: Network, options: dict[str, Any]) -> bool:
    """Whether the weights are exactly the model's other layers, as those that timm saves with num_classes=0 are."""
    assert callable(network.weights)
    try:
        network.weights(spec.network(**options, classes=0).graph)
    except Error:
        return False
    return True


def _other_count(spec: ModelSpec, network: Network, options: dict[str, Any], default: int, misfit: Misfit) -> int:
    """The class count that explains the misfit. It is taken only if the caller gave none, and shapes show it."""
    given = options.get("classes", default)
    values, larger = count_values(network.graph), spec.network(**options | {"classes": given + 1}).graph
    if not (classes := misfit.suits(values, given, count_values(larger) - values)):
        raise misfit
    if "classes" in options or not misfit.by_name:
        raise Error(f"{misfit} These weights would suit {classes} classes: try classes={classes}.") from None
    return classes
