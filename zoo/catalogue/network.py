"""What models and importers give to `zoo.load`."""

from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from numpy.typing import ArrayLike

from zoo.catalogue.origin import Origin
from zoo.graph import Graph, Shape
from zoo.host.pinning import PinnedFile
from zoo.quantization.ranges import Calibration
from zoo.signature import Layout, Signature
from zoo.vision.recipe import Recipe
from zoo.weights.stored import FileReader, Reader


@dataclass(frozen=True)
class Network:
    graph: Graph
    weights: Mapping[str, ArrayLike] | Reader | None = None  # for the graph's parameters, if it has any
    recipe: Recipe | None = None
    layout: Layout | None = None  # set by a file whose graph takes and gives arrays as the file does
    # Set by a file whose operators touch its first axis. Every input and output then has a batch axis of ours in front
    # of the file's whole shape, which callers do not see.
    fixed_batch: bool = False
    checkpoint: FileReader | None = None  # reads a file given as `weights=`; by default, safetensors
    ranges: Callable[[], Calibration] | None = None  # reads those of `weights`, for int8
    data_files: tuple[Path, ...] = ()  # those beside a model file that hold its constants
    weights_file: Path | None = None  # the checkpoint that `weights` reads, where a model file has one beside it
    corrected_for: str | None = None  # the SHA-256 of a checkpoint whose erratum `graph` follows
    pinned: tuple[PinnedFile, ...] = ()  # the model file and then `data_files`, from an importer that pins them
    origin: Origin | None = None  # set by `resolve`
    metadata: Mapping[str, str] = field(default_factory=dict)  # what a file says about itself
    # For a network that takes any size: the axes of each input that may differ from call to call, and a function that
    # builds the network for other input shapes, quickly, or raises `Error`. `graph` is then for one typical size. Axes
    # and shapes leave out a batch axis of ours (`fixed_batch`), and axis 0 is open only if a node mixes its items.
    open_axes: tuple[tuple[int, ...], ...] = ()
    resized: "Callable[[Sequence[Shape]], Network] | None" = None

    def signature(self, layout: Layout, device_arrays: tuple[type, ...] = ()) -> Signature:
        """The arrays that callers pass and get. `layout` is their wish, which a file's own overrides."""
        native = self.layout is not None
        return Signature(self.graph, self.layout or layout, native, self.fixed_batch, self.open_axes, device_arrays)


@dataclass(frozen=True)
class Importer:
    """`read(path, **options)` takes the keyword arguments of `zoo.load` that its signature names, such as `shapes`."""

    suffix: str
    read: Callable[..., Network]
    cacheable: bool = False  # the network depends on nothing but the options and the files in its `pinned`


@dataclass(frozen=True)
class Published:
    """A publisher's checkpoint, pinned."""

    url: str
    size: int  # in bytes
    sha256: str
    licence: str
    digest: str | None = None  # of the tensors, by `zoo.catalogue.store.digest`, so that a mirror cannot swap them
    erratum: Callable[[Graph], Graph] | None = None  # gives the graph that it was trained with, if that is another
    other_urls: tuple[str, ...] = ()  # of the same file, tried in order if `url` fails


@dataclass(frozen=True)
class ModelSpec:
    """`build(**options)` takes the keyword arguments of `zoo.load` that its signature names, such as `size`."""

    name: str  # architecture.tag, or the architecture alone
    build: Callable[..., Graph | Network]
    recipe: Recipe | None = None
    published: Published | None = None  # for the graph that `build()` gives with no options
    checkpoint: FileReader | None = None  # reads the published file and users' own; by default, safetensors
    data_folder: Callable[..., str] | None = None  # from the options, its folder in the Compute Library's `cnn_data`
    aliases: tuple[str, ...] = ()
    summary: str = ""
    ranges: Path | None = None  # a JSON file of the published weights' ranges, for int8
    config_digest: bytes | None = None  # of a file that describes the model, where its name does not settle that

    def network(self, **options: Any) -> Network:
        """The model as built, without its published weights."""
        built = self.build(**options)
        network = built if isinstance(built, Network) else Network(built)
        return replace(network, recipe=network.recipe or self.recipe, checkpoint=network.checkpoint or self.checkpoint)
