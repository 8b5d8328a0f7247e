"""ONNX for users: `InferenceSession` stands in for ONNX Runtime's, and `export` writes a graph as a file."""

import os
import threading
import warnings
from collections.abc import Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np

from zoo.errors import Error, Notice
from zoo.formats.onnx.files import About, Declared, open_file
from zoo.formats.onnx.importer import NeedsShapes, Shapes, to_network
from zoo.loading import load
from zoo.model import Model

if TYPE_CHECKING:
    from zoo.formats.onnx.exporter import export

__all__ = ["InferenceSession", "export"]

PROVIDER = "CPUExecutionProvider"
_TYPE_NAMES = {"float32": "float", "float64": "double"}  # where ONNX's differ from NumPy's


@dataclass(frozen=True)
class NodeArg:
    """An input or output. An open size is its name, or None."""

    name: str
    type: str
    shape: list[int | str | None]


class InferenceSession:
    """Runs an ONNX model, from its path or its bytes. Any thread may call it, and calls take turns.

    sess_options: of ONNX Runtime's options, only `intra_op_num_threads` applies.
    providers: accepted, so that programs need no other change. `target` chooses the backend, as in `zoo.load`.
    """

    def __init__(
        self,
        path_or_bytes: str | os.PathLike[str] | bytes,
        sess_options: Any = None,
        providers: Sequence[str | tuple[str, Any]] | None = None,
        provider_options: Any = None,
        *,
        target: str | Sequence[str] = "neon",
        **runtime_options: Any,
    ) -> None:
        if not isinstance(path_or_bytes, str | os.PathLike | bytes):
            raise Error(f"A session takes a model's path or its bytes, not a {type(path_or_bytes).__name__}.")
        names = [x if isinstance(x, str) else x[0] for x in providers or ()]
        if target == "neon" and names and PROVIDER not in names:
            warnings.warn(f"The model runs on the CPU, not on {names[0]}. For a GPU, give target='opencl'.", Notice, 2)
        self._file = open_file(path_or_bytes)
        self._target, self._threads = target, getattr(sess_options, "intra_op_num_threads", 0) or None
        self._lock = threading.Lock()
        self._model: Model | None = None
        with suppress(NeedsShapes):  # the first call will show a size that the file takes
            self._model = self._load(None)

    def run(
        self, output_names: Sequence[str] | None, input_feed: Mapping[str, Any], run_options: Any = None
    ) -> list[np.ndarray]:
        """The outputs of these names, or with None, all of them."""
        inputs = [x.name for x in self._file.body.inputs]
        outputs = [x.name for x in self._file.body.outputs]
        if not isinstance(input_feed, Mapping) or input_feed.keys() != set(inputs):
            given = list(input_feed) if isinstance(input_feed, Mapping) else f"a {type(input_feed).__name__}"
            raise Error(f"The feed must map the names {inputs} to arrays, and is {given}.")
        if unknown := [name for name in output_names or () if name not in outputs]:
            raise Error(f"The model has no output {unknown[0]!r}. Choose from {outputs}.")
        arrays = [self._array(x, input_feed[x.name]) for x in self._file.body.inputs]
        with self._lock:
            model = self._model = self._model or self._load(dict(zip(inputs, map(np.shape, arrays), strict=True)))
        results = model(*arrays)
        found = zip(self._file.body.outputs, results if len(outputs) > 1 else [results], strict=True)
        by_name = {x.name: np.asarray(y, np.float16) if x.dtype == np.float16 else y for x, y in found}
        return [by_name[name] for name in output_names or outputs]

    def get_inputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._file.body.inputs))

    def get_outputs(self) -> list[NodeArg]:
        return list(map(_node_arg, self._file.body.outputs))

    def get_providers(self) -> list[str]:
        return [PROVIDER]

    def get_modelmeta(self) -> About:
        return self._file.about

    def _load(self, typical: Shapes | None) -> Model:
        network = to_network(self._file, typical=typical)
        return load(replace(network, metadata={}), self._target, threads=self._threads)  # a session has no recipe

    @staticmethod
    def _array(declared: Declared, given: Any) -> Any:
        """ONNX Runtime gives nested lists the input's own type."""
        if isinstance(given, list):
            with suppress(TypeError, ValueError, OverflowError):  # the model then says what is wrong with them
                return np.array(given, declared.dtype)
        return given


def _node_arg(x: Declared) -> NodeArg:
    name = "undefined" if x.dtype is None else _TYPE_NAMES.get(x.dtype.name, x.dtype.name)
    return NodeArg(x.name, f"tensor({name})", list(x.sizes or ()))


def __getattr__(name: str) -> Any:
    """Only exporting needs the onnx package, which is slow to import."""
    if name != "export":
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    from zoo.formats.onnx.exporter import export

    return export
