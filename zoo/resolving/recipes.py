"""What `recipe=` refers to."""

import os
from dataclasses import replace
from typing import Any

from zoo.catalogue.network import Network
from zoo.errors import Error
from zoo.models.timm import config, sources
from zoo.resolving.names import expanded, find_spec
from zoo.vision.choosing import RecipeChooser, RecipeSource, read_fields, recipe_of
from zoo.vision.recipe import NAMED, Recipe


def final_recipe(asked: RecipeSource, own: Recipe | None, chooser: RecipeChooser) -> Recipe | None:
    if asked is None or asked == "own":
        return chooser.own(own, required=asked is not None)
    if isinstance(asked, Recipe):
        return chooser.completed(asked)
    if not isinstance(asked, str | os.PathLike):
        raise Error(f"recipe= takes a zoo.Recipe, a name or a JSON file, not a {type(asked).__name__}.")
    name = os.fspath(asked)
    if name.lower() in NAMED:
        return chooser.named(name.lower())
    if name.lower().endswith(".json") or expanded(name).is_file():
        fields = read_fields(expanded(name))
        if config.is_config(fields):
            return chooser.borrowed(config.parse_config(fields, repr(name)).recipe)
        return chooser.completed(recipe_of(fields, name))
    try:
        spec = find_spec(asked)
    except Error:
        if name.startswith(sources.HUB_PREFIXES) or expanded(name).is_dir():
            raise
        spec = None
    if not (spec and spec.recipe):
        raise Error(
            f"There is no recipe {name!r}. recipe= takes a zoo.Recipe or a JSON file of its fields, a family "
            f"({', '.join(NAMED)}), or the name of a model that has a recipe."
        )
    return chooser.borrowed(spec.recipe)


def at_asked_size(network: Network, size: Any, shapes: Any) -> Network:
    """For the arguments that neither the model nor its importer took. Where sizes are open, `size` is for photos."""
    if size is not None and network.resized and network.recipe:
        return replace(network, recipe=replace(network.recipe, size=size))
    if size is not None and network.resized:
        raise Error("This model leaves its size open, and takes each array's own. Leave out size=, or fix shapes=.")
    if size is not None or shapes is not None:
        found = " and ".join(str(port.shape) for port in network.signature("nhwc").inputs)
        if size is None:
            raise Error(f"This model takes {found}. Leave out shapes=, which is for a file that leaves sizes open.")
        raise Error(f"This model has its size built in: it takes {found}. Leave out size=, or export it at that size.")
    return network
