"""Reading images, always upright and as 8-bit RGB."""

import os
from collections.abc import Iterator
from pathlib import Path

import cv2
import numpy as np
from PIL import Image, ImageOps

from lightning_det.data.depth import to_8_bits
from lightning_det.data.headers import Header, opened, read_header, with_pillow
from lightning_det.data.orientation import upright
from lightning_det.errors import UserError

JPEG_SUFFIXES = frozenset({".jpg", ".jpeg", ".jpe", ".jfif", ".mpo"})
IMAGE_SUFFIXES = JPEG_SUFFIXES | {".png", ".bmp", ".tif", ".tiff", ".webp", ".avif", ".jp2"}
_REDUCED_DECODING = {8: cv2.IMREAD_REDUCED_COLOR_8, 4: cv2.IMREAD_REDUCED_COLOR_4, 2: cv2.IMREAD_REDUCED_COLOR_2}


def printable(name: str | os.PathLike[str]) -> str:
    """A file's name with any bytes that aren't UTF-8 spelled out, as in `caf\\xe9.jpg`."""
    return os.fsencode(name).decode("utf-8", "backslashreplace")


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


def _decode(path: Path, header: Header, flags: int) -> np.ndarray:
    """Turned by our reading of the orientation and not OpenCV's, so that pixels and size always agree."""
    try:
        image = cv2.imdecode(np.fromfile(path, np.uint8), flags | cv2.IMREAD_IGNORE_ORIENTATION)
    except (OSError, cv2.error) as error:
        raise UserError(f"{path}: the image can't be read ({error}).") from error
    if image is None:
        raise UserError(f"{path}: the image is truncated or damaged.")
    return upright(image, header.orientation)


def _three_channels(pixels: np.ndarray) -> np.ndarray:
    return np.ascontiguousarray(pixels.repeat(3, 2) if pixels.shape[2] == 1 else pixels)


def _read_jpeg(path: Path, header: Header, at_least: tuple[int, int] | None) -> np.ndarray:
    for factor, flags in _REDUCED_DECODING.items() if at_least else ():
        # Only exact divisions: a rounded-up size would shift the pixels against their boxes.
        sides = zip(header[:2], at_least or (), strict=True)
        if all(side % factor == 0 and side // factor >= need for side, need in sides):
            return cv2.cvtColor(_decode(path, header, flags), cv2.COLOR_BGR2RGB)
    return _decode(path, header, cv2.IMREAD_COLOR_RGB)


def read_image(path: Path, at_least: tuple[int, int] | None = None, deep_pixels: str = "stretch") -> np.ndarray:
    """With `at_least` (width, height), a JPEG may come at a half, quarter or eighth of its size, which is faster.

    `deep_pixels` is the rule for more than 8 bits a channel: "stretch" or "top_byte".
    """
    header = read_header(path)
    if header.is_jpeg:
        return _read_jpeg(path, header, at_least)
    if header.format == "TIFF":
        from lightning_det.data.tiffs import read_tiff

        return _three_channels(read_tiff(path, deep_pixels))
    if header.format == "AVIF":  # Not every build of OpenCV has it.
        with opened(path) as file:
            return as_rgb(with_pillow(file))
    pixels = _decode(path, header, cv2.IMREAD_COLOR | cv2.IMREAD_ANYDEPTH)
    return cv2.cvtColor(to_8_bits(pixels, deep_pixels), cv2.COLOR_BGR2RGB)


def read_small_grey(path: Path) -> np.ndarray:
    """The quickest look at all of an image: a JPEG comes at an eighth of its size."""
    if (header := read_header(path)).is_jpeg:
        return _decode(path, header, cv2.IMREAD_REDUCED_GRAYSCALE_8)
    return cv2.cvtColor(read_image(path), cv2.COLOR_RGB2GRAY)


def _checked_array(source: object) -> np.ndarray:
    if not isinstance(source, np.ndarray):
        raise UserError(f"An image is a path, a PIL image or a NumPy array, not a {type(source).__name__}.")
    array = source[..., None] if source.ndim == 2 else source
    has_8_or_16_bits = array.dtype.kind == "u" and array.itemsize <= 2
    if not (has_8_or_16_bits and array.ndim == 3 and array.shape[2] in (1, 3, 4) and array.size):
        raise UserError(f"An image array is height x width x 3 in uint8, not {source.shape} in {source.dtype}.")
    return array


def as_rgb(source: str | os.PathLike[str] | Image.Image | np.ndarray, deep_pixels: str = "stretch") -> np.ndarray:
    """A path, a PIL image, or a grey, RGB or RGBA array of 8 or 16 bits."""
    if isinstance(source, str | os.PathLike):
        return read_image(Path(source), deep_pixels=deep_pixels)
    if isinstance(source, Image.Image):
        image = ImageOps.exif_transpose(source)
        is_deep = image.mode.startswith(("I", "F"))
        array = np.atleast_3d(np.asarray(image if is_deep else image.convert("RGB")))
    else:
        array = _checked_array(source)
    return _three_channels(to_8_bits(array[..., :3], deep_pixels))


def write_image(path: Path, image: np.ndarray) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.suffix.lower() == ".avif":
        Image.fromarray(image).save(path)
        return
    suffix = ".jpg" if path.suffix.lower() in JPEG_SUFFIXES else path.suffix
    path.write_bytes(cv2.imencode(suffix, cv2.cvtColor(image, cv2.COLOR_RGB2BGR))[1].data)
