"""Reading images, always upright and as 8-bit RGB."""

import os
from collections.abc import Iterator
from pathlib import Path
from typing import NamedTuple

import cv2
import numpy as np
from PIL import ExifTags, Image, ImageOps

from lightning_det.errors import UserError

IMAGE_SUFFIXES = frozenset({".jpg", ".jpeg", ".png", ".bmp", ".tif", ".tiff", ".webp"})
MAX_PIXELS = 250_000_000
_REDUCED_DECODING = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}

if Image.MAX_IMAGE_PIXELS is not None:
    Image.MAX_IMAGE_PIXELS = max(Image.MAX_IMAGE_PIXELS, MAX_PIXELS)


class Header(NamedTuple):
    """The upright size, and the EXIF orientation that leads to it."""

    width: int
    height: int
    orientation: int
    is_jpeg: bool


def files_below(folder: Path, suffixes: frozenset[str] | set[str]) -> Iterator[Path]:
    """In name order, through links, without hidden files such as macOS's `._` companions."""
    seen = set()
    for parent, folders, names in os.walk(folder, followlinks=True):
        if (real := os.path.realpath(parent)) in seen:
            folders.clear()
            continue
        seen.add(real)
        folders[:] = sorted(name for name in folders if not name.startswith(".") and name != "__MACOSX")
        for name in sorted(names):
            if not name.startswith(".") and os.path.splitext(name)[1].lower() in suffixes:
                yield Path(parent, name)


def read_header(path: Path) -> Header:
    try:
        with Image.open(path) as image:
            width, height = image.size
            # The base method reads what the header held; PNG's own would decode the whole image to look further.
            orientation = Image.Image.getexif(image).get(ExifTags.Base.Orientation, 1)
            # Pillow reports a TIFF's size upright already.
            turned = orientation in (5, 6, 7, 8) and image.format != "TIFF"
            is_jpeg = image.format in ("JPEG", "MPO")
    except Image.DecompressionBombError:
        width, height = MAX_PIXELS, 2
    except (OSError, ValueError, SyntaxError) as error:
        raise UserError(f"{path}: not a readable image ({error}).") from error
    if width * height > MAX_PIXELS:
        raise UserError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into parts.")
    return Header(*((height, width) if turned else (width, height)), orientation, is_jpeg)


def _decode(path: Path, flags: int) -> np.ndarray:
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags)
    except (OSError, cv2.error) as error:
        raise UserError(f"{path}: the image can't be read ({error}).") from error
    if image is None:
        raise UserError(f"{path}: the image is truncated, damaged, or not of 8 or 16 bits a channel.")
    return image


def read_image(path: Path, at_least: tuple[int, int] | None = None) -> np.ndarray:
    """With `at_least` (width, height), a JPEG may come at a half, quarter or eighth of its size, which is faster."""
    header = read_header(path)
    if at_least and header.is_jpeg:
        for factor, flags in _REDUCED_DECODING.items():
            # Only exact divisions: a rounded-up size would shift the pixels against their boxes.
            if all(
                side % factor == 0 and side // factor >= need for side, need in zip(header[:2], at_least, strict=True)
            ):
                return cv2.cvtColor(_decode(path, flags), cv2.COLOR_BGR2RGB)
    return _decode(path, cv2.IMREAD_COLOR_RGB)


def check_decodes(path: Path) -> None:
    _decode(path, cv2.IMREAD_REDUCED_GRAYSCALE_8 if read_header(path).is_jpeg else cv2.IMREAD_COLOR_RGB)


def as_rgb(source: str | os.PathLike[str] | Image.Image | np.ndarray) -> np.ndarray:
    """A path, a PIL image, or a grey, RGB or RGBA array of 8 or 16 bits."""
    if isinstance(source, str | os.PathLike):
        return read_image(Path(source))
    if isinstance(source, Image.Image):
        upright = ImageOps.exif_transpose(source)
        source = np.asarray(upright if upright.mode.startswith("I;16") else upright.convert("RGB"))
    if not isinstance(source, np.ndarray):
        raise UserError(f"An image is a path, a PIL image or a NumPy array, not a {type(source).__name__}.")
    array = source[..., None] if source.ndim == 2 else source
    if (
        array.dtype.kind != "u"
        or array.itemsize > 2
        or array.ndim != 3
        or array.shape[2] not in (1, 3, 4)
        or not array.size
    ):
        raise UserError(f"An image array is height x width x 3 in uint8, not {source.shape} in {source.dtype}.")
    if array.itemsize == 2:
        array = (array >> 8).astype(np.uint8)
    return np.ascontiguousarray(array.repeat(3, 2) if array.shape[2] == 1 else array[..., :3])


def write_image(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    cv2.imencode(path.suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].tofile(path)
