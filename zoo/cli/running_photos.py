"""`zoo run` on photos: their results printed, and perhaps drawn."""

import os
from collections.abc import Iterable, Mapping, Sequence
from itertools import tee
from pathlib import Path
from typing import Any

import click

import zoo
from zoo.cli.advice import complain
from zoo.cli.options import Request
from zoo.cli.output import refuse_input, require_parent, say, say_json
from zoo.cli.tools.inputs import photos_at, require_files
from zoo.cli.tools.pictures import check_picture, picture_format, require_drawable, save_picture
from zoo.host.text import printable
from zoo.vision.folders import has_photo_suffix, has_video_suffix


def run_photos(
    request: Request,
    inputs: Sequence[str],
    as_json: bool,
    plan: bool,
    save: Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    """Whatever can be checked is checked before the model loads, which can take a download."""
    is_one = len(inputs) == 1 and not Path(inputs[0]).is_dir()
    if is_one:
        require_files(inputs)
    photos: Iterable[str] = photos_at(inputs)
    pictures: dict[str, Path] = {}
    if save:
        photos = pictures = {inputs[0]: save} if is_one and not save.is_dir() else _pictures_in(save, inputs)
        _check_pictures(pictures, overwrite)
        require_parent(save)
    model = request.load(plan, for_photos=True)
    if save:
        require_drawable(model)
    if not is_one:
        return _run_many(model, photos, pictures, as_json, options)
    result = model.predict(inputs[0], **options)
    if save:
        save_picture(result, pictures[inputs[0]])
    return say_json({"photo": inputs[0], "result": result.to_json()}) if as_json else say(result)


def _run_many(
    model: zoo.Model, paths: Iterable[str], pictures: Mapping[str, Path], as_json: bool, options: dict[str, Any]
) -> None:
    from zoo.jobs.outcomes import outcome

    names, photos = tee(paths)
    errors = 0
    for name, result in zip(names, model.predict_each(photos, **options), strict=True):
        errors += isinstance(result, zoo.Error)
        if pictures and not isinstance(result, zoo.Error):
            save_picture(result, pictures[name])
        if as_json:
            say_json({"photo": name} | outcome(result))
        elif isinstance(result, zoo.Error):
            complain("Error", result)
        else:
            say(f"{printable(name)}\n{result}\n")
    if errors:
        raise zoo.Error(f"{errors:,} of the photos had no result.")


def _pictures_in(folder: Path, inputs: Sequence[str]) -> dict[str, Path]:
    """Each photo's picture, under the name that the photo has within its own folder."""
    if folder.is_file() or (not folder.is_dir() and (has_photo_suffix(folder.name) or has_video_suffix(folder))):
        raise click.UsageError(f"{str(folder)!r} can hold only one photo. To draw many, give --save a folder.")
    place, pictures = folder.resolve(), {}
    for source in inputs:
        is_folder = Path(source).is_dir()
        holds_pictures = is_folder and Path(source).resolve() in place.parents  # those of an earlier run are no inputs
        for photo in photos_at([source]):
            if not (holds_pictures and place in Path(os.path.realpath(photo)).parents):
                name = Path(photo).relative_to(source) if is_folder else Path(Path(photo).name)
                pictures[photo] = folder / (name if picture_format(name) else f"{name}.png")
    if not pictures:
        raise zoo.Error(f"Every photo lies in {str(folder)!r}, where the pictures would go. Choose another folder.")
    return pictures


def _check_pictures(pictures: Mapping[str, Path], overwrite: bool) -> None:
    photos = {os.path.realpath(photo): photo for photo in pictures}
    drawn_from: dict[Path, str] = {}
    for photo, picture in pictures.items():
        refuse_input(picture, [photos.get(os.path.realpath(picture), photo)])
        if (other := drawn_from.setdefault(picture, photo)) != photo:
            raise zoo.Error(f"{other!r} and {photo!r} would both be drawn as {str(picture)!r}. Draw them separately.")
        check_picture(picture, overwrite)
