"""Video files, frame by frame, through PyAV."""

import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any, Self

import numpy as np

from zoo import limits
from zoo.errors import Error
from zoo.host.files import write_whole
from zoo.vision import SOFTWARE
from zoo.vision.photos import Photo, read_photo

_H264 = "h264", {"preset": "veryfast", "crf": "20"}
_VP9 = "vp9", {"deadline": "realtime", "cpu-used": "8", "crf": "30", "b": "0"}
_CODECS = {".mp4": _H264, ".m4v": _H264, ".mov": _H264, ".mkv": _H264, ".webm": _VP9}

_TICK = Fraction(1, 90_000)  # MPEG's clock, which counts the usual frame rates exactly
_USUAL_RATE = Fraction(25)
_BT601 = 6  # FFmpeg's number for the matrix with which it converts from RGB
_SHORTFALL = 0.25  # seconds by which a whole file may end before the time in its header


@dataclass(frozen=True, eq=False)
class Frame:
    index: int  # from 0
    time: float  # in seconds from the first frame
    pixels: np.ndarray = field(repr=False)  # (height, width, 3) uint8 RGB, as a player shows it


class Video:
    """A file's frames, read once and in order. Damage raises an `Error` that says where, after the frames before it."""

    def __init__(self, path: str | os.PathLike[str]) -> None:
        self.path = os.fspath(path)
        self._av = _import_av()
        try:
            # A playlist can hold addresses, which FFmpeg would open.
            self._file = self._av.open(Path(path), container_options={"protocol_whitelist": "file"})
        except OSError as error:
            raise Error(f"Cannot read {self.path!r}: {error.strerror}. Check the path.") from None
        except self._av.FFmpegError as error:
            cause = f"it is no video, or is damaged or cut short ({error.strerror})"
            raise Error(f"Cannot read {self.path!r}: {cause}. Replace it with a good copy.") from None
        self._stream = self._file.streams.best("video")
        if self._stream is None or self._stream.codec_context is None:
            self.close()
            raise Error(f"{self.path!r} has no pictures that FFmpeg can decode. Convert it to H.264, or name another.")
        self.rate: Fraction = self._stream.guessed_rate or self._stream.average_rate or _USUAL_RATE  # frames a second
        self.comment: str = next((text for key, text in self._file.metadata.items() if key.lower() == "comment"), "")
        self._seconds = (self._file.duration or 0) / self._av.time_base
        if self._file.format.name == "avi":  # FFmpeg shortens the duration to suit the bytes that are left
            self._seconds = float(self._stream.frames * self._stream.time_base)
        self.frame_count: int | None = self._stream.frames or round(self._seconds * self.rate) or None  # roughly

    def __iter__(self) -> Iterator[Frame]:
        count, time, start = 0, 0.0, None
        try:
            for frame in self._decoded():
                if frame.time is None:  # a bare stream has no clock
                    time = float(count / self.rate)
                else:
                    start = frame.time if start is None else start
                    time = round(frame.time - start, 6)
                yield Frame(count, time, self._upright(frame))
                count += 1
        except (self._av.FFmpegError, _Damage) as error:
            where = f"after frame {count - 1:,}, at {time:.2f} s" if count else "before its first frame"
            cause = getattr(error, "strerror", error)
            raise Error(f"{self.path!r} is damaged {where} ({cause}). Replace it with a good copy.") from None

    def close(self) -> None:
        self._file.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _decoded(self) -> Iterator[Any]:
        """FFmpeg ends quietly on a file that is cut short, and paints over errors, so both are looked for."""
        packets, reached, started = 0, 0.0, False
        for packet in self._file.demux():
            if packet.pts is not None:  # of any stream, since the header's length is that of the longest
                reached = max(reached, float((packet.pts + (packet.duration or 0)) * packet.time_base))
            if packet.stream.index != self._stream.index:
                continue
            packets += packet.size > 0
            try:
                frames = packet.decode()
            except self._av.InvalidDataError:
                if started or packet.is_keyframe:
                    raise
                continue  # a recording of a broadcast begins between two key frames
            for frame in frames:
                if frame.is_corrupt:
                    raise _Damage("the next frame does not decode")
                started = True
                yield frame
        has_every_packet = 0 < self._stream.frames <= packets
        if not has_every_packet and reached and self._seconds - reached > max(_SHORTFALL, 2 / self.rate):
            raise _Damage(f"it is cut short, and should last {self._seconds:.2f} s")
        if not started:
            raise _Damage("no frame decodes")

    def _upright(self, frame: Any) -> np.ndarray:
        """A phone stores its frames as the sensor lies, with an angle to turn them by. A DVD's pixels are oblong."""
        width = round(frame.width * (self._stream.sample_aspect_ratio or 1))
        limits.enforce(f"A frame of {self.path!r}", width * frame.height, limits.IMAGE_PIXELS, "pixels")
        return np.rot90(frame.to_ndarray(format="rgb24", width=max(1, width)), round(frame.rotation / 90))


class _Damage(Exception):
    pass


@contextmanager
def write_video(path: str | os.PathLike[str], rate: float | Fraction) -> Iterator[Callable[..., None]]:
    """Gives `write(picture, time=None)`. Without a time in seconds, pictures follow at `rate` a second.

    The file appears, whole, when the block ends. It has no sound, and every frame takes the size of the first.
    """
    av, codec = _import_av(), codec_for(path)
    try:
        with write_whole(path) as staged, av.open(staged, "w") as file:
            file.metadata["comment"] = SOFTWARE
            encoder = _Encoder(av, file, *codec, Fraction(rate).limit_denominator(1001))
            yield encoder.write
            encoder.finish()
    except av.FFmpegError as error:
        raise Error(f"Cannot encode {os.fspath(path)!r}: {error.strerror}. Try another suffix.") from None


def codec_for(path: str | os.PathLike[str]) -> tuple[str, dict[str, str]]:
    """With its options."""
    if codec := _CODECS.get(Path(path).suffix.lower()):
        return codec
    raise Error(f"Cannot save a video as {Path(path).name!r}. End the name in {', '.join(_CODECS)}.")


class _Encoder:
    def __init__(self, av: Any, file: Any, codec: str, options: dict[str, str], rate: Fraction) -> None:
        self._av, self._file, self._rate = av, file, rate
        self._stream = file.add_stream(codec, rate, options=dict(options))
        self._codec = self._stream.codec_context
        self._codec.pix_fmt, self._codec.time_base, self._codec.colorspace = "yuv420p", _TICK, _BT601
        self._last_tick: int | None = None

    def write(self, picture: Photo, time: float | None = None) -> None:
        image, codec = read_photo(picture), self._codec
        if self._last_tick is None:
            codec.width, codec.height = (side + side % 2 for side in image.size)  # colour is at half resolution
            tick = round((time or 0) / _TICK)
        elif time is None:
            tick = self._last_tick + round(1 / (self._rate * _TICK))
        else:
            tick = max(round(time / _TICK), self._last_tick + 1)
        frame = self._av.VideoFrame.from_ndarray(np.asarray(image), format="rgb24")
        frame = frame.reformat(codec.width, codec.height, "yuv420p")
        frame.pts, frame.time_base, self._last_tick = tick, _TICK, tick
        self._file.mux(self._stream.encode(frame))

    def finish(self) -> None:
        if self._last_tick is None:
            raise Error("A video needs at least one frame. Write one before the block ends.")
        self._file.mux(self._stream.encode())


def _import_av() -> Any:
    try:
        import av
    except ImportError:
        raise Error("Video needs PyAV. Install it with: pip install 'cnn-zoo[video]'") from None
    return av
