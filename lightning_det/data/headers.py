"""What an image file says of itself. Pillow's pixel limit, which is the host program's to set, plays no part."""

import struct
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any, BinaryIO, NamedTuple

from PIL import ExifTags, Image

from lightning_det.data.orientation import SWAPS_SIDES
from lightning_det.errors import UserError

MAX_PIXELS = 250_000_000
_TIFF_SIGNATURES = (b"II*\0", b"MM\0*", b"II+\0", b"MM\0+")
_JPEG_SIGNATURE, _EXIF_MARKER = b"\xff\xd8", 0xE1
_FRAME_MARKERS = frozenset(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}


class Header(NamedTuple):
    """The upright size, and the EXIF orientation that leads to it."""

    width: int
    height: int
    orientation: int
    is_jpeg: bool
    format: str = ""  # as Pillow names it, by the content and not the suffix


class _Stored(NamedTuple):
    width: int
    height: int
    format: str
    exif: Image.Exif


@contextmanager
def opened(path: Path) -> Iterator[BinaryIO]:
    try:
        with open(path, "rb") as file:
            yield file
    except (OSError, ValueError, SyntaxError, RuntimeError, struct.error, Image.DecompressionBombError) as error:
        raise UserError(f"{path}: not a readable image ({error}).") from error


def with_pillow(file: BinaryIO) -> Image.Image:
    """As `Image.open`, less its pixel limit."""
    Image.preinit()
    Image.init()
    start = file.read(16)
    file.seek(0)
    for reader, accepts in Image.OPEN.values():
        if accepts and accepts(start) is True:
            return reader(file, "")
    raise ValueError("its content is in no known format")


def _jpeg(file: BinaryIO) -> _Stored:
    """Pillow's JPEG reader applies the limit itself, so the segments before the picture are walked here."""
    exif, previous = Image.Exif(), b""
    file.seek(len(_JPEG_SIGNATURE))
    while byte := file.read(1):
        if previous == b"\xff" and byte not in b"\0\xff":
            (length,) = struct.unpack(">H", file.read(2))
            content = file.read(max(0, length - 2))
            if byte[0] in _FRAME_MARKERS:
                height, width = struct.unpack_from(">HH", content, 1)
                return _Stored(width, height, "JPEG", exif)
            if byte[0] == _EXIF_MARKER and content[6:10] in _TIFF_SIGNATURES and not exif:
                exif.load(content)
        previous = byte
    raise ValueError("it ends before its picture")


def stored_header(file: BinaryIO) -> _Stored | None:
    """None for a TIFF."""
    start = file.read(4)
    file.seek(0)
    if start in _TIFF_SIGNATURES:
        return None
    if start.startswith(_JPEG_SIGNATURE):
        return _jpeg(file)
    image = with_pillow(file)
    # The base method reads what the header held; PNG's own would decode the whole image to look further.
    return _Stored(*image.size, str(image.format), Image.Image.getexif(image))


def _tag(exif: Image.Exif, tag: int, section: int | None = None) -> Any:
    try:
        return (exif.get_ifd(section) if section else exif).get(tag)
    except Exception:  # Damaged EXIF data fails in many ways, and the picture is still good.
        return None


def read_header(path: Path) -> Header:
    with opened(path) as file:
        if stored := stored_header(file):
            width, height, format, exif = stored
            orientation = _tag(exif, ExifTags.Base.Orientation) or 1
        else:
            from lightning_det.data.tiffs import stored_size_and_orientation

            (width, height, orientation), format = stored_size_and_orientation(path), "TIFF"
    if width * height > MAX_PIXELS:
        raise UserError(f"{path}: larger than the limit of {MAX_PIXELS // 10**6} megapixels. Cut it into parts.")
    if not width * height:
        raise UserError(f"{path}: not a readable image (it has no pixels).")
    if orientation in SWAPS_SIDES:
        width, height = height, width
    return Header(width, height, orientation if orientation in range(1, 9) else 1, format == "JPEG", format)


def capture_time(path: Path) -> str:
    """As the EXIF data has it, such as `2024:05:01 10:00:02`, or empty. The time of a later edit doesn't count."""
    with opened(path) as file:
        if stored := stored_header(file):
            return str(_tag(stored.exif, ExifTags.Base.DateTimeOriginal, ExifTags.IFD.Exif) or "")
    from lightning_det.data.tiffs import exif_of

    return str(exif_of(path).get("DateTimeOriginal", ""))
