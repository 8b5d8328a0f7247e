"""Works out what the arguments of `zoo.load` refer to. Nothing here downloads weights, or decodes them."""

import inspect
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

from zoo.catalogue.errata import checkpoint_with_erratum, corrected
from zoo.catalogue.features import with_features
from zoo.catalogue.network import ModelSpec, Network, Published
from zoo.catalogue.origin import Origin, not_defaults, recipe_choices
from zoo.catalogue.parsed import read_file
from zoo.catalogue.variants import at_any_size, cut, output_names
from zoo.errors import Error
from zoo.graph import Graph
from zoo.host.files import reading
from zoo.host.pinning import PinnedFile
from zoo.resolving.names import (
    Source,
    find_importer,
    find_model,
    find_spec,
    list_models,
    model_path,
)
from zoo.resolving.recipes import at_asked_size, final_recipe
from zoo.resolving.weights import Weights, data_path, from_catalogue, weights_path, with_weights
from zoo.vision.choosing import Labels, RecipeChooser, RecipeSource
from zoo.weights.folder import MANIFEST

__all__ = [
    "Labels",
    "Source",
    "Weights",
    "data_path",
    "find_model",
    "find_spec",
    "list_models",
    "model_path",
    "resolve",
    "weights_path",
]


class _Whole(NamedTuple):
    """A model with its weights, before it is opened to any size or cut."""

    network: Network
    origin: Origin
    options: dict[str, Any]  # those that it did not take
    build: Callable[..., Network] | None = None  # makes it again, given another `size`
    published: Published | None = None  # the checkpoint that it has, if that is known


@reading()
def resolve(
    model: Source, *, weights: Weights = None, recipe: RecipeSource = None, labels: Labels = None, **options: Any
) -> tuple[Network, dict[str, Any]]:
    """The network, and the options that are not the model's own. `zoo.load` describes the arguments."""
    any_size = isinstance(options.get("size"), str) and options["size"] == "any"
    if any_size:
        del options["size"]
    is_cut = options.get("outputs") is not None
    if is_cut:
        options["outputs"] = output_names(options["outputs"])
    features = options.pop("features", None)
    if features and is_cut:
        raise Error("features=True and outputs= each say where the model ends. Give only one.")

    network, origin, options, build, published = _find_whole(model, weights, options)
    if any_size and not network.resized:
        if not build:
            raise Error('This model has its size built in. Leave out size="any", or export it with open sizes.')
        network = at_any_size(network, build)
    network = corrected(network, published)

    chooser = RecipeChooser(network.signature("nhwc"), network.metadata, Path(model_path(model) or "").suffix, labels)
    network = replace(network, recipe=network.recipe or chooser.described())
    if names := options.pop("outputs", None):  # unless the importer has made the cut
        network = cut(network, names)
    if is_cut and network.recipe:
        network = replace(network, recipe=replace(network.recipe, output="features", labels=None))
    own_recipe = with_features(network, features).recipe
    network = replace(network, recipe=final_recipe(recipe, network.recipe, chooser))
    network = at_asked_size(network, options.pop("size", None), options.pop("shapes", None))
    network = with_features(network, features)

    choices = {"outputs": names, "any_size": any_size or None, "features": features or None, **origin.choices}
    choices |= recipe_choices(own_recipe, network.recipe)
    return replace(network, origin=replace(origin, choices=choices)), options


def _find_whole(model: Source, weights: Weights, options: dict[str, Any]) -> _Whole:
    if isinstance(model, Graph | Network):
        network = with_weights(model if isinstance(model, Network) else Network(model), weights)
        whole = _Whole(network, Origin(network.graph), options)
    elif spec := find_spec(model):
        whole = _from_spec(spec, weights, options)
    else:
        path = model_path(model)
        assert path
        whole = _from_file(path, weights, options)
    if whole.network.ranges and (folder := weights_path(weights)):
        whole = whole._replace(origin=replace(whole.origin, ranges=PinnedFile(folder / MANIFEST).digest))
    if checkpoint := (whole.network.weights_file if weights is None else weights_path(weights)):
        whole = whole._replace(published=checkpoint_with_erratum(checkpoint))
    return whole


def _from_spec(spec: ModelSpec, weights: Weights, options: dict[str, Any]) -> _Whole:
    own, others = _split_options(spec.build, options)
    network, own = from_catalogue(spec, weights, own)
    origin = Origin(spec.config_digest or spec.name, not_defaults(spec.build, own))
    build = partial(spec.network, **own) if _takes_size(spec.build) else None
    return _Whole(network, origin, others, build, spec.published if weights is None else None)


def _from_file(path: Path, weights: Weights, options: dict[str, Any]) -> _Whole:
    importer = find_importer(path)
    own, others = _split_options(importer.read, options)
    network = with_weights(read_file(importer, path, own), weights, path)
    files = network.pinned or tuple(map(PinnedFile, [path, *network.data_files]))
    origin = Origin(tuple(file.digest for file in files), not_defaults(importer.read, own))
    build = partial(_read_again, importer.read, files[0], **own) if _takes_size(importer.read) else None
    return _Whole(network, origin, others, build)


def _takes_size(function: Callable[..., Any]) -> bool:
    return "size" in inspect.signature(function).parameters


def _read_again(read: Callable[..., Network], file: PinnedFile, /, **options: Any) -> Network:
    network = read(file.path, **options)
    file.read()  # fails if it has changed
    return network


def _split_options(function: Callable[..., Any], options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    names = inspect.signature(function).parameters
    own = {key: value for key, value in options.items() if key in names}
    return own, {key: value for key, value in options.items() if key not in names}
