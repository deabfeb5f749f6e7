"""Where and when a photo was taken, from its EXIF data."""

import re
import struct
import warnings
from contextlib import suppress
from datetime import datetime
from pathlib import Path
from typing import Any, NamedTuple

from PIL import ExifTags, Image
from PIL.ExifTags import GPS, IFD

from lightning_det.data import headers
from lightning_det.errors import UserError


class Capture(NamedTuple):
    """What the file doesn't say is None."""

    latitude: float | None = None
    longitude: float | None = None
    altitude: float | None = None  # in metres above the sea
    time: str | None = None  # ISO 8601, by the camera's clock


def _degrees(parts: Any, side: Any, limit: int) -> float:
    degrees = sum(float(part) / 60**place for place, part in enumerate(parts if isinstance(parts, tuple) else [parts]))
    if not 0 <= degrees <= limit:
        raise ValueError(f"{degrees} degrees")
    return round(degrees, 8) * {"N": 1, "E": 1, "S": -1, "W": -1}[side[:1].upper()]


def _position(gps: dict[int, Any]) -> tuple[float | None, float | None, float | None]:
    with suppress(KeyError, TypeError, ValueError):
        latitude = _degrees(gps[GPS.GPSLatitude], gps[GPS.GPSLatitudeRef], 90)
        longitude = _degrees(gps[GPS.GPSLongitude], gps[GPS.GPSLongitudeRef], 180)
        # A drone without a fix writes zeros.
        if latitude or longitude:
            metres = float(gps.get(GPS.GPSAltitude, "nan")) * (-1 if gps.get(GPS.GPSAltitudeRef) in (1, b"\1") else 1)
            return latitude, longitude, round(metres, 3) if abs(metres) < 1e5 else None
    return None, None, None


def _time(tags: dict[int, Any]) -> str | None:
    taken, zone = (str(tags.get(tag)) for tag in (ExifTags.Base.DateTimeOriginal, ExifTags.Base.OffsetTimeOriginal))
    try:
        moment = datetime(*map(int, re.findall(r"\d+", taken)[:6]))  # type: ignore[arg-type]
    except TypeError, ValueError, OverflowError:
        return None
    return moment.isoformat() + (zone if re.fullmatch(r"[+-]\d\d:\d\d", zone) else "")


def read_capture(path: Path) -> Capture:
    """Damaged tags cost only themselves, never the photo's count."""
    try:
        with headers.opened(path) as file, warnings.catch_warnings(action="ignore"):
            if stored := headers.stored_header(file):
                exif = stored.exif
            else:
                exif = Image.Exif()
                exif.load_from_fp(file)
            return Capture(*_position(exif.get_ifd(IFD.GPSInfo)), _time(exif.get_ifd(IFD.Exif)))
    except UserError, struct.error, TypeError:
        return Capture()
