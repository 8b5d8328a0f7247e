"""Photos in, results out: one at a time, or a stream that is decoded on every core while the network runs."""

import math
from collections import deque
from collections.abc import Callable, Generator, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from itertools import islice
from typing import Any, ParamSpec, TypeVar

import numpy as np

from zoo.backend import Resampler
from zoo.errors import Error
from zoo.signature import TO_NCHW, TO_NHWC, Signature
from zoo.vision.outputs import Options, reader_for
from zoo.vision.photos import Photo, read_photo, snapshot
from zoo.vision.placement import Placement
from zoo.vision.preprocessing import Preprocessor
from zoo.vision.recipe import Recipe
from zoo.vision.results import Result

# The model is passed to each call. Held here, it would form a cycle and outlive its use.
Run = Callable[[np.ndarray], Any]
Arguments = ParamSpec("Arguments")
Value = TypeVar("Value")


@dataclass(frozen=True)
class _Batch:
    inputs: np.ndarray
    photos: list[Photo | Error]
    placements: list[Future[Placement | Error]]


def preprocessor_for(signature: Signature, recipe: Recipe, resampler: Resampler | None = None) -> Preprocessor:
    """At the model's size or, where it leaves that open, at the recipe's."""
    port, *others = signature.inputs
    axes = TO_NHWC[1:] if port.layout == "nchw" else (1, 2, 3)
    if others or len(port.shape) != 4 or port.shape[axes[2]] not in (1, 3):
        shapes = " and ".join(str(port.shape) for port in signature.inputs)
        needed = f"one {port.layout.upper()} input of 1 or 3 channels"
        raise Error(f"To take photos, a model needs {needed}, and this one takes {shapes}. Give it arrays.")
    shape = [port.shape[axis] for axis in axes]
    for index, side in enumerate(recipe.size or ()):
        if axes[index] in port.open_axes:
            shape[index] = side
    dtype = np.float32 if port.dtype.kind == "f" else port.dtype
    return Preprocessor(recipe, tuple(shape), resampler, dtype)


class Predictor:
    def __init__(
        self, run: Run, signature: Signature, preprocessor: Preprocessor, threads: int, max_batch: int
    ) -> None:
        self.preprocessor, self.port, self.threads = preprocessor, signature.inputs[0], threads
        # Outputs whose shapes depend on the data cannot be stacked, so such a model takes its smallest batch.
        is_ragged = any(port.dtype == object for port in signature.outputs)
        mixes_photos = 0 in self.port.open_axes
        self.batch_size = self.port.shape[0] * (1 if is_ragged or mixes_photos else min(max_batch, 8))
        blank = self._new_inputs(self.port.shape[0])
        if is_ragged or self._as_given(blank).shape != self.port.shape:  # only a run tells the outputs' shapes
            blank[:] = 0
            shapes = [output.shape for output in self._outputs(run, blank)]
        else:
            shapes = [port.shape for port in signature.outputs]
        if any(shape[:1] != self.port.shape[:1] for shape in shapes):
            found = " and ".join(map(str, shapes))
            raise Error(f"predict needs a row of output for each photo, and this model gives {found}. Give it arrays.")
        height, width, _ = preprocessor.shape
        items = [shape[1:] for shape in shapes]
        self.reader = reader_for(preprocessor.recipe, items, (width, height), self.port.layout == "nhwc")

    def one(self, run: Run, photo: Photo, options: Options) -> Result:
        self.reader.wanted(options)
        if self.preprocessor.recipe.task in ("detect", "segment"):  # the result keeps the photo, to draw on
            photo = snapshot(photo, bgr=options.bgr)
        inputs = self._new_inputs(1)
        placement = self._prepare(photo, inputs[0], options.bgr)
        return self.reader([output[0] for output in self._outputs(run, inputs)], photo, placement, options)

    def each(self, run: Run, photos: Iterable[Photo], options: Options) -> Generator[Result | Error, None, None]:
        """Stays a fixed number of photos ahead, and keeps only their small inputs once they are decoded."""
        self.reader.wanted(options)  # a misspelt class is one error now, and not one for each photo
        return self._stream(run, photos, options)

    def _stream(self, run: Run, photos: Iterable[Photo], options: Options) -> Generator[Result | Error, None, None]:
        failures: list[Error] = []
        source = (_attempt(snapshot, photo, bgr=options.bgr) for photo in _until_error(photos, failures))
        batches_ahead = math.ceil(2 * self.threads / self.batch_size) if self.threads > 1 else 0
        pending: deque[_Batch] = deque()
        pool = ThreadPoolExecutor(self.threads, "zoo-photos")
        try:
            while some := list(islice(source, self.batch_size)):
                inputs = self._new_inputs(len(some))
                tasks = [pool.submit(_attempt, self._prepare, *pair) for pair in zip(some, inputs, strict=True)]
                pending.append(_Batch(inputs, some, tasks))
                if len(pending) > batches_ahead:
                    yield from self._finish(run, pending.popleft(), options)
            while pending:
                yield from self._finish(run, pending.popleft(), options)
        finally:
            pool.shutdown(cancel_futures=True)
        if failures:
            raise failures[0]

    def _new_inputs(self, count: int) -> np.ndarray:
        """Indexed as NHWC, but laid out in memory as the model takes them."""
        height, width, channels = self.preprocessor.shape
        if self.port.layout == "nhwc":
            return np.empty((count, height, width, channels), self.preprocessor.dtype)
        return np.empty((count, channels, height, width), self.preprocessor.dtype).transpose(TO_NHWC)

    def _as_given(self, inputs: np.ndarray) -> np.ndarray:
        return inputs if self.port.layout == "nhwc" else inputs.transpose(TO_NCHW)

    def _prepare(self, photo: Photo | Error, out: np.ndarray, bgr: bool = False) -> Placement:
        if isinstance(photo, Error):
            raise photo
        return self.preprocessor.write(read_photo(photo, bgr=bgr), out)

    def _finish(self, run: Run, batch: _Batch, options: Options) -> Iterator[Result | Error]:
        placements = [task.result() for task in batch.placements]
        readable = [isinstance(placement, Placement) for placement in placements]
        outputs = self._outputs(run, batch.inputs if all(readable) else batch.inputs[readable]) if any(readable) else ()
        items = zip(*outputs, strict=True)
        for photo, placement in zip(batch.photos, placements, strict=True):
            if isinstance(placement, Error):
                yield placement
            else:
                assert not isinstance(photo, Error)
                yield _attempt(self.reader, next(items), photo, placement, options)

    def _outputs(self, run: Run, inputs: np.ndarray) -> tuple[np.ndarray, ...]:
        if spare := -len(inputs) % self.port.shape[0]:  # a file whose batch is fixed above 1
            inputs = np.concatenate([inputs, np.zeros((spare, *inputs.shape[1:]), inputs.dtype)])
        outputs = run(self._as_given(inputs))
        return outputs if isinstance(outputs, tuple) else (outputs,)


def _until_error(photos: Iterable[Photo], failures: list[Error]) -> Iterator[Photo]:
    """A source can fail midway, as a damaged video does. The photos that were read ahead still get their results."""
    try:
        for photo in photos:  # noqa: UP028 - `yield from` would close the caller's generator along with this one
            yield photo
    except Error as error:
        failures.append(error)


def _attempt(function: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value | Error:
    try:
        return function(*args, **kwargs)
    except Error as error:
        return Error(*error.args)  # without the traceback, whose frames hold the photo
