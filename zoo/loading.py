"""From a name, a file or a graph to a model that runs: `resolve`, then `prepare`, then compile."""

from __future__ import annotations

import warnings
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import replace
from functools import partial
from numbers import Integral
from typing import Any

from zoo.backend.interface import Settings
from zoo.catalogue import plugins
from zoo.catalogue.network import Network
from zoo.catalogue.origin import Origin, contents
from zoo.compiler.program import Program
from zoo.compiler.simplify import simplify
from zoo.errors import Error, Notice
from zoo.graph import DType, Graph, Tensor
from zoo.host.cores import usable_cores
from zoo.model import Model
from zoo.quantization.calibration import calibration_from, is_measured
from zoo.quantization.conversion import convert, number_type
from zoo.quantization.folder import read_int8
from zoo.quantization.narrowing import can_narrow
from zoo.quantization.ranges import HOW_TO_CALIBRATE
from zoo.quantization.trials import Compiler
from zoo.resolving import Source, Weights, model_path, resolve, weights_path
from zoo.signature import Layout
from zoo.sizing import Sized, Sizes
from zoo.vision.choosing import Labels, RecipeSource
from zoo.weights.binding import constants_for, find_weights, substitute


def load(
    model: Source,
    target: str | Sequence[str] = "neon",
    *,
    weights: Weights = None,
    dtype: str = "f32",
    threads: int | None = None,
    layout: Layout = "nhwc",
    strict: bool = False,
    fast_math: bool = False,
    recipe: RecipeSource = None,
    labels: Labels = None,
    calibration: Any = None,
    **options: Any,
) -> Model:
    """Compiles a model, fetching its published weights the first time.

    model: "architecture", "architecture.tag", "hf-hub:OWNER/NAME", a model file, a timm folder, or a `Graph`.
    target: a backend's name, or several in order of preference.
    weights: a folder of .npy files, a checkpoint, a mapping of arrays or "random"; by default, the published ones.
    dtype: f32, bf16, f16 or int8. Arrays in and out stay float32.
    calibration: typical inputs for int8, unless the weights come with ranges: a folder, photos or float32 arrays.
    threads: by default, the cores that this process may use.
    layout: of the arrays that `model(x)` takes and gives.
    strict: makes it an error that the target declines a node.
    recipe: what `predict` needs: a `Recipe`, a family such as "yolov8", another model's name, or a JSON file.
        By default it is the model's own, if any. With "own", to have none is an error at once.
    labels: the class names, or the path of a text file that has them.
    options: the model's own, such as `size` and `classes`, and the backends', such as `device`.
        With size="any", each call may have its own size. `outputs` cuts the model at the tensors that it names,
        and features=True in front of its classifier.
    """
    targets = list(target) if isinstance(target, Iterable) and not isinstance(target, str) else [target]
    _check_arguments(targets, threads, layout)
    network, backend_options = resolve(model, weights=weights, recipe=recipe, labels=labels, **options)
    _check_ends(network.graph)
    _check_number_type(dtype, calibration, network, weights)
    settings = Settings(int(threads or usable_cores()), fast_math, backend_options)
    found = find_weights(network.graph, network.weights)
    constants = constants_for(network.graph, lambda _: found)
    graph = _simplified(network, constants)
    if calibration is not None:  # from here on it is ranges, so that loading again needs no photos
        trials = Compiler(targets, plugins.backends(settings))
        calibration = calibration_from(calibration, graph, network.signature(layout), network.recipe, trials)
    stored = network.ranges() if network.ranges and number_type(dtype) == DType.U8 else None
    backends = plugins.backends(replace(settings, any_size=network.resized is not None))

    def compile(sized: Network, simplified: Graph | None = None) -> Sized:
        converted = convert(simplified or _simplified(sized, constants), dtype, calibration or stored)
        program = Program(converted, targets, backends, strict)
        return Sized(replace(sized, open_axes=network.open_axes).signature(layout, program.device_arrays), program)

    first = compile(network, graph)
    # The model may be loaded again from another working folder.
    reload = partial(
        load,
        model_path(model) or model,
        targets,
        weights=weights_path(weights) or weights,
        dtype=dtype,
        threads=threads,
        layout=layout,
        strict=strict,
        fast_math=fast_math,
        recipe=network.recipe,
        calibration=calibration,
        **options,
    )
    assert network.origin
    choices = {**network.origin.choices, "dtype": number_type(dtype), "calibration": calibration}
    origin = replace(network.origin, choices=choices, weights=contents(found))
    sizes = Sizes(network, first, compile) if network.resized else None
    return Model(replace(network, origin=origin), first, sizes, partial(_load_again, reload, origin))


def prepare(network: Network) -> Graph:
    """The network's graph, with its weights as lazy constants and simplified. Fetches the weights if need be."""
    return _simplified(network, constants_for(network.graph, network.weights))


def _load_again(load_as_before: Callable[..., Model], origin: Origin, /, **changes: Any) -> Model:
    model = load_as_before(**changes)
    if "weights" not in changes and not origin.same_contents(model.origin):
        model.close()
        raise Error(
            "This model's file or weights have changed since it was first loaded, so a copy would be another model. "
            "Put them back, or start again from zoo.load."
        )
    return model


def _simplified(network: Network, constants: Mapping[str, Tensor]) -> Graph:
    return simplify(substitute(network.graph, constants), plugins.reference())


def _check_ends(graph: Graph) -> None:
    if not graph.inputs or not graph.outputs:
        raise Error("A model needs at least one input and one output. List them in Graph(inputs, outputs).")
    if bits := [x.name for x in graph.outputs if x.dtype == DType.BF16]:
        raise Error(f"The output {bits[0]!r} is bf16, which NumPy lacks. End the graph with `dequantize`.")


def _check_number_type(dtype: str, calibration: Any, network: Network, weights: Weights) -> None:
    """Before any download."""
    int8, narrows = number_type(dtype) == DType.U8, can_narrow(network.graph)
    if int8 and narrows and calibration is None and not network.ranges:
        raise Error(f"int8 needs the range of each layer's values, and these weights have none. {HOW_TO_CALIBRATE}")
    if calibration is not None and not is_measured(calibration) and not (int8 and narrows):
        raise Error("calibration= is for taking f32 weights to dtype='int8'. Ask for that, or leave it out.")
    if not int8 and (folder := weights_path(weights)) and read_int8(folder):
        warnings.warn(f"{str(folder)!r} is for int8, but runs as {dtype}. Ask for dtype='int8'.", Notice, stacklevel=3)


def _check_arguments(targets: Sequence[str], threads: int | None, layout: str) -> None:
    if not targets or not all(isinstance(name, str) for name in targets):
        raise Error(f"target must be a backend's name or a list of them, not {targets!r}.")
    for name in targets:
        plugins.backend(name)  # so that a misspelt target is reported before a long download
    if threads is not None and (not isinstance(threads, Integral) or threads < 0):
        raise Error(f"threads must be a positive whole number, or None for all usable cores, not {threads!r}.")
    if layout not in ("nhwc", "nchw"):
        raise Error(f"There is no layout {layout!r}. Choose from: nhwc, nchw.")
