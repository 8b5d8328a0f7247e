"""Works out what the arguments of `zoo.load` refer to. Nothing here downloads weights, or decodes them."""

import inspect
import os
from collections.abc import Callable, Mapping
from dataclasses import replace
from functools import cache, partial
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from zoo.catalogue import plugins, store
from zoo.catalogue.classes import fit_classes
from zoo.catalogue.errata import checkpoint_with_erratum, corrected
from zoo.catalogue.features import with_features
from zoo.catalogue.network import Importer, ModelSpec, Network, Published
from zoo.catalogue.origin import Origin, not_defaults, recipe_choices
from zoo.catalogue.variants import at_any_size, cut, output_names
from zoo.errors import Error
from zoo.graph import Graph
from zoo.host.files import file_hash, reading
from zoo.host.pinning import PinnedFile
from zoo.models.timm import config, sources
from zoo.quantization.folder import read_int8, read_quantized, stored_calibration
from zoo.quantization.record import read_shipped
from zoo.vision.choosing import Labels, RecipeChooser, RecipeSource, read_fields, recipe_of
from zoo.vision.recipe import NAMED, Recipe
from zoo.weights.binding import read_mapping
from zoo.weights.checkpoints import read_safetensors
from zoo.weights.folder import MANIFEST, read_folder
from zoo.weights.seeded import random_weights
from zoo.weights.stored import Reader

Source = str | os.PathLike[str] | Graph | Network
Weights = str | os.PathLike[str] | Mapping[str, ArrayLike] | None

_CHECKPOINTS = (".safetensors", ".weights")


def list_models() -> list[str]:
    """The full name of each model, with an architecture's default tag first."""
    return list(plugins.registry().models.offers)


def find_model(name: str) -> ModelSpec:
    """The model with this full name or alias, this architecture's default tag, or a timm checkpoint on the Hub."""
    models = plugins.registry().models
    if name.startswith(sources.HUB_PREFIXES):
        return sources.from_hub(name)
    if models.full_name(name):
        return models.find(name)
    if spec := sources.from_architecture(name):
        return spec
    raise Error(f'{models.problem(name)} For another of timm\'s checkpoints, give "hf-hub:timm/ARCHITECTURE.TAG".')


def find_spec(model: Source) -> ModelSpec | None:
    """What a name or a timm folder refers to. A graph or a model file has none."""
    path = model_path(model)
    if isinstance(model, Graph | Network) or (path and not path.is_dir()):
        return None
    return sources.from_folder(path) if path else find_model(str(model))


@reading()
def resolve(
    model: Source, *, weights: Weights = None, recipe: RecipeSource = None, labels: Labels = None, **options: Any
) -> tuple[Network, dict[str, Any]]:
    """The network, and the options that are not the model's own. `zoo.load` describes the arguments."""
    any_size = isinstance(options.get("size"), str) and options["size"] == "any"
    if any_size:
        del options["size"]
    if is_cut := options.get("outputs") is not None:
        options["outputs"] = output_names(options["outputs"])
    features = options.pop("features", None)
    if features and is_cut:
        raise Error("features=True and outputs= each say where the model ends. Give only one.")
    build: Callable[..., Network] | None = None  # for another size
    published: Published | None = None
    if isinstance(model, Graph | Network):
        network = _with_weights(model if isinstance(model, Network) else Network(model), weights)
        origin = Origin(network.graph)
    elif spec := find_spec(model):
        own, options = _split_options(spec.build, options)
        network, own = _from_catalogue(spec, weights, own)
        origin = Origin(spec.config_digest or spec.name, not_defaults(spec.build, own))
        build = partial(spec.network, **own) if _takes(spec.build, "size") else None
        published = spec.published if weights is None else None
    elif path := model_path(model):
        read = _importer(path).read
        own, options = _split_options(read, options)
        network = _with_weights(read(path, **own), weights, path)
        files = network.pinned or tuple(map(PinnedFile, [path, *network.data_files]))
        origin = Origin(tuple(file.digest for file in files), not_defaults(read, own))
        build = partial(_read_again, read, files[0], **own) if _takes(read, "size") else None
    if network.ranges and (folder := weights_path(weights)):
        origin = replace(origin, ranges=PinnedFile(folder / MANIFEST).digest)
    if checkpoint := (network.weights_file if weights is None else weights_path(weights)):
        published = checkpoint_with_erratum(checkpoint)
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
    network = replace(network, recipe=_final_recipe(recipe, network.recipe, chooser))
    network = with_features(_at_asked_size(network, options.pop("size", None), options.pop("shapes", None)), features)
    choices = {"outputs": names, "any_size": any_size or None, "features": features or None, **origin.choices}
    choices |= recipe_choices(own_recipe, network.recipe)
    return replace(network, origin=replace(origin, choices=choices)), options


def model_path(model: Source) -> Path | None:
    """The file or the folder that `model` names, if it names one and no model of the catalogue."""
    if isinstance(model, Graph | Network):
        return None
    if not isinstance(model, str | os.PathLike):
        raise Error(f"A model is a name, a file's path or a Graph, not a {type(model).__name__}.")
    path, registry = _expanded(model), plugins.registry()
    if isinstance(model, str) and (model in registry.models.offers or model.startswith(sources.HUB_PREFIXES)):
        return None
    if path.is_dir() and (model != path.name or _is_unlisted_checkpoint(path)):
        return path.absolute()
    if path.suffix and path.is_file():
        return path.absolute()
    if model != path.name or path.suffix.lower() in registry.importers.offers:
        raise Error(f"There is no model file {os.fspath(model)!r}. Check the path, or write hf-hub:OWNER/NAME.")
    return None


def weights_path(weights: Weights) -> Path | None:
    is_path = isinstance(weights, str | os.PathLike) and weights != "random"
    return _expanded(weights).absolute() if is_path else None  # type: ignore[arg-type]


def data_path(path: Path, name: str) -> Path:
    """The Compute Library's folder `name`, given it, its `cnn_data`, or the folder that holds that."""
    return next(filter(Path.is_dir, (path / "cnn_data" / name, path / name)), path)


def _expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on a slip such as ~models/mine.onnx


def _is_unlisted_checkpoint(folder: Path) -> bool:
    """A folder in the working one never hides a model of the catalogue: "./resnet50" names the folder."""
    return (folder / sources.CONFIG).is_file() and not plugins.registry().models.full_name(folder.name)


def _importer(path: Path) -> Importer:
    importers = plugins.registry().importers
    if path.suffix.lower() in _CHECKPOINTS and path.suffix.lower() not in importers.offers:
        raise Error(f"{str(path)!r} holds weights, but no graph. Name the model or its cfg, and give this as weights=.")
    if path.suffix.lower() == ".tflite" and not {".tflite", "tflite"} & {*importers.offers, *importers.failures}:
        raise Error(f"{str(path)!r} needs a plugin. In a clone of zoo, run: pip install ./plugins/zoo-tflite")
    return importers[path.suffix.lower()]


def _takes(function: Callable[..., Any], option: str) -> bool:
    return option in inspect.signature(function).parameters


def _read_again(read: Callable[..., Network], file: PinnedFile, /, **options: Any) -> Network:
    network = read(file.path, **options)
    file.read()  # fails if it has changed
    return network


def _split_options(function: Callable[..., Any], options: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, Any]]:
    names = inspect.signature(function).parameters
    own = {key: value for key, value in options.items() if key in names}
    return own, {key: value for key, value in options.items() if key not in names}


def _from_catalogue(spec: ModelSpec, weights: Weights, options: dict[str, Any]) -> tuple[Network, dict[str, Any]]:
    """With the options that build it, which the weights may have added to."""
    network = spec.network(**options)
    if weights is None:
        if not spec.published:
            return network, options
        ranges = partial(read_shipped, spec.ranges, network.graph) if spec.ranges else None
        return replace(network, weights=partial(store.read_published, spec, options), ranges=ranges), options
    if spec.data_folder and (path := weights_path(weights)):
        weights = data_path(path, spec.data_folder(**options))
    network = _with_weights(network, weights)
    if spec.data_folder and isinstance(weights, Path) and weights.is_dir() and not network.ranges:
        network = replace(network, weights=cache(partial(read_folder, weights, allow_others=True)))
    if not _takes(spec.build, "classes"):
        return network, options
    path = weights_path(weights)
    return fit_classes(spec, network, options, is_checkpoint=bool(path and path.is_file()))


def _with_weights(network: Network, weights: Weights, file: Path | None = None) -> Network:
    """Other weights keep the preprocessing, but their classes are unknown."""
    if weights is None:
        return network
    if (folder := weights_path(weights)) and (record := read_int8(folder)):
        return _with_quantized(network, folder, record, file)
    reader = _reader(network, weights)
    if not network.graph.parameters:
        if reader is not random_weights and weights:
            raise Error("This model has no parameters, or holds their values itself. Leave out weights=.")
        return network
    # Cached, so that the files are pinned and hashed only once.
    return replace(network, weights=cache(reader), recipe=network.recipe and replace(network.recipe, labels=None))


def _with_quantized(network: Network, folder: Path, record: Mapping[str, Any], file: Path | None) -> Network:
    """A file that holds its own weights takes only ranges from the folder, so they must have been measured on it."""
    if file and not network.graph.parameters and record.get("model_sha256") != file_hash(file, *network.data_files):
        raise Error(f"{str(folder)!r} was calibrated for another file than {str(file)!r}. Run `zoo quantize` again.")
    recipe = network.recipe and replace(network.recipe, labels=record["labels"] and tuple(record["labels"]))
    ranges = partial(stored_calibration, folder, record, network.graph)
    return replace(network, weights=cache(partial(read_quantized, folder, record)), recipe=recipe, ranges=ranges)


def _reader(network: Network, weights: Weights) -> Reader:
    if isinstance(weights, Mapping):
        return partial(read_mapping, weights)
    if path := weights_path(weights):
        if not path.exists():
            raise Error(f'There is no file or folder {str(path)!r}. Check weights=, or use "random" to time the model.')
        inside = sorted(file.name for suffix in _CHECKPOINTS for file in path.glob(f"*{suffix}"))
        if inside and not any(path.glob("*.npy")):
            raise Error(f"{str(path)!r} has no .npy files. Give weights= a checkpoint in it, such as {inside[0]!r}.")
        return partial(read_folder if path.is_dir() else network.checkpoint or read_safetensors, path)
    if isinstance(weights, str):
        return random_weights
    raise Error(f'weights= takes a folder, a checkpoint, a mapping or "random", not a {type(weights).__name__}.')


def _final_recipe(asked: RecipeSource, own: Recipe | None, chooser: RecipeChooser) -> Recipe | None:
    if asked is None or asked == "own":
        return chooser.own(own, required=asked is not None)
    if isinstance(asked, Recipe):
        return chooser.completed(asked)
    if not isinstance(asked, str | os.PathLike):
        raise Error(f"recipe= takes a zoo.Recipe, a name or a JSON file, not a {type(asked).__name__}.")
    name = os.fspath(asked)
    if name.lower() in NAMED:
        return chooser.named(name.lower())
    if name.lower().endswith(".json") or _expanded(name).is_file():
        fields = read_fields(_expanded(name))
        if config.is_config(fields):
            return chooser.borrowed(config.parse_config(fields, repr(name)).recipe)
        return chooser.completed(recipe_of(fields, name))
    try:
        spec = find_spec(asked)
    except Error:
        if name.startswith(sources.HUB_PREFIXES) or _expanded(name).is_dir():
            raise
        spec = None
    if not (spec and spec.recipe):
        raise Error(
            f"There is no recipe {name!r}. recipe= takes a zoo.Recipe or a JSON file of its fields, a family "
            f"({', '.join(NAMED)}), or the name of a model that has a recipe."
        )
    return chooser.borrowed(spec.recipe)


def _at_asked_size(network: Network, size: Any, shapes: Any) -> Network:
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
