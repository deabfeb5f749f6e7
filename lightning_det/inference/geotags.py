"""Telling a map raster from a photo, without the `maps` extra, which is slow to import and may be missing."""

import importlib.util
import os
from pathlib import Path

# GeoTIFF's pixel scale, tie points, transformation and key directory.
GEO_TAGS = (33550, 33922, 34264, 34735)
# The identifiers of the two boxes that hold a JPEG 2000 file's place, which come before its pixels.
GEO_BOXES = (bytes.fromhex("b14bf8bd083d4b43a5ae8cd7d5a6ce03"), b"gml.data")
HEAD_BYTES = 2**16
WORLD_FILES = (".tfw", ".TFW", ".tifw", ".j2w", ".wld")


def _has_geo_tags(path: Path) -> bool:
    try:
        if path.suffix.lower() == ".jp2":
            with path.open("rb") as file:
                head = file.read(HEAD_BYTES)
            return any(box in head for box in GEO_BOXES)
        import tifffile

        with tifffile.TiffFile(path) as tiff:
            return any(tag in tiff.pages.first.tags for tag in GEO_TAGS)
    except Exception:  # A damaged file is reported when it is read as an image.
        return False


def _has_sidecar(path: Path) -> bool:
    """QGIS also leaves an .aux.xml file with mere statistics beside any picture that it has opened."""
    notes = path.with_name(f"{path.name}.aux.xml")
    has_transform = notes.is_file() and b"<GeoTransform>" in notes.read_bytes()
    return has_transform or any(path.with_suffix(suffix).is_file() for suffix in WORLD_FILES)


def is_map(path: Path) -> bool:
    """Whether it is a TIFF or JPEG 2000 file with any georeferencing."""
    return path.suffix.lower() in (".tif", ".tiff", ".jp2") and (_has_geo_tags(path) or _has_sidecar(path))


def can_read_maps() -> bool:
    return importlib.util.find_spec("rasterio") is not None


def is_raster(source: object) -> bool:
    """Whether it is the path of a map that will be read as one."""
    return isinstance(source, str | os.PathLike) and is_map(Path(source)) and can_read_maps()
