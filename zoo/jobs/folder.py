"""Every photo of a folder through a model, in a way that can be killed and started again."""

import os
from collections.abc import Generator, Iterable
from contextlib import closing
from dataclasses import dataclass
from itertools import tee
from pathlib import Path
from typing import Any

from zoo.host.progress import progress_bar
from zoo.jobs.adopting import adopt
from zoo.jobs.cluster import predict_on_ray
from zoo.jobs.journal import Journal, open_journal
from zoo.jobs.outcomes import Done, outcome
from zoo.jobs.stamps import has_changed, stamp
from zoo.model import Model
from zoo.vision.folders import find_photos, require_photos
from zoo.vision.outputs import Options


@dataclass(frozen=True)
class Summary:
    """Of the whole output file, so a job that was resumed reports the same errors as one that was not."""

    photos: int
    errors: int
    resumed: int  # rows that were kept from earlier runs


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

    A photo that has changed is done again, and its row replaced. One that has gone keeps its row.
    A photo that cannot be read gets an error row, and the job goes on.
    ray: the address of a Ray cluster whose nodes see `folder` at the same path. Each actor takes `ray_cpus`.
    progress: shows a bar, if standard error is a terminal.
    options: those of `Model.predict`.
    """
    model.predict([], **options)  # a model or an option that cannot work fails here, before any file is made
    require_photos(folder)
    root = os.path.join(os.path.realpath(folder), "")  # noqa: PTH118 - a Path would drop the final separator
    with open_journal(Path(output), model.origin.digest(root, Options(**options))[:12]) as journal:
        if job := journal.format_1_job():
            adopt(journal, job, root, lambda paths: map(outcome, model.predict_each(paths, **options)))
        count = _resume(journal, root)
        resumed = journal.rows
        remaining = (path for path in find_photos(root) if journal.earlier_stamp(path.removeprefix(root)) is None)
        if ray and count:
            results = predict_on_ray(model, remaining, count, ray, ray_cpus, options)
        else:
            results = _predict_here(model, remaining, options)
        bar = progress_bar(total=resumed + count, initial=resumed, unit="photo", disable=None if progress else True)
        with closing(results), bar:
            for done in results:
                journal.append(done.path.removeprefix(root), done.stamp, done.outcome)
                bar.update()
        return Summary(journal.rows, journal.errors, resumed)


def _resume(journal: Journal, root: str) -> int:
    """Drops the rows of photos that have changed, and counts the photos that then have none."""
    journal.resume()
    new, changed = 0, set()
    for path in find_photos(root):
        earlier = journal.earlier_stamp(photo := path.removeprefix(root))
        if earlier is None:
            new += 1
        elif has_changed(path, earlier):
            changed.add(photo)
    if changed:
        journal.replace_rows(row for row in journal.read(journal.job) if row["photo"] not in changed)
        journal.resume()
    return new + len(changed)


def _predict_here(model: Model, paths: Iterable[str], options: dict[str, Any]) -> Generator[Done, None, None]:
    to_predict, to_report = tee((path, stamp(path)) for path in paths)
    results = model.predict_each((path for path, _ in to_predict), **options)
    for (path, its_stamp), result in zip(to_report, results, strict=True):
        yield Done(path, its_stamp, outcome(result))
