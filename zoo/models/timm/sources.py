"""Models from timm's checkpoints: in a folder, on the Hugging Face Hub, or with weights given apart."""

import os
import warnings
from functools import partial
from pathlib import Path
from typing import Any

from zoo.catalogue.network import ModelSpec, Network
from zoo.catalogue.pytorch import pytorch_reader
from zoo.errors import Error, Notice
from zoo.graph import Graph
from zoo.host import environment
from zoo.host.pinning import PinnedFile
from zoo.host.text import printable
from zoo.models.blocks import Size
from zoo.models.timm.config import Config, read_config
from zoo.vision.metadata import BARE_ARCHITECTURE
from zoo.weights.stored import Reader, Stored

HUB_PREFIXES = ("hf-hub:", "hf_hub:")
CONFIG = "config.json"
WEIGHTS = "model.safetensors"


def from_config(name: str, config: Config, weights: Reader | None = None, **fields: Any) -> ModelSpec:
    build = partial(_network, config, weights, size=config.size, classes=config.classes)
    return ModelSpec(name, build, config.recipe, checkpoint=pytorch_reader(), **fields)


def from_folder(folder: Path) -> ModelSpec:
    if not (folder / CONFIG).is_file():
        raise Error(
            f"{str(folder)!r} has no {CONFIG}. Save a timm model there with timm.models.save_for_hf, or name the "
            "model and give this folder as weights=."
        )

    def read(graph: Graph) -> dict[str, Stored]:
        if not (folder / WEIGHTS).exists():
            raise _no_safetensors(repr(str(folder)), f"local-dir:{folder}", str(folder))
        return dict(pytorch_reader()(folder / WEIGHTS, graph))

    config = read_config(folder / CONFIG)
    digest = PinnedFile(folder / CONFIG).digest
    return from_config(str(folder), config, read, summary=config.architecture, config_digest=digest)


def from_hub(name: str) -> ModelSpec:
    """Fetches the config now, and the weights of the same commit when they are needed."""
    repository, _, revision = name.partition(":")[2].partition("@")
    path = _hub_file(name, repository, revision or None, CONFIG)
    commit = path.parent.name  # the cache keeps each commit's files in a folder of its name

    def read(graph: Graph) -> dict[str, Stored]:
        return dict(pytorch_reader()(_hub_file(name, repository, commit, WEIGHTS), graph))

    config = read_config(path, f"The {CONFIG} of {name!r}")
    if "QuickGELU" in config.notes and "quickgelu" not in config.architecture and config.recipe.output == "features":
        warnings.warn(
            f"{name!r} was trained with QuickGELU, but its config asks for GELU, which timm uses too. For the original "
            "embeddings, save timm's _clip_quickgelu model of that tag with timm.models.save_for_hf, and load that.",
            Notice,
            stacklevel=2,
        )
    summary = f"{config.architecture}, at commit {commit}"
    return from_config(name, config, read, summary=summary, config_digest=PinnedFile(path).digest)


def from_architecture(name: str) -> ModelSpec | None:
    """An architecture that the catalogue has no tag of. It has no recipe either, since that belongs to weights."""
    from zoo.models.timm import architectures

    if (design := architectures.find(name)) is None:
        return None

    def refuse(_: Graph) -> dict[str, Stored]:
        raise Error(f'The catalogue has no weights for {name}. Load "hf-hub:timm/{name}.TAG", or give weights=.')

    own_size = getattr(design, "trained_size", 224)

    def build(size: Size = own_size, classes: int = 1000) -> Network:
        return Network(design.graph(size, classes), refuse, metadata={BARE_ARCHITECTURE: name})

    return ModelSpec(name, build, checkpoint=pytorch_reader())


def _network(config: Config, weights: Reader | None, *, size: Size, classes: int) -> Network:
    from zoo.models.timm import architectures  # the families' tables take a while to build

    return Network(architectures.design_for(config).graph(size, classes), weights)


def _hub_file(name: str, repository: str, revision: str | None, file: str) -> Path:
    from huggingface_hub import constants, errors, hf_hub_download, try_to_load_from_cache

    if "HF_HUB_DISABLE_TELEMETRY" not in os.environ:
        constants.HF_HUB_DISABLE_TELEMETRY = True  # the variable is read on import, which the program may have done
    try:
        if environment.offline():  # even with local_files_only, a download's telemetry calls the Hub
            path = try_to_load_from_cache(repository, file, revision=revision)
        else:
            path = hf_hub_download(repository, file, revision=revision)
    except errors.HFValidationError:
        raise Error(f"{name!r} is not like hf-hub:OWNER/NAME or hf-hub:OWNER/NAME@REVISION.") from None
    except errors.RemoteEntryNotFoundError:
        if file == WEIGHTS:
            raise _no_safetensors(repr(name), name, "converted") from None
        raise Error(f"{name!r} has no {file}, so it is not timm's. Export the model to ONNX, and load that.") from None
    except Exception as error:  # the library lets its HTTP client's errors through, and they share no base class
        cause = printable(" ".join(str(error.__cause__ or error).split()))
        raise Error(
            f"Cannot fetch the {file} of {name!r}: {cause} Check the name and the connection and, for a private or "
            "gated repository, HF_TOKEN."
        ) from None
    if not isinstance(path, str):
        raise Error(
            f"The {file} of {name!r} is not in the Hugging Face cache, and ZOO_OFFLINE forbids the network. "
            "Load it once on a connected machine, and copy that cache here."
        )
    return Path(path)


def _no_safetensors(origin: str, source: str, folder: str) -> Error:
    return Error(
        f"{origin} has no {WEIGHTS}, and pickles such as pytorch_model.bin are never loaded, since they can run code. "
        f"Convert one that you trust with timm, and load the folder {folder!r}:\n"
        f"  timm.models.save_for_hf(timm.create_model({source!r}, pretrained=True), {folder!r}, "
        "safe_serialization=True)"
    )
