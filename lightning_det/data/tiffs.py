"""TIFF files, which may have any number of bands of any type."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import numpy as np
import tifffile
from PIL import TiffImagePlugin
from tifffile import COMPRESSION, PHOTOMETRIC

from lightning_det.data.depth import to_8_bits
from lightning_det.data.orientation import upright
from lightning_det.errors import UserError

ORIENTATION_TAG, NODATA_TAG = 274, 42113


@contextmanager
def _first_page(path: Path) -> Iterator[tifffile.TiffPage]:
    try:
        with tifffile.TiffFile(path) as file:
            yield file.pages.first
    except Exception as error:  # Each codec has error types of its own.
        raise UserError(f"{path}: the TIFF is truncated, damaged or of an unknown kind ({error}).") from error


def stored_size_and_orientation(path: Path) -> tuple[int, int, int]:
    with _first_page(path) as page:
        return int(page.imagewidth), int(page.imagelength), int(page.tags.valueof(ORIENTATION_TAG, 1))


def exif_of(path: Path) -> dict[str, Any]:
    with _first_page(path) as page:
        return dict(page.tags.valueof("ExifTag", {}))


def _holds_plain_bands(page: tifffile.TiffPage) -> bool:
    """As against a palette, inks, or pixels of less than a byte."""
    decodes_to_rgb = page.photometric == PHOTOMETRIC.YCBCR and page.compression == COMPRESSION.JPEG
    is_plain = page.photometric in (PHOTOMETRIC.RGB, PHOTOMETRIC.MINISBLACK, PHOTOMETRIC.MINISWHITE)
    return (is_plain or decodes_to_rgb) and page.bitspersample >= 8


def read_tiff(path: Path, deep_pixels: str) -> np.ndarray:
    """The first three bands, or the first of fewer, upright and in 8 bits."""
    with _first_page(path) as page:
        if not _holds_plain_bands(page):
            with TiffImagePlugin.TiffImageFile(path) as image:
                return np.array(image.convert("RGB"))
        # The axes are separate bands, depth, height, width and interleaved bands.
        stored = page.asarray(squeeze=False, maxworkers=1)[:, 0]
        bands = stored[0] if len(stored) == 1 else np.moveaxis(stored[..., 0], 0, 2)
        bands = bands[..., :3] if bands.shape[2] >= 3 else bands[..., :1]
        if deep_pixels == "top_byte" and page.photometric == PHOTOMETRIC.RGB and bands.dtype == np.uint16:
            # libtiff, which the checkpoints with this rule read through, rounds colours to the nearest level.
            pixels = ((bands.astype(np.uint32) + 128) // 257).astype(np.uint8)
        else:
            pixels = to_8_bits(bands, deep_pixels, page.nodata if NODATA_TAG in page.tags else None)
        if page.photometric == PHOTOMETRIC.MINISWHITE:
            pixels = 255 - pixels
        return np.atleast_3d(upright(pixels, page.tags.valueof(ORIENTATION_TAG, 1)))
