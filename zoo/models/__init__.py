"""The built-in models. Each is a function that returns a graph, and `catalogue` names them."""

from zoo.models.catalogue import MODELS
from zoo.network import ModelSpec
from zoo.plugins import hookimpl


@hookimpl
def zoo_models() -> tuple[ModelSpec, ...]:
    return MODELS
