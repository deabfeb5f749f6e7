"""How many detections an image are scored."""

import re

import numpy as np

from lightning_det.data.records import Dataset, Split

USUAL_CAP = 500
# Scoring keeps weak guesses and several labels a box, so recall levels off only at many detections an object.
FOR_EACH_OBJECT_OF_THE_DENSEST, FOR_EACH_OBJECT_OF_THE_MEAN = 10, 30
VISDRONE_DENSEST_IMAGE = 902
VISDRONE_NAME = re.compile(r"\d{7}_\d{5}_d_\d{7}")


def most_objects(split: Split) -> int:
    """In any one image."""
    return int(np.bincount(split.image_of_row[~split.ignored]).max(initial=0))


def _is_visdrone(dataset: Dataset, split: Split) -> bool:
    """VisDrone itself, in any format. Denser images in its format are someone else's data."""
    if most_objects(split) > VISDRONE_DENSEST_IMAGE:
        return False
    return dataset.format == "visdrone" or all(VISDRONE_NAME.match(image.path.name) for image in split)


def detection_cap(dataset: Dataset, split: Split) -> int:
    """VisDrone's published figures are at 500. Other data gets room for its images' objects."""
    if _is_visdrone(dataset, split):
        return USUAL_CAP
    by_mean = FOR_EACH_OBJECT_OF_THE_MEAN * int((~split.ignored).sum()) // len(split)
    return max(USUAL_CAP, by_mean, FOR_EACH_OBJECT_OF_THE_DENSEST * most_objects(split))
