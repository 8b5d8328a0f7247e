"""What `zoo.load` returns."""

from __future__ import annotations

import os
import threading
import weakref
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NamedTuple, Self, cast

import numpy as np

from zoo.catalogue.network import Network
from zoo.catalogue.origin import Origin
from zoo.compiler.plan import Plan
from zoo.compiler.program import Program
from zoo.errors import Error
from zoo.graph import Graph, ops
from zoo.sizing import Sized, Sizes
from zoo.vision.metadata import missing_recipe
from zoo.vision.recipe import Recipe

if TYPE_CHECKING:
    from zoo.vision import Photo, Result
    from zoo.vision.predictor import Predictor
    from zoo.vision.preprocessing import Preprocessor


class _Loaded(NamedTuple):
    """All that holds weights."""

    program: Program
    sizes: Sizes | None
    reload: Callable[[], Model]
    origin: Origin


class Model:
    """A compiled network. Any thread may call it, and calls take turns. A pickled model loads itself again."""

    def __init__(self, network: Network, first: Sized, sizes: Sizes | None, reload: Callable[[], Model]) -> None:
        self.recipe = _without_second_softmax(network.recipe, network.graph)
        self.metadata = network.metadata
        self.signature = first.signature
        self.layout = self.signature.layout
        self._loaded: _Loaded | None = _Loaded(first.program, sizes, reload, network.origin or Origin(network.graph))
        self._takes_any_size = sizes is not None
        self._has_dummy = any(node.hints.dummy for node in network.graph.nodes)
        self._preprocessor: Preprocessor | None = None
        self._predictor: Predictor | None = None
        self._lock = threading.Lock()
        _models.add(self)

    @property
    def program(self) -> Program:
        return self._require_open().program

    @property
    def graph(self) -> Graph:
        """The graph that runs: simplified, and with its weights as constants."""
        return self.program.graph

    @property
    def plan(self) -> Plan:
        """Each node's backend and method, and why others declined. Where sizes are open, at a typical one."""
        return self.program.plan

    @property
    def reload(self) -> Callable[..., Model]:
        """Loads this model afresh. Keyword arguments, such as `threads`, replace those that `zoo.load` was given.

        It is an error if the model's files or arrays have changed since.
        """
        return self._require_open().reload

    @property
    def origin(self) -> Origin:
        """The model as it was given, by which a job knows its own output file."""
        return self._require_open().origin

    @property
    def labels(self) -> tuple[str, ...] | None:
        """The name of each class that `predict` can give, by id. None if the model does not say how many it has."""
        return self._require_predictor().reader.labels

    def __call__(self, *arrays: Any) -> Any:
        """Takes one array for each input, of any batch size. Gives a new array, or a tuple for several outputs."""
        if self._takes_any_size:
            return self._call_at_own_size(self.signature.checked(arrays))
        inputs = self.signature.to_graph(arrays)
        with self._lock:
            outputs = self._require_open().program.run(inputs, report_overflow=True)
        return self.signature.from_graph(outputs)

    def preprocess(self, photo: Photo, *, bgr: bool = False) -> np.ndarray:
        """The float32 input that these weights were trained on, in the model's layout and without a batch axis."""
        from zoo.vision.photos import read_photo

        x = self._require_preprocessor()(read_photo(photo, bgr=bgr))
        return x if self.layout == "nhwc" else np.ascontiguousarray(x.transpose(2, 0, 1))

    def predict(
        self,
        photos: Photo | Iterable[Photo],
        *,
        top: int | None = None,
        threshold: float | None = None,
        iou: float | None = None,
        bgr: bool = False,
        classes: Iterable[int | str] | int | str | None = None,
    ) -> Any:
        """A photo's `Classification`, `Detections`, `Segmentation` or `Features`; or for several photos, a list.

        photos: each a path, a file's bytes, a Pillow image, or a uint8 array that is RGB unless `bgr` is set.
        top: the most results to give; by default, 5 classes or every box.
        threshold: the score that a result must pass; by default, none for a class and the recipe's for a box.
        iou: the overlap above which the weaker of two boxes of one class is dropped; by default, the recipe's.
        classes: the only classes to give, by name or by id.
        """
        from zoo.vision.outputs import Options
        from zoo.vision.photos import is_one_photo

        options = Options(top, threshold, iou, bgr, classes)
        if is_one_photo(photos):
            return self._require_predictor().one(self, cast("Photo", photos), options)
        results: list[Result] = []
        with closing(self._require_predictor().each(self, cast("Iterable[Photo]", photos), options)) as stream:
            for result in stream:
                if isinstance(result, Error):
                    raise Error(f"At index {len(results)}: {result}")
                results.append(result)
        return results

    def predict_each(self, photos: Iterable[Photo], **options: Any) -> Iterator[Result | Error]:
        """`predict` for any number of photos, in order and in bounded memory. A bad one yields its `Error`."""
        from zoo.vision.outputs import Options
        from zoo.vision.photos import is_one_photo

        if is_one_photo(photos):
            raise Error("predict_each takes many photos. Give one to predict, or a folder to zoo.vision.find_photos.")
        return self._require_predictor().each(self, photos, Options(**options))

    def close(self) -> None:
        """Frees the model's memory now, after any call in progress. Dropping the model does the same."""
        with self._lock:
            loaded, self._loaded = self._loaded, None
            if loaded:
                loaded.program.close()
            if loaded and loaded.sizes:
                loaded.sizes.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __reduce__(self) -> tuple[Callable[[], Model], tuple[()]]:
        return self.reload, ()

    def _call_at_own_size(self, arrays: list[Any]) -> Any:
        shapes = self.signature.graph_shapes_for(arrays)
        with self._lock:
            signature, program = cast(Sizes, self._require_open().sizes)[shapes]
            outputs = program.run(signature.to_graph(arrays), report_overflow=True)
        return signature.from_graph(outputs)

    def _require_preprocessor(self) -> Preprocessor:
        if self._preprocessor is None:
            from zoo.vision.predictor import preprocessor_for

            if self.recipe is None:
                raise missing_recipe(self.metadata, self.signature)
            offers = (executable.resampler() for executable in self.program.executables)
            self._preprocessor = preprocessor_for(self.signature, self.recipe, next(filter(None, offers), None))
        return self._preprocessor

    def _require_predictor(self) -> Predictor:
        if self._predictor is None:
            from zoo.vision.predictor import Predictor

            if self._has_dummy:
                raise Error("This model has a dummy layer, so its output means nothing. Use model(x) to time it.")
            preprocessor, program = self._require_preprocessor(), self.program
            self._predictor = Predictor(self, self.signature, preprocessor, program.settings.threads, program.max_batch)
        return self._predictor

    def _require_open(self) -> _Loaded:
        if loaded := self._loaded:
            return loaded
        raise Error("The model is closed. Load it again.")


def _without_second_softmax(recipe: Recipe | None, graph: Graph) -> Recipe | None:
    """A recipe may expect logits from a file that ends in a softmax or a sigmoid. A second would spoil every score."""
    last = graph.outputs[0]
    while isinstance(last.op, ops.Reshape | ops.Transpose | ops.Quantize | ops.Dequantize):
        last = last.inputs[0]
    gives_probabilities = isinstance(last.op, ops.Softmax) or last.op == ops.Unary("sigmoid")
    if recipe and recipe.output == "logits" and gives_probabilities:
        return replace(recipe, output="probabilities")
    return recipe


_models: weakref.WeakSet[Model] = weakref.WeakSet()


def _renew_locks() -> None:
    """A thread that held a lock at the fork does not exist in the child, and would never release it."""
    for model in _models:
        model._lock = threading.Lock()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_renew_locks)
