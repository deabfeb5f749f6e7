"""Reading a raster of any size, one window at a time. Needs the `maps` extra."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import rasterio
from rasterio._err import CPLE_BaseError
from rasterio.enums import ColorInterp, MaskFlags, Resampling
from rasterio.errors import NotGeoreferencedWarning, RasterioError
from rasterio.windows import Window

from lightning_det.data.depth import to_8_bits
from lightning_det.errors import UserError
from lightning_det.inference.georeference import Footprints, Georeference
from lightning_det.ops.letterbox import scaled_size

# By default GDAL keeps decoded blocks until they fill a twentieth of the machine's memory.
BLOCK_CACHE_BYTES = 2**27
# Other drivers would follow a file's references to further files and addresses.
DRIVERS = ["GTiff", "JP2OpenJPEG"]
SAMPLE_SIDE = 1400
COLOURS = (ColorInterp.red, ColorInterp.green, ColorInterp.blue)
GDAL_ERRORS = (RasterioError, CPLE_BaseError)
Bounds = tuple[float, float, float, float]


class Patch(NamedTuple):
    pixels: np.ndarray  # [H, W, 3] in 8 bits
    has_data: np.ndarray  # [H, W]


class Raster:
    """Made by `opened_raster`. If its place on the Earth is unknown, `georeference` is None and `lack` says why."""

    def __init__(self, path: Path, dataset: Any, deep_pixels: str) -> None:
        self.path, self.dataset, self.deep_pixels = path, dataset, deep_pixels
        self.width, self.height = dataset.width, dataset.height
        kinds = list(dataset.colorinterp)
        if all(colour in kinds for colour in COLOURS):
            self.bands = [kinds.index(colour) + 1 for colour in COLOURS]
        else:
            self.bands = [1, 2, 3] if dataset.count >= 3 else [1]
        self.has_mask = any(MaskFlags.all_valid not in dataset.mask_flag_enums[band - 1] for band in self.bands)
        self.lack = self._lack()
        self.georeference = None if self.lack else Georeference(dataset.crs, dataset.transform)

    def _lack(self) -> str | None:
        crs, transform = self.dataset.crs, self.dataset.transform
        if self.dataset.gcps[0] and transform.is_identity:
            return "has control points but no transform. Make one with gdalwarp"
        if transform.is_identity or transform.is_degenerate:
            return "has no georeferencing"
        if not crs or not (crs.is_projected or crs.is_geographic):
            return "does not say where on the Earth its coordinates lie. Name their system with gdal_translate -a_srs"
        try:
            corners = Georeference(crs, transform).to_wgs84(np.array([[0, 0], [self.width, self.height]]))
        except GDAL_ERRORS:
            corners = np.full((2, 2), np.inf)
        if not (np.abs(corners[:, 1]) <= 90).all():
            return "has coordinates that its own system can't hold. Name the right one with gdal_translate -a_srs"
        return None

    def middle_pixel(self) -> Footprints:
        """The raster's place, and its ground resolution there."""
        if self.georeference is None:
            raise UserError(f"{self.path} {self.lack}.")
        middle = np.array([[self.width, self.height] * 2]) / 2
        return self.georeference.footprints(middle + np.array([-0.5, -0.5, 0.5, 0.5]))

    def _stored(self, bounds: Bounds, size: tuple[int, int], resampling: Resampling) -> Patch:
        x1, y1, x2, y2 = bounds
        part = {"window": Window(x1, y1, x2 - x1, y2 - y1), "out_shape": (len(self.bands), size[1], size[0])}
        has_data = np.ones(size[::-1], bool)
        try:
            if self.has_mask:
                # A pixel with data in any band counts: with nodata=0, pure red is no hole.
                has_data = self.dataset.read_masks(self.bands, **part).any(0)
            if has_data.any():
                bands = self.dataset.read(self.bands, resampling=resampling, **part)
            else:
                bands = np.zeros(part["out_shape"], self.dataset.dtypes[0])
        except GDAL_ERRORS as error:
            raise UserError(f"{self.path}: the raster is truncated or damaged ({error.__cause__ or error}).") from error
        if bands.dtype.kind == "f":
            has_data &= np.isfinite(bands).any(0)
        return Patch(np.moveaxis(bands, 0, 2), has_data)

    @cached_property
    def _gain_and_offset(self) -> tuple[float, float]:
        """The line along which `to_8_bits` maps a sample of the whole raster, so that all windows share one stretch."""
        size = scaled_size(self.width, self.height, min(1, SAMPLE_SIDE / max(self.width, self.height)))
        sample = self._stored((0, 0, self.width, self.height), size, Resampling.nearest)
        values = sample.pixels[sample.has_data][:, None]
        levels = to_8_bits(values, self.deep_pixels, self.dataset.nodata)
        # Levels 0 and 255 also hold all that was clipped, so they serve only if there is nothing else.
        for usable in ((levels > 0) & (levels < 255), np.isfinite(values)):
            if usable.any() and np.ptp(levels[usable]) > 0:
                gain, offset = np.polyfit(values[usable].astype(np.float64), levels[usable], 1)
                return float(gain), float(offset)
        return 0.0, 0.0

    def read(self, bounds: Bounds, size: tuple[int, int]) -> Patch:
        """The part within `bounds`, in the raster's pixels, resampled to `size`."""
        has_palette = self.dataset.colorinterp[0] == ColorInterp.palette
        pixels, has_data = self._stored(bounds, size, Resampling.nearest if has_palette else Resampling.bilinear)
        if has_palette:
            palette = np.array([colour[:3] for _, colour in sorted(self.dataset.colormap(1).items())], np.uint8)
            pixels = palette[pixels[..., 0]]
        elif pixels.dtype != np.uint8:
            gain, offset = self._gain_and_offset
            levels = np.zeros(pixels.shape, np.uint8)
            for row, values in enumerate(pixels):
                levels[row] = np.nan_to_num(values.astype(np.float64) * gain + offset).clip(0, 255).round()
            pixels = levels * has_data[..., None]
        return Patch(np.ascontiguousarray(np.broadcast_to(pixels, (*has_data.shape, 3))), has_data)


@contextmanager
def opened_raster(path: Path, deep_pixels: str = "stretch") -> Iterator[Raster]:
    with rasterio.Env(GDAL_CACHEMAX=BLOCK_CACHE_BYTES):
        try:
            with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
                dataset = rasterio.DatasetReader(str(path.absolute()), driver=DRIVERS)
        except (*GDAL_ERRORS, UnicodeError) as error:
            raise UserError(f"{path}: not a readable raster ({error}).") from error
        with dataset:
            yield Raster(path, dataset, deep_pixels)
