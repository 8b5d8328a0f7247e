"""Fast vision networks from Python. Start with `zoo.load`."""

from zoo.errors import Error, Notice
from zoo.network import Importer, ModelSpec, Network
from zoo.plugins import hookimpl, list_backends
from zoo.vision.recipe import Recipe

__all__ = ["Error", "Importer", "ModelSpec", "Network", "Notice", "Recipe", "hookimpl", "list_backends"]
