"""Calibrates a model once, stores it in 8 bits, and says how well it agrees with f32."""

import os
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np

from zoo.catalogue import plugins
from zoo.errors import Error
from zoo.graph import DType, Graph
from zoo.host.files import file_hash, write_whole
from zoo.loading import load
from zoo.model import Model
from zoo.quantization.calibration import calibration_from
from zoo.quantization.conversion import number_type
from zoo.quantization.folder import quantized_arrays
from zoo.quantization.narrowing import can_narrow, has_weights
from zoo.quantization.ranges import Calibration
from zoo.quantization.record import to_record
from zoo.quantization.samples import each_sample, graph_inputs
from zoo.resolving import Source, Weights, model_path, resolve
from zoo.signature import Layout
from zoo.vision.recipe import Recipe
from zoo.weights.binding import constants_for, substitute
from zoo.weights.folder import write_folder

HOLD_OUT = 5  # one sample in this many is kept for the check, if there are at least twice as many


@dataclass(frozen=True)
class Agreement:
    """How close a stored int8 model is to its f32 original."""

    folder: str
    calibrated_on: int
    checked_on: int
    held_out: bool  # false if it was checked on its own calibration samples, which flatters it
    mean_error: float  # of the outputs' values
    mean_size: float  # of f32's values, to set that against
    same_answer: float | None  # the share of best classes or, for a detector, of candidate boxes that both give

    def __str__(self) -> str:
        check = f"{self.checked_on} others" if self.held_out else "the same, since there are too few to hold any out"
        lines = [
            f"Stored {self.folder!r}: calibrated on {self.calibrated_on} samples, checked on {check}.",
            f"Mean error against f32: {self.mean_error:.4g}, on values of mean size {self.mean_size:.4g}.",
        ]
        return "\n".join(
            lines if self.same_answer is None else [*lines, f"Same answer as f32: {self.same_answer:.1%}."]
        )


def quantize(
    model: Source,
    calibration: Any,
    folder: str | os.PathLike[str],
    *,
    check: Any = None,
    weights: Weights = None,
    layout: Layout = "nhwc",
    progress: Callable[[Sequence[Any]], Iterable[Any]] = iter,
    **options: Any,
) -> Agreement:
    """Writes a new `folder`, for `zoo.load(model, weights=folder, dtype="int8")`.

    calibration: typical inputs, as for `zoo.load`.
    check: others, on which to compare with f32. By default, one in five of `calibration` is held out.
    progress: wraps each pass over the samples, as tqdm does.
    options: any others of `zoo.load`.
    """
    folder = Path(folder).expanduser()
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise Error(f"{str(folder)!r} exists already. Name a new folder, or remove that one.")
    if number_type(options.pop("dtype", "int8")) != DType.U8:
        raise Error("Only int8 is stored. The 16-bit types need no calibration: give dtype= to zoo.load.")
    seen, unseen = _split(list(each_sample(calibration)), None if check is None else list(each_sample(check)))
    network, running = resolve(model, weights=weights, **options)
    if not can_narrow(network.graph):
        raise Error("This model has no f32 weights to quantize. Load it as it is.")
    constants, signature = constants_for(network.graph, network.weights), network.signature(layout)
    with load(substitute(network.graph, constants), layout=layout, **running) as original:
        targets, backends = list(original.plan.backends), plugins.backends(original.program.settings)
        found = calibration_from(progress(seen), original.graph, signature, network.recipe, targets, backends)
        path, float_weights = model_path(model), _float_weights(original.graph, found)
        record = to_record(
            found,
            labels=network.recipe and network.recipe.labels,
            model_sha256=path and file_hash(path, *network.data_files),
            float_weights=sorted(float_weights & constants.keys()),
        )
        with write_whole(folder) as staged:
            arrays = quantized_arrays(network.graph, constants, float_weights)
            write_folder(staged, arrays, int8=record, checkpoint_sha256=network.corrected_for)
            with load(model, weights=staged, dtype="int8", layout=layout, **options) as quantized:
                checks = graph_inputs(progress(unseen or seen), signature, network.recipe)
                figures = _compare(original, quantized, checks)
    return Agreement(str(folder), len(seen), len(unseen or seen), bool(unseen), *figures)


def _split(samples: list[Any], check: list[Any] | None) -> tuple[list[Any], list[Any]]:
    if check == []:
        raise Error("There is nothing to check on. Give at least one photo or array, or leave the check out.")
    if check or len(samples) < 2 * HOLD_OUT:
        return samples, check or []
    return [sample for index, sample in enumerate(samples) if index % HOLD_OUT], samples[::HOLD_OUT]


def _float_weights(graph: Graph, calibration: Calibration) -> set[str]:
    return {x.inputs[1].name for x in graph.nodes if has_weights(x) and x.name in calibration.float_layers}


def _compare(
    original: Model, quantized: Model, samples: Iterable[Sequence[np.ndarray]]
) -> tuple[float, float, float | None]:
    errors, sizes, shared, given = [], [], 0, 0
    for inputs in samples:
        want, got = original.program.run(inputs), quantized.program.run(inputs)
        errors += [np.abs(x - y).mean() for x, y in zip(want, got, strict=True)]
        sizes += [np.abs(x).mean() for x in want]
        first, second = _answers(want[0], quantized.recipe), _answers(got[0], quantized.recipe)
        shared, given = shared + 2 * len(first & second), given + len(first) + len(second)
    return float(np.mean(errors)), float(np.mean(sizes)), shared / given if given else None


def _answers(output: np.ndarray, recipe: Recipe | None) -> set[tuple[int, ...]]:
    """Each item's best class, or each (item, row, class) that passes a detector's threshold."""
    if recipe is None or recipe.output == "features":
        return set()
    if recipe.output == "boxes":
        return set(map(tuple, np.argwhere(output[..., 4:5] * output[..., 5:] > recipe.threshold).tolist()))
    return set(enumerate(output.reshape(len(output), -1).argmax(axis=1).tolist()))
