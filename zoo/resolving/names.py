"""What the first argument of `zoo.load` names: a model of the catalogue, a folder or a file."""

import os
from pathlib import Path

from zoo.catalogue import plugins
from zoo.catalogue.network import Importer, ModelSpec, Network
from zoo.errors import Error
from zoo.graph import Graph
from zoo.models.timm import sources

Source = str | os.PathLike[str] | Graph | Network

CHECKPOINT_SUFFIXES = (".safetensors", ".weights")
PICKLE_SUFFIXES = (".pt", ".pth", ".ckpt", ".bin")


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


def model_path(model: Source) -> Path | None:
    """The file or the folder that `model` names, if it names one and no model of the catalogue."""
    if isinstance(model, Graph | Network):
        return None
    if not isinstance(model, str | os.PathLike):
        raise Error(f"A model is a name, a file's path or a Graph, not a {type(model).__name__}.")
    path, registry = expanded(model), plugins.registry()
    if isinstance(model, str) and (model in registry.models.offers or model.startswith(sources.HUB_PREFIXES)):
        return None
    if path.is_dir() and (model != path.name or _is_unlisted_checkpoint(path)):
        return path.absolute()
    if path.suffix and path.is_file():
        return path.absolute()
    if model != path.name or path.suffix.lower() in registry.importers.offers:
        raise Error(f"There is no model file {os.fspath(model)!r}. Check the path, or write hf-hub:OWNER/NAME.")
    return None


def expanded(path: str | os.PathLike[str]) -> Path:
    return Path(os.path.expanduser(path))  # noqa: PTH111 - Path's own raises on a slip such as ~models/mine.onnx


def _is_unlisted_checkpoint(folder: Path) -> bool:
    """A folder in the working one never hides a model of the catalogue: "./resnet50" names the folder."""
    return (folder / sources.CONFIG).is_file() and not plugins.registry().models.full_name(folder.name)


def find_importer(path: Path) -> Importer:
    importers = plugins.registry().importers
    suffix = path.suffix.lower()
    if suffix in importers.offers:
        return importers[suffix]
    if suffix in CHECKPOINT_SUFFIXES:
        raise Error(f"{str(path)!r} holds weights, but no graph. Name the model or its cfg, and give this as weights=.")
    if suffix in PICKLE_SUFFIXES:
        raise Error(
            f"{str(path)!r} looks like PyTorch's pickle, which can run code, so zoo never opens one. Export it with "
            "`yolo export format=onnx` or torch.onnx.export or, for a timm model, save it with timm.models.save_for_hf."
        )
    if suffix == ".tflite" and not {".tflite", "tflite"} & {*importers.offers, *importers.failures}:
        raise Error(f"{str(path)!r} needs a plugin. In a clone of zoo, run: pip install ./plugins/zoo-tflite")
    return importers[suffix]
