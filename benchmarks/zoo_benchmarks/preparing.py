"""Gives every contestant the same network and inputs. What takes time to make is kept in a scratch folder."""

import hashlib
import inspect
import pickle
import shutil
from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import cached_property
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

import zoo
from zoo.catalogue import plugins
from zoo.catalogue.store import is_installed
from zoo.graph import Graph, Tensor
from zoo.onnx import export
from zoo.quantization.calibration import calibrate
from zoo.quantization.measuring import measure_ranges
from zoo.quantization.ranges import Calibration
from zoo.quantization.trials import Compiler
from zoo.resolving import find_model, resolve
from zoo.weights.folder import write_folder
from zoo.weights.seeded import random_weights
from zoo_benchmarks import ncnn_writer
from zoo_benchmarks.cases import OPERATOR, Case
from zoo_benchmarks.contestants import CONTESTANTS, CPU_PEERS, GPU_PEERS
from zoo_benchmarks.files import describe_file
from zoo_benchmarks.inputs import channels_first, photo_to_input, text_page
from zoo_benchmarks.job import Job, LeftOut, Port
from zoo_benchmarks.limit import dense_limit_ms
from zoo_benchmarks.operators import source
from zoo_benchmarks.seeded import noise, takes_integers, without_zeros, write_noisy_photo
from zoo_benchmarks.worker import relative_error

TIMED_ITEMS, CALIBRATION_ITEMS = 32, 8
OPEN_SIDE = 320  # where a file leaves a size open, and the case names none
# For an image model without a recipe. Its answers do not matter, but a photo gives it a realistic share of zeros.
ANY_PHOTO = {"crop": None, "filter": "bilinear", "mean": (0.5,) * 3, "std": (0.5,) * 3}
# The relative L2 error from `reference` above which an answer is wrong, and its time does not count.
ERROR_LIMITS = {"f32": 1e-3, "f16": 0.03, "bf16": 0.15, "int8": 0.25}
LARGEST_ERROR = 0.25


class Preparation:
    def __init__(self, case: Case, threads: int, photos: Sequence[str], scratch: Path) -> None:
        self.file = describe_file(case.model)
        self.fixed_dtype = self.file and self.file.dtype  # such a file is run as it is, by everyone
        self.case = replace(case, dtype=self.fixed_dtype or case.dtype)
        self.threads, self.photos = threads, list(photos)
        self.options: dict[str, Any] = {"size": case.size} if case.size and not self.file else {}
        self.weights = self._kind_of_weights()
        if case.suffix == ".cfg" and self.weights == "own":
            self.options["weights"] = str(Path(case.model).with_suffix(".weights"))
        elif self.weights == "random" and not case.model.startswith(OPERATOR):
            self.options["weights"] = "random"
        self.network = resolve(source(case.model), **self.options)[0]
        if case.measure == "photo" and not self._own_recipe:
            raise zoo.Error(f"{case.name} has no recipe, so it cannot be timed on a photo.")
        if case.measure == "new-sizes" and not (self.file and self.file.has_open_size and self._image_size):
            raise zoo.Error(f"{case.name} is not a file that takes one colour image of open size.")
        self.folder = scratch / f"{Path(case.name).name}-{self._fingerprint()}"
        self.folder.mkdir(parents=True, exist_ok=True)
        if case.measure == "new-sizes" and self._image_size and not photos:
            self.photos = [str(self._kept("page.png", Image.fromarray(text_page(self._image_size)).save))]
        if case.no_zeros:
            self._store_weights(without_zeros)
        elif self.weights == "random" and "start" in case.measure:  # a start should read weights, as a user's does
            seeded = random_weights(self.network.graph)
            self._store_weights(lambda x: seeded[x.name].read())

    @property
    def inputs(self) -> str:
        return "photos" if self._image_size and self.photos else "noise"

    @property
    def limit_ms(self) -> float | None:
        case, graph = self.case, self.network.graph
        if (case.measure, case.dtype, case.avx2) != ("call", "f32", False) or case.target != "neon":
            return None
        if self.file and self.file.has_open_size and self.network.resized:
            graph = self.network.resized([tuple(port.shape) for port in self._ports]).graph
        return dense_limit_ms(case.batch * sum(node.multiplies for node in graph.nodes), self.threads)

    @property
    def peers(self) -> list[str]:
        """Those that can do this case."""
        case = self.case
        if case.measure == "first-start":
            return []
        if case.target == "opencl":
            return [peer for peer, kind in GPU_PEERS.items() if case.dtype in kind.dtypes]
        if case.avx2:
            return ["openvino"]  # the others cannot be held to it
        if case.model.startswith(OPERATOR):
            return ["onnxruntime"]
        readers = ["openvino", "litert"] if case.suffix == ".tflite" else ["onnxruntime", "openvino"]
        if self.fixed_dtype or (self.file and self.file.has_open_size):
            return readers
        return [peer for peer in (*readers, "ncnn") if case.dtype in CPU_PEERS[peer].dtypes]

    def job(self, contestant: str) -> Job:
        case = self.case
        if not find_spec(CONTESTANTS[contestant].module):
            raise LeftOut("not installed")
        if contestant == "openvino" and find_spec("openvino_telemetry"):
            raise LeftOut("it would report its use, so first run: pip uninstall openvino-telemetry")
        job = Job(
            contestant,
            case.model,
            case.measure,
            self.threads,
            str(self._expected),
            str(self._inputs),
            case.dtype,
            case.batch,
            photos=self.photos or [str(self._kept("noise.jpg", write_noisy_photo))],
            recipe=self._own_recipe,
        )
        if contestant == "zoo":
            options = {**self.options, **self._conversion, "target": case.target, "strict": case.target == "opencl"}
            if self._is_narrowed and self._magnifies_rounding:  # so f32 is no guide
                job = replace(job, expected=str(self._narrow_expected))
            return replace(job, options=options)
        if contestant in GPU_PEERS:
            return replace(job, options=self.options)
        if contestant == "ncnn":
            model, expected = self._ncnn()
            return replace(job, model=str(model), expected=str(expected), channels_first=self.network.layout != "nchw")
        if case.dtype == "int8" and not self.fixed_dtype:
            if case.suffix == ".tflite":
                raise LeftOut("the file is not int8")
            quantized = self._kept(f"{self._onnx.stem}-int8.onnx", lambda path: self._quantize(self._onnx, path))
            job = replace(job, model=str(quantized))
        elif not self.file:
            job = replace(job, model=str(self._onnx))
        if self.file:
            return replace(job, input_ports=self.file.inputs, output_ports=self.file.outputs)
        return replace(job, channels_first=True)

    def error_limit(self, contestant: str) -> float:
        """In a narrow type it follows how far `reference` in that type is from f32. Peers round in their own ways."""
        usual = ERROR_LIMITS[self.case.dtype]
        if not self._is_narrowed:
            return usual
        rounding = relative_error(_read(self._narrow_expected), _read(self._expected))
        limit = ERROR_LIMITS["f32"] + 2 * rounding
        if contestant == "zoo":
            return min(limit, LARGEST_ERROR)
        return max(limit, usual) if self._magnifies_rounding else min(max(limit, usual), LARGEST_ERROR)

    @cached_property
    def reference(self) -> zoo.Model:
        return zoo.load(source(self.case.model), "reference", **self.options)

    @property
    def _magnifies_rounding(self) -> bool:
        return self.weights == "random" or self.inputs == "noise"

    @property
    def _is_narrowed(self) -> bool:
        return not self.fixed_dtype and self.case.dtype != "f32"

    @property
    def _conversion(self) -> dict[str, Any]:
        """The arguments of `zoo.load` that give the case's number type."""
        if self.fixed_dtype:
            return {}
        if self.case.dtype == "int8" and not self.network.ranges:
            return {"dtype": "int8", "calibration": str(self._calibration)}
        return {"dtype": self.case.dtype}

    def _kind_of_weights(self) -> str:
        case = self.case
        if case.no_zeros or case.model.startswith(OPERATOR):
            return "random"
        if case.suffix == ".cfg":
            return "own" if Path(case.model).with_suffix(".weights").exists() else "random"
        if Path(case.model).exists() or case.model.startswith("hf-hub:"):
            return "own"
        return "published" if is_installed(find_model(case.model)) else "random"

    def _fingerprint(self) -> str:
        """Changes with whatever the kept files are made from."""
        graph = [(x.name, x.op.kind, x.type) for x in self.network.graph.tensors]
        conditions = self.weights, self.case.no_zeros, self.case.measure == "new-sizes", self.photos, self._ports
        digest = hashlib.sha256(repr([graph, conditions]).encode())
        makers = [
            inspect.getfile(maker) for maker in (export, random_weights, ncnn_writer, text_page, noise, Preparation)
        ]
        for path in [*makers, self.case.model] if self.case.suffix else makers:
            digest.update(Path(path).read_bytes())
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
    def _ports(self) -> list[Port]:
        """The model's inputs, with each open size settled."""
        if not self.file:
            return [Port(list(x.shape), x.dtype.storage.name) for x in self.network.graph.inputs]
        side = self.case.size or OPEN_SIDE
        return [
            port._replace(shape=[size or (side if axis else 1) for axis, size in enumerate(port.shape)])
            for port in self.file.inputs
        ]

    @property
    def _is_nchw(self) -> bool:
        return bool(self.file) and self._ports[0].shape[1] == 3

    @property
    def _image_size(self) -> list[int] | None:
        """The height and width, if the model takes one colour image."""
        match [port.shape for port in self._ports]:
            case [[1, 3, height, width]] if self._is_nchw:
                return [height, width]
            case [[1, height, width, 3]]:
                return [height, width]
        return None

    @property
    def _own_recipe(self) -> dict[str, Any] | None:
        """The arguments of `photo_to_input`."""
        if not (recipe := self.network.recipe) or not self._image_size:
            return None
        crop = recipe.crop if recipe.fit == "crop" else None
        return {"size": self._image_size, "crop": crop, "filter": recipe.filter, "mean": recipe.mean, "std": recipe.std}

    def _items(self, photos: Sequence[str], count: int) -> list[np.ndarray]:
        """For each input: real values in f32, or plain integers where the model takes those."""
        if not (photos and self._image_size):
            random = np.random.default_rng(0)
            return [noise(port, count, random) for port in self._ports]
        recipe = self._own_recipe or {"size": self._image_size, **ANY_PHOTO}
        if pixels := takes_integers(self._ports[0]):
            recipe |= {"mean": (0,) * 3, "std": (1 / 255,) * 3}
        x = np.stack([photo_to_input(photo, **recipe) for photo in photos[:count]])
        x = x.round().astype(self._ports[0].dtype) if pixels else x
        return [channels_first(x) if self._is_nchw else x]

    @property
    def _inputs(self) -> Path:
        count = 4 if self.case.model.startswith(OPERATOR) else TIMED_ITEMS
        count = count if self.case.measure == "call" else 1
        return self._arrays(f"inputs-{count}", lambda: self._items(self.photos, count))

    @property
    def _calibration(self) -> Path:
        """Seeded weights have no answers to keep, so all of their layers take 8 bits, as the peers' do."""

        def write(path: Path) -> None:
            model, items = self.reference, [x[None] for x in self._calibration_items]
            trials = Compiler(["neon"], plugins.backends(model.program.settings))
            if self.weights == "random":
                inputs = (model.signature.to_graph([x]) for x in items)
                found = Calibration(measure_ranges(model.graph, inputs, trials))
            else:
                found = calibrate(items, model.graph, model.signature, model.recipe, trials)
            path.write_bytes(pickle.dumps(found))

        return self._kept("calibration.pickle", write)

    @property
    def _calibration_items(self) -> np.ndarray:
        return self._items(self.photos[::-1], CALIBRATION_ITEMS)[0]

    @property
    def _first_item(self) -> list[np.ndarray]:
        return self._items(self.photos, 1)

    @property
    def _expected(self) -> Path:
        return self._arrays("expected", lambda: _as_tuple(self.reference(*self._first_item)))

    @property
    def _narrow_expected(self) -> Path:
        def run() -> Sequence[np.ndarray]:
            options = self.options | self._conversion
            if "calibration" in options:
                options["calibration"] = pickle.loads(self._calibration.read_bytes())
            return _as_tuple(zoo.load(source(self.case.model), "reference", **options)(*self._first_item))

        return self._arrays(f"expected-{self.case.dtype}", run)

    @property
    def _onnx(self) -> Path:
        if self.file:
            return Path(self.case.model)
        batch, name = (1, "single.onnx") if self.case.batch == 1 else (None, "batched.onnx")

        def write(path: Path) -> None:
            path.write_bytes(export(self.reference.graph, layout="nchw", batch=batch).SerializeToString())

        return self._kept(name, write)

    def _quantize(self, plain: Path, path: Path) -> None:
        if not find_spec("onnxruntime"):
            raise LeftOut("its int8 model is made by ONNX Runtime, which is not installed")
        from zoo_benchmarks.qdq import quantize

        quantize(plain, self._calibration_items if self.file else channels_first(self._calibration_items), path)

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


def _read(path: Path) -> list[np.ndarray]:
    with np.load(path) as arrays:
        return list(arrays.values())


def _as_tuple(outputs: np.ndarray | tuple[np.ndarray, ...]) -> tuple[np.ndarray, ...]:
    return outputs if isinstance(outputs, tuple) else (outputs,)
