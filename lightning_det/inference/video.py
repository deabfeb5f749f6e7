"""Reading video, one frame at a time."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import numpy as np

from lightning_det.data.images import as_rgb
from lightning_det.errors import UserError


class Colours(NamedTuple):
    """A video's colour tags, as FFmpeg numbers them."""

    colorspace: int
    color_range: int
    color_primaries: int
    color_trc: int


class Frame(NamedTuple):
    pixels: np.ndarray
    number: int  # its place in the video; frames that don't decode keep theirs
    seconds: float
    rate: Fraction
    colours: Colours

    @property
    def size(self) -> tuple[int, int]:
        return self.pixels.shape[1], self.pixels.shape[0]


@contextmanager
def opened_video(path: Path) -> Iterator[Any]:
    # A playlist under a video's name could otherwise read other files or addresses.
    options = {"protocol_whitelist": "none"}
    with path.open("rb") as file, av.open(file, "r", options=options) as container:
        yield container


def count_frames(path: Path) -> int:
    """As the header states it; 0 if it doesn't."""
    try:
        with opened_video(path) as container:
            return int(container.streams.video[0].frames)
    except av.FFmpegError, OSError, IndexError:
        return 0


def _upright_rgb(picture: Any, deep_pixels: str) -> np.ndarray:
    is_deep_grey = picture.format.name.startswith("gray") and picture.format.components[0].bits > 8
    if is_deep_grey:
        pixels = as_rgb(picture.to_ndarray(format="gray16le"), deep_pixels)
    else:
        pixels = picture.to_ndarray(format="rgb24")
    return np.ascontiguousarray(np.rot90(pixels, round(picture.rotation / 90)))


def _decoded(container: Any, stream: Any) -> Iterator[Any]:
    """Each picture in the order of showing, and None in the place of one that is lost to damage."""
    awaited: list[int] = []  # the times of the packets whose pictures have not come out yet
    damaged = False
    for packet in container.demux(stream):
        if packet.pts is not None and not packet.is_discard:
            awaited.append(packet.pts)
        try:
            pictures = packet.decode()
        except av.FFmpegError:
            pictures, damaged = [], True
            if packet.pts is None:
                yield None
        for picture in pictures:
            if picture.pts is not None:
                # After damage, a decoder may also drop pictures without an error, or give one after its turn.
                if damaged and picture.pts not in awaited:
                    continue
                if damaged:
                    yield from (None for time in awaited if time < picture.pts)
                awaited = [time for time in awaited if time > picture.pts]
            yield picture
    if damaged:
        yield from (None for _ in awaited)


def read_frames(
    path: Path, on_error: Callable[[UserError], None], deep_pixels: str = "stretch", step: int = 1
) -> Iterator[Frame]:
    """Every `step`-th frame. `on_error` is told of each damaged one, and of a file that can't be read to its end."""
    number = 0
    try:
        with opened_video(path) as container:
            stream = container.streams.video[0]
            rate = stream.average_rate or Fraction(25)
            for picture in _decoded(container, stream):
                if picture is None:
                    on_error(UserError(f"{path}: frame {number} is damaged."))
                elif number % step == 0:
                    seconds = float(number / rate if picture.time is None else picture.time)
                    colours = Colours(*(int(getattr(stream.codec_context, tag)) for tag in Colours._fields))
                    yield Frame(_upright_rgb(picture, deep_pixels), number, seconds, rate / step, colours)
                number += 1
    except (av.FFmpegError, OSError, IndexError) as error:
        on_error(UserError(f"{path}: the video can't be read from frame {number} on ({error})."))
