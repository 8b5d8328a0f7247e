"""Fast vision networks from Python. Start with `zoo.load`."""

from zoo.catalogue.network import Importer, ModelSpec, Network, Published
from zoo.catalogue.plugins import hookimpl, list_backends
from zoo.catalogue.pytorch import pytorch_reader
from zoo.catalogue.refusals import Refusals
from zoo.errors import Error, Notice
from zoo.host.pinning import PinnedFile
from zoo.loading import load
from zoo.model import Model
from zoo.quantizing import quantize
from zoo.resolving import list_models
from zoo.vision.recipe import Recipe

__all__ = [
    "Error",
    "Importer",
    "Model",
    "ModelSpec",
    "Network",
    "Notice",
    "PinnedFile",
    "Published",
    "Recipe",
    "Refusals",
    "hookimpl",
    "list_backends",
    "list_models",
    "load",
    "pytorch_reader",
    "quantize",
]
