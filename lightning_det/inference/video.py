"""Reading and writing video, one frame at a time."""

from collections.abc import Iterator
from fractions import Fraction
from pathlib import Path
from typing import Any, NamedTuple

import av
import cv2
import numpy as np

from lightning_det.errors import UserError


class Frame(NamedTuple):
    pixels: np.ndarray
    number: int
    seconds: float
    rate: Fraction


def _open(file: Any) -> Any:
    # A playlist under a video's name could otherwise read other files or addresses.
    return av.open(file, "r", options={"protocol_whitelist": "none"})


def count_frames(path: Path) -> int:
    """As the header states it; 0 if it doesn't."""
    try:
        with path.open("rb") as file, _open(file) as container:
            return int(container.streams.video[0].frames)
    except (av.FFmpegError, OSError, IndexError):
        return 0


def read_frames(path: Path) -> Iterator[Frame]:
    number = 0
    try:
        with path.open("rb") as file, _open(file) as container:
            stream = container.streams.video[0]
            rate = stream.average_rate or Fraction(25)
            for frame in container.decode(stream):
                pixels = np.ascontiguousarray(np.rot90(frame.to_ndarray(format="rgb24"), round(frame.rotation / 90)))
                yield Frame(pixels, number, float(number / rate if frame.time is None else frame.time), rate)
                number += 1
    except (av.FFmpegError, OSError, IndexError) as error:
        raise UserError(f"{path}: the video can't be read from frame {number} on ({error}).") from error


class VideoWriter:
    """H.264 in MP4, with the source's timing."""

    TIME_BASE = Fraction(1, 90_000)

    def __init__(self, path: Path, first: Frame) -> None:
        path.parent.mkdir(parents=True, exist_ok=True)
        self.container = av.open(str(path.absolute()), "w", format="mp4")
        self.stream: Any = self.container.add_stream("h264", first.rate, {"preset": "superfast", "crf": "20"})
        self.stream.height, self.stream.width = (side + side % 2 for side in first.pixels.shape[:2])
        self.stream.pix_fmt, self.stream.codec_context.time_base = "yuv420p", self.TIME_BASE
        self.start, self.last = first.seconds, -1

    def write(self, frame: Frame) -> None:
        # H.264 needs even sides.
        pixels = cv2.copyMakeBorder(
            frame.pixels, 0, len(frame.pixels) % 2, 0, frame.pixels.shape[1] % 2, cv2.BORDER_REPLICATE
        )
        picture = av.VideoFrame.from_ndarray(pixels, format="rgb24")  # type: ignore[arg-type]
        self.last = max(self.last + 1, round((frame.seconds - self.start) / self.TIME_BASE))
        picture.pts, picture.time_base = self.last, self.TIME_BASE
        self.container.mux(self.stream.encode(picture))

    def close(self) -> None:
        self.container.mux(self.stream.encode())
        self.container.close()
