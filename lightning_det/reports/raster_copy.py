"""The annotated copy of a raster: a tiled GeoTIFF in the same place. Needs the `maps` extra."""

import warnings
from pathlib import Path

import numpy as np
import rasterio
from rasterio.errors import NotGeoreferencedWarning
from rasterio.windows import Window

from lightning_det.inference.rasters import GDAL_ERRORS, Raster
from lightning_det.inference.windows import Progress, blocks_with_objects
from lightning_det.reports.drawing import draw_detections
from lightning_det.structures import Detections

BLOCK = (1536, 512)
# A box's outline lies just outside it.
OUTLINE_REACH = 2
LAYOUT = {"driver": "GTiff", "tiled": True, "blockxsize": 512, "blockysize": 512, "bigtiff": "if_safer"}
COLOURS = {"dtype": "uint8", "photometric": "rgb", "compress": "deflate", "zlevel": 1, "predictor": 2}


def write_raster_copy(path: Path, raster: Raster, found: Detections, progress: Progress) -> None:
    """Nodata becomes transparent. There is no legend, which would hide ground."""
    source, (points, points_crs) = raster.dataset, raster.dataset.gcps
    place = {"gcps": points, "crs": points_crs} if points else {"transform": source.transform, "crs": source.crs}
    bands = {"count": 4, "alpha": "yes"} if raster.has_mask else {"count": 3}
    blocks = list(blocks_with_objects(raster.width, raster.height, found, BLOCK, OUTLINE_REACH))
    try:
        with warnings.catch_warnings(action="ignore", category=NotGeoreferencedWarning):
            with rasterio.open(
                path, "w", width=raster.width, height=raster.height, **LAYOUT, **COLOURS, **place, **bands
            ) as copy:
                for (x1, y1, x2, y2), near in progress(blocks):
                    pixels, has_data = raster.read((x1, y1, x2, y2), (x2 - x1, y2 - y1))
                    drawn = draw_detections(pixels, near, legend=False)
                    if raster.has_mask:
                        drawn = np.dstack([drawn, has_data * np.uint8(255)])
                    copy.write(np.moveaxis(drawn, 2, 0), window=Window(x1, y1, x2 - x1, y2 - y1))
            # GDAL writes the last blocks while closing, and raises nothing if the disk is full by then.
            with rasterio.open(path) as copy:
                copy.read(window=Window(raster.width - 1, raster.height - 1, 1, 1))
    except GDAL_ERRORS as error:
        raise OSError(f"{path}: {error.__cause__ or error}") from error
