"""Calibrates a model once, stores it in 8 bits, and says how well it agrees with f32."""

import os
from collections.abc import Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from zoo.catalogue import plugins
from zoo.catalogue.network import Network
from zoo.errors import Error
from zoo.graph import DType, Graph, Tensor
from zoo.host.files import file_hash, write_whole
from zoo.host.progress import announced
from zoo.loading import load
from zoo.quantization.calibration import Progress, calibrate, int8_share
from zoo.quantization.conversion import convert, number_type
from zoo.quantization.folder import quantized_arrays, sealed
from zoo.quantization.narrowing import can_narrow, has_weights
from zoo.quantization.ranges import Calibration
from zoo.quantization.record import to_record
from zoo.quantization.samples import each_sample, graph_inputs
from zoo.quantization.trials import Compiler
from zoo.resolving import Source, Weights, model_path, resolve
from zoo.signature import Layout
from zoo.weights.binding import constants_for, substitute
from zoo.weights.folder import write_folder

if TYPE_CHECKING:
    from zoo.quantization.agreement import Agreement

HOLD_OUT = 5  # one sample in this many is kept for the check, if there are at least twice as many
_CUTS = ("features", "outputs")


def quantize(
    model: Source,
    calibration: Any,
    folder: str | os.PathLike[str],
    *,
    check: Any = None,
    weights: Weights = None,
    layout: Layout = "nhwc",
    progress: Progress | None = None,
    **options: Any,
) -> "Agreement":
    """Stores the model in int8, at a path that is new.

    calibration: typical inputs, as for `zoo.load`.
    folder: a name that ends in .onnx gives one QDQ file, which holds its recipe and labels too. Any other gives a
        folder, for `zoo.load(model, weights=folder, dtype="int8")`.
    check: others, on which to compare with f32. By default, one in five of `calibration` is held out.
    progress: wraps each pass over the samples, as tqdm does.
    options: any others of `zoo.load`.
    """
    from zoo.quantization.agreement import Agreement, compare

    path = Path(folder).expanduser()
    as_file = path.suffix.lower() == ".onnx"
    if path.exists() and (as_file or not path.is_dir() or any(path.iterdir())):
        raise Error(f"{str(path)!r} exists already. Give a new name, or remove that one.")
    if number_type(options.pop("dtype", "int8")) != DType.U8:
        raise Error("Only int8 is stored. The 16-bit types need no calibration: give dtype= to zoo.load.")
    seen, unseen = _split(list(each_sample(calibration)), None if check is None else list(each_sample(check)))
    network, running = resolve(model, weights=weights, **options)
    _check_network(network, as_file)
    # A folder holds the weights of the whole model, since those are what it is judged by.
    whole = network
    if network.graph.parameters and not as_file and options.keys() & _CUTS:
        whole, _ = resolve(model, weights=weights, **{key: options[key] for key in options.keys() - _CUTS})
    constants, signature = constants_for(whole.graph, whole.weights), network.signature(layout)

    with load(substitute(network.graph, constants), **running) as original, write_whole(path) as staged:
        trials = Compiler(list(original.plan.backends), plugins.backends(original.program.settings))
        found = calibrate(seen, original.graph, signature, network.recipe, trials, progress)
        if not (share := int8_share(original.graph, found)):
            raise Error("int8 would gain this model nothing: no layer can take 8 bits and keep its answers. Try bf16.")
        if as_file:
            _write_file(staged, network, convert(original.graph, "int8", found))
            stored = partial(load, staged, **running)
        else:
            _write_folder(staged, whole, model_path(model), constants, original.graph, found)
            stored = partial(load, model, weights=staged, dtype="int8", **options)
        with stored() as quantized:
            checks = (progress or partial(announced, text="Comparing with f32"))(unseen or seen)
            inputs = graph_inputs(checks, signature, network.recipe)
            figures = compare(
                original.program, quantized, inputs, network.signature("nchw" if as_file else "nhwc"), network.recipe
            )
    return Agreement(str(path), len(seen), len(unseen or seen), bool(unseen), *figures, share, found.float_layers)


def _split(samples: list[Any], check: list[Any] | None) -> tuple[list[Any], list[Any]]:
    if check == []:
        raise Error("There is nothing to check on. Give at least one photo or array, or leave the check out.")
    if check or len(samples) < 2 * HOLD_OUT:
        return samples, check or []
    return [sample for index, sample in enumerate(samples) if index % HOLD_OUT], samples[::HOLD_OUT]


def _check_network(network: Network, as_file: bool) -> None:
    if not can_narrow(network.graph):
        raise Error("This model has no f32 weights to quantize. Load it as it is.")
    if as_file:
        from zoo.formats.onnx.exporter import check_exportable

        try:
            check_exportable(network)
        except Error as error:
            raise Error(f"{error} Or name a folder instead of an .onnx file.") from None


def _write_file(path: Path, network: Network, graph: Graph) -> None:
    from zoo.formats.onnx.exporter import export_network

    path.write_bytes(export_network(network, graph).SerializeToString())


def _write_folder(
    folder: Path,
    network: Network,
    source: Path | None,
    constants: Mapping[str, Tensor],
    graph: Graph,
    found: Calibration,
) -> None:
    float_weights = {x.inputs[1].name for x in graph.nodes if has_weights(x) and x.name in found.float_layers}
    record = to_record(
        found,
        labels=network.recipe and network.recipe.labels,
        model_sha256=file_hash(source, *network.data_files) if source and source.is_file() else None,
        float_weights=sorted(float_weights & constants.keys()),
    )
    arrays = quantized_arrays(network.graph, constants, float_weights)
    write_folder(folder, arrays, int8=sealed(record), checkpoint_sha256=network.corrected_for)
