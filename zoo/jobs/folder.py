"""Every photo of a folder through a model, in a way that can be killed and started again."""

import hashlib
import os
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import astuple, dataclass
from itertools import tee
from pathlib import Path
from typing import Any

import numpy as np

from zoo.graph import ops
from zoo.host.progress import progress_bar
from zoo.jobs.cluster import predict_on_ray
from zoo.jobs.journal import open_journal
from zoo.jobs.outcomes import Outcome, outcome
from zoo.model import Model
from zoo.vision.folders import find_photos, require_photos
from zoo.vision.outputs import Options


@dataclass(frozen=True)
class Summary:
    """Of the whole output file, so a job that was resumed reports the same errors as one that was not."""

    photos: int
    errors: int
    resumed: int  # rows that were there at the start


def run_folder(
    model: Model,
    folder: str | os.PathLike[str],
    output: str | os.PathLike[str],
    *,
    ray: str | None = None,
    ray_cpus: int = 1,
    progress: bool = True,
    **options: Any,
) -> Summary:
    """Appends a row to the JSON Lines file `output` for each photo under `folder` that has none yet.

    A photo that cannot be read gets an error row, and the job goes on.
    ray: the address of a Ray cluster whose nodes see `folder` at the same path. Each actor takes `ray_cpus`.
    progress: shows a bar, if standard error is a terminal.
    options: those of `Model.predict`.
    """
    model.predict([], **options)  # a model or an option that cannot work fails here, before any file is made
    require_photos(folder)
    root = os.path.join(os.path.realpath(folder), "")  # noqa: PTH118 - a Path would drop the final separator
    with open_journal(Path(output), _fingerprint(model, root, Options(**options))) as journal:
        resumed = journal.rows

        def remaining() -> Iterable[str]:
            return (path for path in find_photos(root) if path.removeprefix(root) not in journal)

        count = sum(1 for _ in remaining())
        if ray and count:
            outcomes = predict_on_ray(model, remaining(), count, ray, ray_cpus, options)
        else:
            outcomes = _predict_here(model, remaining(), options)
        bar = progress_bar(total=resumed + count, initial=resumed, unit="photo", disable=None if progress else True)
        with closing(outcomes), bar:
            for path, fields in outcomes:
                journal.append(path.removeprefix(root), fields)
                bar.update()
        return Summary(journal.rows, journal.errors, resumed)


def _predict_here(
    model: Model, paths: Iterable[str], options: dict[str, Any]
) -> Generator[tuple[str, Outcome], None, None]:
    names, photos = tee(paths)
    yield from zip(names, map(outcome, model.predict_each(photos, **options)), strict=True)


def _fingerprint(model: Model, root: str, options: Options) -> str:
    """Of what decides the rows, weights included, so that a file never mixes two jobs. Targets and threads do not."""
    assert model.recipe
    digest = hashlib.sha256(ascii((root, astuple(options), astuple(model.recipe))).encode())
    for tensor in model.graph.tensors:
        digest.update(f"{tensor.op.kind} {tensor.type}".encode())
        if isinstance(tensor.op, ops.Constant):
            digest.update(np.ascontiguousarray(tensor.read()).data)
        else:
            digest.update(ascii(astuple(tensor.op)).encode())  # type: ignore[call-overload]
    return digest.hexdigest()[:12]
