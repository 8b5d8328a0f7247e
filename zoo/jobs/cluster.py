"""Photos on Ray Data. Ray schedules and retries the work; we only say what an actor does."""

import json
import logging
import os
import tempfile
from collections.abc import Callable, Generator, Iterable, Iterator, Mapping
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from types import ModuleType
from typing import Any

import numpy as np
from filelock import FileLock

from zoo.errors import Error
from zoo.jobs.outcomes import Done, outcome
from zoo.jobs.stamps import stamp
from zoo.loading import load
from zoo.model import Model
from zoo.resolving import Source

Batch = Mapping[str, np.ndarray]

_BLOCKS_PER_ACTOR = 8  # enough to even out the actors' loads
_LARGEST_BLOCK = 512  # photos that are lost with a worker, and done again


class RayPredictor:
    """The class for `Dataset.map_batches`. Each actor loads the model once, with a thread for each CPU that it has.

    model: what `zoo.load` takes, or a model's `reload`.
    column: the one with the photos, as paths, files' bytes or uint8 arrays. Only paths are kept in the output.
    predict: options for `Model.predict`.
    options: those of `zoo.load`.

    Adds the columns "result", which is JSON text, and "error". In each row, one of them is empty.
    """

    def __init__(
        self,
        model: Source | Callable[..., Model],
        column: str = "path",
        predict: Mapping[str, Any] | None = None,
        **options: Any,
    ) -> None:
        self.column = column
        self.options = dict(predict or {})
        actor = _import_ray().get_runtime_context()
        options = {"threads": max(1, int(actor.get_assigned_resources().get("CPU", 1)))} | options
        with _first_goes_alone(f"{actor.get_node_id()}-{actor.get_job_id()}"):
            self.model = model(**options) if callable(model) else load(model, **options)
            self.model.predict([], **self.options)

    def __call__(self, batch: Batch) -> Batch:
        if self.column not in batch:
            raise Error(f"The dataset has no column {self.column!r}. Set column= to one of: {', '.join(batch)}.")
        photos = list(batch[self.column])
        outcomes = list(map(outcome, self.model.predict_each(photos, **self.options)))
        are_paths = all(isinstance(photo, str) for photo in photos)
        return {name: values for name, values in batch.items() if name != self.column or are_paths} | {
            "result": np.array([json.dumps(row["result"]) if "result" in row else "" for row in outcomes], object),
            "error": np.array([row.get("error", "") for row in outcomes], object),
        }


class _FolderPredictor(RayPredictor):
    """Paths travel as bytes, since a file's name need not be the UTF-8 that Arrow wants of a string."""

    def __call__(self, batch: Batch) -> Batch:
        paths = [os.fsdecode(path) for path in batch["path"]]
        stamps = np.array([stamp(path).hex() for path in paths], object)
        return {**super().__call__({"path": np.array(paths, object)}), "path": batch["path"], "stamp": stamps}


def predict_on_ray(
    model: Model, paths: Iterable[str], count: int, address: str, cpus: int, options: Mapping[str, Any]
) -> Generator[Done, None, None]:
    """Each of the `count` paths once, in the order in which they finish."""
    with _connected(address) as ray:
        actors = sum(int(node["Resources"].get("CPU", 0)) // max(1, cpus) for node in ray.nodes() if node["Alive"])
        if cpus < 1 or not actors:
            raise Error(f"No node of the Ray cluster can give an actor {cpus} CPUs. Ask for fewer, or add a worker.")
        block_size = min(max(1, count // (actors * _BLOCKS_PER_ACTOR)), _LARGEST_BLOCK)
        dataset = ray.data.from_arrow_refs([ray.put(block) for block in _blocks(paths, block_size)])
        dataset.context.enable_progress_bars = False
        actors = min(actors, count)
        results = dataset.map_batches(
            _FolderPredictor,
            fn_constructor_kwargs={"model": model.reload, "predict": options},
            batch_size=None,
            num_cpus=cpus,
            compute=ray.data.ActorPoolStrategy(min_size=1, initial_size=actors, max_size=actors),
        )
        try:
            for batch in results.iter_batches(batch_size=None):
                columns = (batch[name] for name in ("path", "stamp", "result", "error"))
                for path, its_stamp, result, error in zip(*columns, strict=True):
                    fields = {"error": error} if error else {"result": json.loads(result)}
                    yield Done(os.fsdecode(path), bytes.fromhex(its_stamp), fields)
        except ray.exceptions.RayError as error:
            raise Error(f"The job failed on Ray. Put the cause right, and it carries on:\n{error}") from error


@contextmanager
def _first_goes_alone(group: str) -> Iterator[None]:
    """A node's actors start together, and would each compile the same kernels. So one fills the cache for the rest."""
    done = Path(tempfile.gettempdir(), f"zoo-{group}")
    with FileLock(done.with_suffix(".lock")):
        if not done.exists():
            yield
            done.touch()
            return
    yield


def _blocks(paths: Iterable[str], size: int) -> Iterator[Any]:
    import pyarrow

    encoded = map(os.fsencode, paths)
    while block := list(islice(encoded, size)):
        yield pyarrow.table({"path": block})


@contextmanager
def _connected(address: str) -> Iterator[ModuleType]:
    """Joins a running cluster and never starts one, since a cluster that starts probes outside addresses."""
    if address == "local" or "://" in address:
        raise Error(f"Ray Data needs a running cluster's HOST:PORT, or 'auto', not {address!r}. See `ray start`.")
    if address.rpartition(":")[0] in ("localhost", "127.0.0.1"):
        # Or Ray swaps it for an address that it finds by way of a public one.
        os.environ.setdefault("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    ray = _import_ray()
    if ray.is_initialized():  # by the caller, whose connection it stays
        yield ray
        return
    try:
        ray.init(address, logging_level=logging.ERROR, log_to_driver=False)
    except (ConnectionError, ValueError, RuntimeError, ray.exceptions.RayError) as error:
        raise Error(f"Cannot join a Ray cluster at {address!r}: {error} Check the address with `ray status`.") from None
    logging.getLogger("ray.data").setLevel(logging.ERROR)  # it would write over the progress bar
    try:
        yield ray
    finally:
        ray.shutdown()


def _import_ray() -> ModuleType:
    os.environ.setdefault("RAY_USAGE_STATS_ENABLED", "0")
    try:
        import ray.data
    except ImportError:
        raise Error("This needs Ray Data. Install it with: pip install 'cnn-zoo[ray]'") from None
    return ray
