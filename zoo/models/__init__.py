"""The built-in models. Each is a function that returns a graph, and `catalogue` names them."""

from zoo.catalogue.network import ModelSpec
from zoo.catalogue.plugins import hookimpl
from zoo.models.tags import MODELS


@hookimpl
def zoo_models() -> tuple[ModelSpec, ...]:
    return MODELS
