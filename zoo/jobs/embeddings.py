"""The embeddings of any number of photos, as one `.npz` file, in memory that does not grow."""

import json
import os
import shutil
import tempfile
import zipfile
from collections.abc import Callable, Iterable
from itertools import tee
from pathlib import Path
from typing import IO

import numpy as np

from zoo.errors import Error
from zoo.host.files import write_whole
from zoo.host.progress import progress_bar
from zoo.model import Model
from zoo.vision.results import Features


def save_embeddings(
    model: Model,
    photos: Iterable[str | os.PathLike[str]],
    path: str | os.PathLike[str],
    *,
    on_error: Callable[[Error], object] | None = None,
    progress: bool = True,
) -> int:
    """Writes the arrays `names` and `embeddings`, with a row for each photo, and returns the number of rows.

    on_error: is given the error of each photo that cannot be read, which is left out. By default, it is raised.
    progress: shows a bar, if standard error is a terminal.
    """
    if not (model.recipe and model.recipe.output == "features"):
        raise Error("This model gives no embeddings. Load it with features=True.")
    if isinstance(photos, str | os.PathLike):
        raise Error("save_embeddings takes a list of photos' paths. For a folder, give zoo.vision.find_photos(folder).")
    given, sources = tee(os.fspath(photo) for photo in photos)
    results = zip(given, model.predict_each(sources), strict=True)
    # An array's header comes first and holds its size, so the rows wait in files beside the output.
    with (
        write_whole(path) as staged,
        tempfile.TemporaryFile(dir=staged.parent) as names,
        tempfile.TemporaryFile(dir=staged.parent) as rows,
        progress_bar(unit="photo", disable=None if progress else True, leave=False) as bar,
    ):
        count, longest, shape = 0, 0, None
        for name, result in results:
            bar.update()
            if not isinstance(result, Features):
                assert isinstance(result, Error)
                if on_error is None:
                    raise result
                on_error(result)
                continue
            if result.values.shape != (shape := shape or result.values.shape):
                raise Error(f"{name!r} gives {result.values.shape}, and others {shape}. Load the model with one size.")
            names.write(f"{json.dumps(name)}\n".encode())
            rows.write(result.values.astype("<f4").tobytes())
            count, longest = count + 1, max(longest, len(name))
        if shape is None:
            raise Error(f"No photo could be read, so {os.fspath(path)!r} was not written.")
        _write_archive(staged, names, np.dtype(f"<U{longest}"), rows, (count, *shape))
    return count


def _write_archive(path: Path, names: IO[bytes], name_type: np.dtype, rows: IO[bytes], shape: tuple[int, ...]) -> None:
    names.seek(0)
    rows.seek(0)
    with zipfile.ZipFile(path, "w") as archive:
        with _new_array(archive, "names", name_type, shape[:1]) as file:
            for line in names:
                file.write(np.array(json.loads(line), name_type).tobytes())
        with _new_array(archive, "embeddings", np.dtype("<f4"), shape) as file:
            shutil.copyfileobj(rows, file)


def _new_array(archive: zipfile.ZipFile, name: str, dtype: np.dtype, shape: tuple[int, ...]) -> IO[bytes]:
    file = archive.open(f"{name}.npy", "w", force_zip64=True)
    np.lib.format.write_array_header_1_0(file, {"descr": dtype.str, "fortran_order": False, "shape": shape})
    return file
