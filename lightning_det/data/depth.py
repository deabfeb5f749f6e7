"""From pixels of more than 8 bits to 8."""

import numpy as np

from lightning_det.errors import require_choice

# "top_byte" is what checkpoints from before "stretch" were trained with.
DEEP_PIXEL_RULES = ("stretch", "top_byte")
# No sensor of up to 14 bits spans this many values, so a picture that does was made to be shown as it is.
DISPLAY_SPAN = 2**14
# A few dead or hot pixels don't count, while one tiny warm object does.
STRAY_PERCENT = 0.005
# How far the range may reach past that of the middle 98%, in multiples of it. A fire must not flatten the ground.
REACH = 2
MOST_SAMPLES = 2_000_000
ROWS_AT_ONCE = 256


def _without_fill(values: np.ndarray) -> np.ndarray:
    """A mosaic's border often holds one value far from the data, such as 0, -9999 or 65535, and no tag says so."""
    for fill in (values.min(), values.max()):
        rest = values[values != fill]
        if rest.size and 0 < REACH * np.ptp(rest) < np.abs(rest - fill).min():
            return rest
    return values


def _used_range(values: np.ndarray) -> tuple[float, float]:
    values = _without_fill(values)
    low, bulk_low, bulk_high, high = np.percentile(values, [STRAY_PERCENT, 1, 99, 100 - STRAY_PERCENT])
    reach = REACH * (bulk_high - bulk_low)
    if reach == 0:
        return values.min(), values.max()
    return max(low, bulk_low - reach), min(high, bulk_high + reach)


def _is_16_bit(pixels: np.ndarray) -> bool:
    return pixels.dtype.kind == "u" and pixels.itemsize == 2


def _top_byte(pixels: np.ndarray) -> np.ndarray:
    return (pixels >> 8).astype(np.uint8)


def _stretch(pixels: np.ndarray, nodata: float | None) -> np.ndarray:
    """The range that the picture uses becomes 0 to 255. All bands share it, which keeps the colours."""
    step = int(np.sqrt(pixels.size / MOST_SAMPLES)) + 1
    values = pixels[::step, ::step].ravel()
    values = values[np.isfinite(values) & (values != nodata)].astype(np.float64)
    if not values.size:
        return np.zeros(pixels.shape, np.uint8)
    low, high = _used_range(values)
    if _is_16_bit(pixels):
        widened_from_8_bits = not (values % 257).any()
        if widened_from_8_bits or high - low >= DISPLAY_SPAN:
            return _top_byte(pixels)
    result = np.zeros(pixels.shape, np.uint8)
    if high > low:
        for top in range(0, len(pixels), ROWS_AT_ONCE):
            rows = pixels[top : top + ROWS_AT_ONCE]
            levels = (rows.astype(np.float64).clip(low, high) - low) * (255 / (high - low))
            result[top : top + ROWS_AT_ONCE] = np.where(np.isnan(rows) | (rows == nodata), 0, levels.round())
    return result


def to_8_bits(pixels: np.ndarray, rule: str, nodata: float | None = None) -> np.ndarray:
    require_choice("deep_pixels", rule, DEEP_PIXEL_RULES)
    if pixels.dtype == np.uint8:
        return pixels
    if rule == "top_byte" and _is_16_bit(pixels):
        return _top_byte(pixels)
    return _stretch(pixels, nodata)
