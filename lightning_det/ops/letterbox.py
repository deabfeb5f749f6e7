"""Resizing and padding, shared by training, validation, prediction and exports."""

from collections.abc import Sequence

import cv2
import numpy as np

PAD_VALUE = 114


def scaled_size(width: int, height: int, scale: float) -> tuple[int, int]:
    return max(1, round(width * scale)), max(1, round(height * scale))


def resize(image: np.ndarray, width: int, height: int) -> np.ndarray:
    """Bilinear, after halving while there is room: every source pixel counts, at a fraction of area resizing's cost."""
    while image.shape[1] >= 2 * width and image.shape[0] >= 2 * height:
        image = cv2.resize(image, (image.shape[1] // 2, image.shape[0] // 2), interpolation=cv2.INTER_LINEAR)
    if image.shape[:2] == (height, width):
        return image
    return cv2.resize(image, (width, height), interpolation=cv2.INTER_LINEAR)


def round_up(length: int, multiple: int) -> int:
    return -(-length // multiple) * multiple


def margins(width: int, height: int, stride: int) -> tuple[int, int]:
    """The left and top padding that centres an image on the next multiples of the stride."""
    return -width % stride // 2, -height % stride // 2


def padded_batch(images: Sequence[np.ndarray], stride: int) -> np.ndarray:
    """[B, H, W, 3] of images that pad to one size, each centred on grey."""
    batch = np.full((len(images), *(round_up(side, stride) for side in images[0].shape[:2]), 3), PAD_VALUE, np.uint8)
    for slot, image in zip(batch, images, strict=True):
        height, width = image.shape[:2]
        left, top = margins(width, height, stride)
        slot[top : top + height, left : left + width] = image
    return batch
