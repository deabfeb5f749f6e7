"""The sizes that are `auto`, chosen from the training objects and frames. docs/aerial.md states the rules."""

import math
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from lightning_det.data.records import Split
from lightning_det.settings.training import TrainSettings

# The median object moves this share of the way to the preferred size, in logarithms: shrinking loses real detail,
# and enlarging adds none.
SCALE_STRENGTH = 2 / 3
MOST_ENLARGEMENT = 2.0
# Up to this multiple of the largest image, frames are shrunk to it rather than cut into tiles.
MOST_SHRINKAGE = 1.5
# Frames keep their relative sizes if that leaves the objects' sizes this much less spread.
CLEARLY_LESS_SPREAD = 0.8
CROP_OVER_OBJECT = 4 / 3
MOST_CROP_GROWTH = 2
# The anchor-free head reaches 14 strides each way, from a cell that need not lie at the object's centre.
OBJECT_STRIDES = 20
COARSEST_LEVEL = 5
STEP = 2**COARSEST_LEVEL


class Sizing(NamedTuple):
    settings: TrainSettings  # with no `auto` size left
    reasons: list[str]


def _to_step(pixels: float) -> int:
    return max(2, round(pixels / STEP)) * STEP


def _spread(sizes: np.ndarray) -> float:
    low, high = np.percentile(np.log(sizes), [10, 90])
    return float(high - low)


class _Objects:
    """The square root of each object's area: in its own frame, and as if all frames were of the median size."""

    def __init__(self, split: Split) -> None:
        self.frame = float(np.median(split.sizes.max(1)))
        self.native = np.sqrt(split.object_sizes(0, 1.0).prod(1))
        self.in_median_frame = np.sqrt(split.object_sizes(round(self.frame)).prod(1))

    @property
    def frames_share_a_resolution(self) -> bool:
        """As do cut-outs of any size from one survey, and unlike one scene from cameras of different sizes."""
        return _spread(self.native) < CLEARLY_LESS_SPREAD * _spread(self.in_median_frame)


def _scale_for(median: float, preferred: float) -> float:
    return min(MOST_ENLARGEMENT, (preferred / median) ** SCALE_STRENGTH)


def _choose_scale(settings: TrainSettings, split: Split) -> tuple[int, float | None, str]:
    """`data.image_size`, `data.frame_scale`, and why."""
    objects, sizing, frame_scale = _Objects(split), settings.sizing, settings.data.frame_scale
    median = float(np.median(objects.in_median_frame))
    facts = f"the median object is {median:.0f} px in frames of {objects.frame:.0f} px"
    wanted = objects.frame * _scale_for(median, sizing.object_size)
    needs_tiles = wanted > MOST_SHRINKAGE * sizing.largest_image or objects.frames_share_a_resolution
    if "data.frame_scale" in settings.automatic and needs_tiles:
        frame_scale = round(max(0.01, _scale_for(float(np.median(objects.native)), sizing.object_size)), 2)
        facts += ", which differ in size" if objects.frames_share_a_resolution else ", too large to take whole"
    if frame_scale:
        wanted = objects.frame * frame_scale
    return min(_to_step(wanted), sizing.largest_image), frame_scale, facts


def choose_sizes(settings: TrainSettings, split: Split) -> Sizing:
    """A value that the user gave stays, and the others follow from it."""
    data, model, automatic = settings.data, settings.model, settings.automatic
    reasons = []
    if "data.image_size" in automatic:
        image_size, frame_scale, facts = _choose_scale(settings, split)
        data = replace(data, image_size=image_size, frame_scale=frame_scale)
        median = np.median(np.sqrt(split.object_sizes(image_size, frame_scale).prod(1)))
        choice = f"data.frame_scale={frame_scale}, in tiles, with " if frame_scale else ""
        reasons.append(f"{choice}data.image_size={image_size}: {facts}, and becomes {median:.0f} px.")
    long_sides = split.object_sizes(data.image_size, data.frame_scale).max(1)
    most, nearly_all = np.percentile(long_sides, [95, 99])
    if "data.crop_size" in automatic and (least := settings.sizing.least_crop):
        crop_size = max(least, min(math.ceil(CROP_OVER_OBJECT * most / STEP) * STEP, MOST_CROP_GROWTH * least))
        data = replace(data, crop_size=crop_size)
        reasons.append(f"data.crop_size={crop_size}: 95% of the objects are at most {most:.0f} px long.")
    if "model.levels" in automatic:
        if (
            nearly_all > OBJECT_STRIDES * 2 ** model.levels[-1]
            and data.image_size % STEP == (data.crop_size or 0) % STEP == 0
        ):
            model = replace(model, levels=[*model.levels, COARSEST_LEVEL])
        reasons.append(f"model.levels={model.levels}: 99% of the objects are at most {nearly_all:.0f} px long.")
    return Sizing(replace(settings, data=data, model=model).without_automatic(), reasons)
