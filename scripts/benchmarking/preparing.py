"""Gives every contestant the same network and inputs. What takes time to make is kept in a scratch folder."""

import hashlib
import logging
import shutil
import zlib
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np

import zoo
from benchmarking import ncnn_writer
from benchmarking.cases import OPERATOR, Case
from benchmarking.contestants import CONTESTANTS, Job, channels_first, photo_to_input
from benchmarking.operators import source
from zoo.catalogue.store import is_installed
from zoo.cli.tools.timing import noise
from zoo.graph import DType, Graph, Tensor
from zoo.host.cores import usable_cores
from zoo.resolving import find_model, resolve
from zoo.weights.folder import write_folder
from zoo.weights.seeded import random_weights

CHECKOUT = Path(__file__).parents[2]
TIMED_ITEMS, CALIBRATION_ITEMS = 32, 8
# For an image model without a recipe. Its answers do not matter, but a photo gives it a realistic share of zeros.
ANY_PHOTO = {"crop": None, "filter": "bilinear", "mean": (0.5,) * 3, "std": (0.5,) * 3}


class LeftOut(Exception):
    """Why a peer cannot take part."""


class Preparation:
    def __init__(self, case: Case, photos: Sequence[str], scratch: Path) -> None:
        self.case, self.photos = case, list(photos)
        self.options: dict[str, Any] = {"size": case.size} if case.size else {}
        self.weights = self._kind_of_weights()
        trained = Path(case.model).with_suffix(".weights")
        if case.suffix == ".cfg" and trained.exists():
            self.options["weights"] = str(trained)
        elif self.weights == "random" and not case.model.startswith(OPERATOR):
            self.options["weights"] = "random"
        self.network = resolve(source(case.model), **self.options)[0]
        if self.quantized:
            self.case = replace(case, dtype="int8")
        self.folder = scratch / f"{case.name}-{self._fingerprint()}"
        self.folder.mkdir(parents=True, exist_ok=True)
        if case.no_zeros:
            self._store_weights(_without_zeros)
        elif self.weights == "random" and "start" in case.measure:  # a start should read weights, as a user's does
            self._store_weights(lambda x, seeded=random_weights(self.network.graph): seeded[x.name].read())  # noqa: B008

    @property
    def quantized(self) -> bool:
        """Whether the model's own file is."""
        return any(node.dtype == DType.U8 for node in self.network.graph.nodes)

    @property
    def on_photos(self) -> bool:
        return self.case.measure != "call" or bool(self.photos and self._recipe)

    def job(self, contestant: str) -> Job:
        case, kind = self.case, CONTESTANTS[contestant]
        if not find_spec(kind.module):
            raise LeftOut("not installed")
        if case.measure != "call" and not self.network.recipe:
            raise zoo.Error(f"{case.name} has no recipe, so it cannot be timed on a photo.")
        options, integers = {}, {}
        expected = self._arrays("expected", lambda: _as_tuple(self.reference(*self._first_item)))
        if contestant == "zoo":
            model, transposed, options = case.model, False, {**self.options, "target": case.target, "strict": True}
            if not self.quantized:
                options["dtype"] = case.dtype
                if case.dtype == "int8" and not self.network.ranges:
                    options["calibration"] = str(self._calibration)
        elif contestant == "ncnn":
            model, expected = self._ncnn()
            transposed = self.network.layout != "nchw"
        elif case.suffix == ".tflite" and contestant != "onnxruntime" and self.quantized == (case.dtype == "int8"):
            model, transposed, integers = case.model, False, _integer_ports(case.model) if self.quantized else {}
        elif contestant == "litert":
            raise LeftOut("the file is not int8")
        else:
            model, transposed = self._onnx(), case.suffix != ".onnx"
        return Job(
            contestant=contestant,
            model=str(model),
            dtype=case.dtype,
            threads=case.threads or usable_cores(),
            batch=case.batch,
            measure=case.measure,
            inputs=str(self._inputs),
            expected=str(expected),
            channels_first=transposed,
            photos=self.photos or [str(CHECKOUT / "examples" / "cat.jpg")],
            recipe=self._recipe,
            options=options,
            integers=integers,
        )

    @cached_property
    def reference(self) -> zoo.Model:
        return zoo.load(source(self.case.model), "reference", **self.options)

    def _kind_of_weights(self) -> str:
        case = self.case
        if case.no_zeros or case.model.startswith(OPERATOR):
            return "random"
        if case.suffix:
            return (
                "random" if case.suffix == ".cfg" and not Path(case.model).with_suffix(".weights").exists() else "own"
            )
        return "published" if is_installed(find_model(case.model)) else "random"

    def _fingerprint(self) -> str:
        """Changes with whatever the kept files are made from."""
        graph = [(x.name, x.op.kind, x.type) for x in self.network.graph.tensors]
        digest = hashlib.sha256(repr([graph, self.weights, self.case.no_zeros, self.photos]).encode())
        makers = ["formats/onnx/exporter.py", "weights/seeded.py"]
        files = [*(Path(zoo.__file__).parent / name for name in makers), Path(__file__), Path(ncnn_writer.__file__)]
        for path in [*files, Path(self.case.model)] if self.case.suffix else files:
            digest.update(path.read_bytes())
        return digest.hexdigest()[:12]

    def _kept(self, name: str, make: Callable[[Path], object]) -> Path:
        path, partial = self.folder / name, self.folder / f"partial-{name}"
        if not path.exists():
            shutil.rmtree(partial, ignore_errors=True)
            make(partial)
            partial.rename(path)
        return path

    def _arrays(self, name: str, make: Callable[[], Sequence[np.ndarray]]) -> Path:
        return self._kept(f"{name}.npz", lambda path: np.savez(path, *make()))

    def _store_weights(self, values: Callable[[Tensor], np.ndarray]) -> None:
        arrays = ((name, values(x)) for name, x in self.network.graph.parameters.items())
        self.options["weights"] = str(self._kept("weights", lambda path: write_folder(path, arrays)))

    @cached_property
    def _recipe(self) -> dict[str, Any] | None:
        """The arguments of `photo_to_input`, if the model takes one colour image."""
        first, *others = self.network.graph.inputs
        shape = first.shape[-3:]
        *size, channels = (*shape[1:], shape[0]) if self.network.layout == "nchw" else shape
        if others or len(first.shape) - self.network.fixed_batch != 4 or channels != 3:
            return None
        if not (recipe := self.network.recipe):
            return {"size": size, **ANY_PHOTO}
        crop = recipe.crop if recipe.fit == "crop" else None
        return {"size": size, "crop": crop, "filter": recipe.filter, "mean": recipe.mean, "std": recipe.std}

    def _items(self, photos: Sequence[str], count: int) -> list[np.ndarray]:
        if not (photos and self._recipe):
            return [np.concatenate(items) for items in zip(*noise(self.reference, count), strict=True)]
        x = np.stack([photo_to_input(photo, **self._recipe) for photo in photos[:count]])
        return [channels_first(x) if self.network.layout == "nchw" else x]

    @property
    def _inputs(self) -> Path:
        count = 4 if self.case.model.startswith(OPERATOR) else TIMED_ITEMS
        return self._arrays("inputs", lambda: self._items(self.photos, count))

    @property
    def _calibration(self) -> Path:
        return self._arrays("calibration", lambda: self._items(self.photos[::-1], CALIBRATION_ITEMS))

    @property
    def _first_item(self) -> list[np.ndarray]:
        with np.load(self._inputs) as arrays:
            return [x[:1] for x in arrays.values()]

    def _onnx(self) -> Path:
        def export(path: Path) -> None:
            if not find_spec("onnx"):
                raise LeftOut("onnx is not installed")
            from zoo.onnx import export

            batch = 1 if self.case.batch == 1 else None
            path.write_bytes(export(self.reference.graph, layout="nchw", batch=batch).SerializeToString())

        if self.quantized:
            raise LeftOut("it cannot read this file")
        name = "single" if self.case.batch == 1 else "batched"
        plain = Path(self.case.model) if self.case.suffix == ".onnx" else self._kept(f"{name}.onnx", export)
        return (
            self._kept(f"{name}-int8.onnx", lambda path: self._quantize(plain, path))
            if self.case.dtype == "int8"
            else plain
        )

    def _quantize(self, plain: Path, path: Path) -> None:
        """ONNX Runtime's static per-channel QDQ model. What follows the last multiplies stays in float."""
        if not find_spec("onnxruntime"):
            raise LeftOut("its int8 model is made by ONNX Runtime, which is not installed")
        import onnx
        from onnxruntime.quantization import CalibrationDataReader, QuantType, quantize_static

        model = onnx.load(plain)
        feeding, tail = set(), []
        for index, node in reversed(list(enumerate(model.graph.node))):
            node.name = f"node{index}"
            if node.op_type in ("Conv", "Gemm", "MatMul") or feeding.intersection(node.output):
                feeding.update(node.input)
            else:
                tail.append(node.name)
        with np.load(self._calibration) as arrays:
            x = arrays["arr_0"] if self.case.suffix == ".onnx" else channels_first(arrays["arr_0"])
        feeds = ({model.graph.input[0].name: item[None]} for item in x)

        class Reader(CalibrationDataReader):
            def get_next(self) -> dict[str, np.ndarray] | None:
                return next(feeds, None)

        logging.getLogger().setLevel(logging.ERROR)
        types = {"activation_type": QuantType.QUInt8, "weight_type": QuantType.QInt8}
        quantize_static(model, path, Reader(), per_channel=True, nodes_to_exclude=tail, **types)

    def _ncnn(self) -> tuple[Path, Path]:
        """Its .param file, and the outputs to expect where it stops."""

        def trunk() -> Graph:
            try:
                return ncnn_writer.trunk(self.reference.graph)
            except ncnn_writer.Unsupported as reason:
                raise LeftOut(reason) from None

        def write(path: Path) -> None:
            text, weights = ncnn_writer.write(trunk())
            (self.folder / "model.bin").write_bytes(weights)
            path.write_text(text)

        def run() -> Sequence[np.ndarray]:
            graph = self.reference.graph
            maps = _as_tuple(zoo.load(Graph(graph.inputs, trunk().outputs), "reference")(*self._first_item))
            return [channels_first(x) for x in maps] if self.network.layout == "nchw" else maps

        return self._kept("model.param", write), self._arrays("expected-ncnn", run)


def _integer_ports(path: str) -> dict[str, list[Any]]:
    if not find_spec("ai_edge_litert"):
        raise LeftOut("the file's scales are read by LiteRT, which is not installed")
    from ai_edge_litert.interpreter import Interpreter

    file = Interpreter(path)
    sides = {"inputs": file.get_input_details(), "outputs": file.get_output_details()}
    return {side: [(np.dtype(x["dtype"]).name, *x["quantization"]) for x in ports] for side, ports in sides.items()}


def _without_zeros(parameter: Tensor) -> np.ndarray:
    """Positive filters that sum to a half, under shifts above 2: no ReLU ever gives zero, and nothing overflows."""
    values = np.random.default_rng(zlib.crc32(parameter.name.encode())).random(parameter.shape, np.float32)
    match parameter.op.role:
        case "weights":
            return values / (2 * values.sum(axis=tuple(range(1, values.ndim)), keepdims=True))
        case "bias" | "shift":
            return values + 2
    return np.full(parameter.shape, parameter.op.role != "mean", np.float32)


def _as_tuple(outputs: np.ndarray | tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)
