"""From a raster's pixels to places on the Earth and lengths on the ground. Needs the `maps` extra."""

from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np
from rasterio import warp

WGS84 = "EPSG:4326"
EQUATORIAL_RADIUS, ECCENTRICITY_SQUARED = 6_378_137.0, 6.69437999014e-3


class Footprints(NamedTuple):
    """Boxes on the ground. Places are longitude and latitude in WGS 84."""

    corners: np.ndarray  # [N, 4, 2], anticlockwise from each box's top left
    centres: np.ndarray  # [N, 2]
    sizes: np.ndarray  # [N, 2], in metres along the raster's rows and columns


def _wrapped(degrees: np.ndarray) -> np.ndarray:
    return (degrees + 180) % 360 - 180


def _metres_between(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """For nearby places, on the ellipsoid. A map's own units won't do: Web Mercator's are half a metre at 60° north."""
    east, north = np.radians(second - first).T
    latitude = np.radians(first[:, 1] + second[:, 1]) / 2
    shape = 1 - ECCENTRICITY_SQUARED * np.sin(latitude) ** 2
    across, along = np.cos(latitude) / shape**0.5, (1 - ECCENTRICITY_SQUARED) / shape**1.5
    return EQUATORIAL_RADIUS * np.hypot(east * across, north * along)


@dataclass(frozen=True)
class Georeference:
    crs: Any  # a rasterio CRS
    transform: Any  # an Affine from pixels to the CRS, where (0, 0) is the first pixel's outer corner

    def to_wgs84(self, pixels: np.ndarray) -> np.ndarray:
        """[..., 2] of x and y to [..., 2] of longitude and latitude."""
        x, y = pixels.reshape(-1, 2).astype(np.float64).T
        a, b, c, d, e, f = self.transform[:6]
        longitudes, latitudes = warp.transform(self.crs, WGS84, a * x + b * y + c, d * x + e * y + f)
        return np.stack([_wrapped(np.array(longitudes)), latitudes], 1).reshape(pixels.shape)

    def footprints(self, boxes: np.ndarray) -> Footprints:
        boxes = boxes.astype(np.float64)
        centres = self.to_wgs84((boxes[:, :2] + boxes[:, 2:]) / 2)
        corners = self.to_wgs84(boxes[:, [[0, 1], [0, 3], [2, 3], [2, 1]]])
        # A box across the 180th meridian stays in one piece, on its centre's side.
        corners[..., 0] = centres[:, :1] + _wrapped(corners[..., 0] - centres[:, :1])
        top_left, bottom_left, _, top_right = corners.swapaxes(0, 1)
        sizes = np.stack([_metres_between(top_left, top_right), _metres_between(top_left, bottom_left)], 1)
        down, right = (bottom_left - top_left).T, (top_right - top_left).T
        is_mirrored = down[0] * right[1] < down[1] * right[0]
        corners[is_mirrored] = corners[is_mirrored][:, [0, 3, 2, 1]]
        return Footprints(corners, centres, sizes)
