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
from zoo.signature import TO_NCHW, Signature
from zoo.vision.outputs import Options, OutputReader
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


def preprocessor_for(signature: Signature, recipe: Recipe | None, resampler: Resampler | None = None) -> Preprocessor:
    if recipe is None:
        raise Error(
            "This model has no recipe that says how to prepare a photo. Give it arrays, or load it with "
            "recipe=zoo.Recipe(...), which on the command line is --recipe MODEL or --recipe FILE.json."
        )
    port, *others = signature.inputs
    shape = port.shape[1:] if port.layout == "nhwc" else (*port.shape[2:], *port.shape[1:2])
    if others or len(shape) != 3 or shape[2] not in (1, 3):
        shapes = " and ".join(str(port.shape) for port in signature.inputs)
        needed = f"one {port.layout.upper()} input of 1 or 3 channels"
        raise Error(f"To take photos, a model needs {needed}, and this one takes {shapes}. Call model(x).")
    return Preprocessor(recipe, shape, resampler)


class Predictor:
    def __init__(self, signature: Signature, preprocessor: Preprocessor, threads: int, max_batch: int) -> None:
        self.preprocessor = preprocessor
        (self.port,), (output, *others) = signature.inputs, signature.outputs
        if others or output.shape[:1] != self.port.shape[:1]:
            shapes = " and ".join(str(port.shape) for port in signature.outputs)
            raise Error(
                f"predict needs one output with a row for each photo, and this model gives {shapes}. Call model(x)."
            )
        self.reader = OutputReader(self.preprocessor.recipe, output.shape[1:])
        self.threads = threads
        self.batch_size = min(max_batch, 8) * self.port.shape[0]

    def one(self, run: Run, photo: Photo, options: Options) -> Result:
        if self.preprocessor.recipe.output == "boxes":  # the result keeps the photo, to draw on
            photo = snapshot(photo, bgr=options.bgr)
        inputs = np.empty((1, *self.preprocessor.shape), np.float32)
        placement = self._prepare(photo, inputs[0], options.bgr)
        return self.reader(self._run(run, inputs)[0], photo, placement, options)

    def each(self, run: Run, photos: Iterable[Photo], options: Options) -> Generator[Result | Error, None, None]:
        """Stays a fixed number of photos ahead, and keeps only their small inputs once they are decoded."""
        source = (_attempt(snapshot, photo, bgr=options.bgr) for photo in photos)
        batches_ahead = math.ceil(2 * self.threads / self.batch_size) if self.threads > 1 else 0
        pending: deque[_Batch] = deque()
        pool = ThreadPoolExecutor(self.threads, "zoo-photos")
        try:
            while some := list(islice(source, self.batch_size)):
                inputs = np.empty((len(some), *self.preprocessor.shape), np.float32)
                tasks = [pool.submit(_attempt, self._prepare, *pair) for pair in zip(some, inputs, strict=True)]
                pending.append(_Batch(inputs, some, tasks))
                if len(pending) > batches_ahead:
                    yield from self._finish(run, pending.popleft(), options)
            while pending:
                yield from self._finish(run, pending.popleft(), options)
        finally:
            pool.shutdown(cancel_futures=True)

    def _prepare(self, photo: Photo | Error, out: np.ndarray, bgr: bool = False) -> Placement:
        if isinstance(photo, Error):
            raise photo
        return self.preprocessor.write(read_photo(photo, bgr=bgr), out)

    def _finish(self, run: Run, batch: _Batch, options: Options) -> Iterator[Result | Error]:
        placements = [task.result() for task in batch.placements]
        readable = [isinstance(placement, Placement) for placement in placements]
        outputs = iter(self._run(run, batch.inputs if all(readable) else batch.inputs[readable]))
        for photo, placement in zip(batch.photos, placements, strict=True):
            if isinstance(placement, Error):
                yield placement
            else:
                assert not isinstance(photo, Error)
                yield _attempt(self.reader, next(outputs), photo, placement, options)

    def _run(self, run: Run, inputs: np.ndarray) -> np.ndarray:
        if spare := -len(inputs) % self.port.shape[0]:  # a file whose batch is fixed above 1
            inputs = np.concatenate([inputs, np.zeros((spare, *inputs.shape[1:]), np.float32)])
        return run(inputs if self.port.layout == "nhwc" else inputs.transpose(TO_NCHW))


def _attempt(function: Callable[Arguments, Value], *args: Arguments.args, **kwargs: Arguments.kwargs) -> Value | Error:
    try:
        return function(*args, **kwargs)
    except Error as error:
        return Error(*error.args)  # without the traceback, whose frames hold the photo
