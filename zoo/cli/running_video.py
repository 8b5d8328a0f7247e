"""`zoo run` on a video: a row for each frame, a drawn video, or both."""

from __future__ import annotations

import json
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

import click

import zoo
from zoo.cli.options import Request
from zoo.cli.output import refuse_input, require_parent, say, say_json
from zoo.cli.tools.pictures import holds_data, not_ours, require_drawable
from zoo.host.files import write_whole
from zoo.host.progress import progress_bar
from zoo.vision import SOFTWARE

if TYPE_CHECKING:
    from zoo.vision import Video

Sink = Callable[[int, float, Any], None]  # takes a frame's number, its time and its result

_ROW_START = b'{"frame": 0, "time": '


def run_video(
    request: Request,
    inputs: Sequence[str],
    as_json: bool,
    plan: bool,
    save: Path | None = None,
    output: Path | None = None,
    overwrite: bool = False,
    **options: Any,
) -> None:
    from zoo.vision import Video

    if len(inputs) > 1:
        raise click.UsageError("Give one video, and no other input.")
    _check_files(inputs[0], save, output, overwrite)
    with Video(inputs[0]) as video, ExitStack() as files:
        model = request.load(plan, for_photos=True)
        sinks = [_drawing_to(save, model, video, files)] if save else []
        if output:
            sinks.append(_rows_to(output, files))
        elif as_json or not save:
            sinks.append(_print_json if as_json else _print_table)
        count, failure = _run_frames(model, video, sinks, options, show_bar=bool(output or (save and not as_json)))
        if failure and not count:
            raise failure
    kept = " and ".join(str(path) for path in (save, output) if path)
    if failure:
        raise zoo.Error(f"{failure} The {count:,} frames before that are in {kept}." if kept else str(failure))
    if as_json and output:
        say_json({"frames": count})
    elif kept and not as_json:
        say(f"Wrote {count:,} frames to {kept}.")


def _run_frames(
    model: zoo.Model, video: Video, sinks: Sequence[Sink], options: dict[str, Any], show_bar: bool
) -> tuple[int, zoo.Error | None]:
    """The number of frames done, and the error that stopped the rest. What was done is still to be kept."""
    times: deque[float] = deque()  # of the frames that the model has read ahead

    def frames() -> Iterator[Any]:
        for frame in video:
            times.append(frame.time)
            yield frame.pixels

    count, results = 0, model.predict_each(frames(), **options)
    bar = progress_bar(total=video.frame_count, unit="frame", leave=False, disable=None if show_bar else True)
    with bar:
        while True:
            try:
                result = next(results, None)
            except zoo.Error as damage:
                return count, damage
            if result is None:
                return count, None
            if isinstance(result, zoo.Error):
                return count, zoo.Error(f"At frame {count:,}: {result}")
            time = times.popleft()
            for sink in sinks:
                sink(count, time, result)
            count += 1
            bar.update()


def _drawing_to(path: Path, model: zoo.Model, video: Video, files: ExitStack) -> Sink:
    from zoo.vision import write_video

    require_drawable(model)
    write = files.enter_context(write_video(path, video.rate))
    return lambda _, time, result: write(result.draw(), time)


def _rows_to(path: Path, files: ExitStack) -> Sink:
    file = files.enter_context(files.enter_context(write_whole(path)).open("w", encoding="utf-8", newline="\n"))
    return lambda *frame: print(json.dumps(_row(*frame)), file=file)


def _print_json(index: int, time: float, result: Any) -> None:
    say_json(_row(index, time, result))


def _print_table(index: int, time: float, result: Any) -> None:
    say(f"Frame {index}, {time:.3f} s\n{result}\n")


def _row(index: int, time: float, result: Any) -> dict[str, Any]:
    return {"frame": index, "time": time, "result": result.to_json()}


def _check_files(source: str, save: Path | None, output: Path | None, overwrite: bool) -> None:
    from zoo.vision.video import codec_for

    if save:
        codec_for(save)
        require_parent(save)
    if save and output and save.resolve() == output.resolve():
        raise click.UsageError("--save and --output need a file each.")
    for path, is_ours in (save, _is_our_video), (output, _are_our_rows):
        if path:
            refuse_input(path, [source])
            if path.is_dir():
                raise zoo.Error(f"{str(path)!r} is a folder. Name a file.")
            if holds_data(path) and not overwrite and not is_ours(path):
                raise not_ours(path)


def _is_our_video(path: Path) -> bool:
    from zoo.vision import Video

    with suppress(zoo.Error), Video(path) as video:
        return video.comment == SOFTWARE
    return False


def _are_our_rows(path: Path) -> bool:
    with path.open("rb") as file:
        return file.read(len(_ROW_START)) == _ROW_START
