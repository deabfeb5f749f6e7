"""The eight ways in which EXIF says that stored pixels are turned or mirrored."""

import cv2
import numpy as np

SWAPS_SIDES = (5, 6, 7, 8)
# OpenCV's codes: 1 mirrors left and right, 0 top and bottom, and -1 both.
_FLIPS = {2: 1, 3: -1, 4: 0, 6: 1, 7: -1, 8: 0}


def upright(pixels: np.ndarray, orientation: int) -> np.ndarray:
    if orientation in SWAPS_SIDES:
        pixels = cv2.transpose(pixels)
    return cv2.flip(pixels, _FLIPS[orientation]) if orientation in _FLIPS else pixels
