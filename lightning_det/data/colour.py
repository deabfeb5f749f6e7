"""The albumentations stage: colour jitter, then the user's transforms."""

import os
from collections.abc import Sequence
from typing import Any

import cv2
import numpy as np

# Otherwise importing albumentations asks a package index for its latest version.
os.environ.setdefault("NO_ALBUMENTATIONS_UPDATE", "1")

import albumentations

from lightning_det.data.geometry import Sample


class HsvGain(albumentations.ImageOnlyTransform):
    """Multiplies hue, saturation and value by random gains, as YOLOv5 does; albumentations' own jitter adds."""

    def __init__(self, gains: Sequence[float]) -> None:
        super().__init__(p=1.0)
        self.gains = np.array(gains)

    def get_params(self) -> dict[str, Any]:
        return {"factors": 1 + self.random_generator.uniform(-1, 1, 3) * self.gains}

    def apply(self, img: np.ndarray, factors: np.ndarray, **_: Any) -> np.ndarray:
        # Saturation and value clip at 255, and the conversion back wraps a hue past 180.
        hsv = cv2.transform(cv2.cvtColor(img, cv2.COLOR_RGB2HSV), np.diag(factors))
        return cv2.cvtColor(hsv, cv2.COLOR_HSV2RGB, dst=hsv)


class Transforms:
    def __init__(self, hsv: Sequence[float], extra: Sequence[Any]) -> None:
        self.moves_boxes = not all(isinstance(transform, albumentations.ImageOnlyTransform) for transform in extra)
        boxes = albumentations.BboxParams("pascal_voc", label_fields=["rows"], clip=True) if self.moves_boxes else None
        jitter = [HsvGain(hsv)] if any(hsv) else []
        self.pipeline = albumentations.Compose([*jitter, *extra], bbox_params=boxes)

    def __call__(self, sample: Sample, rng: np.random.Generator) -> Sample:
        if not self.pipeline.transforms:
            return sample
        # albumentations has a random stream of its own, which every forked worker would repeat.
        self.pipeline.set_random_seed(int(rng.integers(2**31)))
        if not self.moves_boxes:
            return sample._replace(image=self.pipeline(image=sample.image)["image"])
        result = self.pipeline(image=sample.image, bboxes=sample.boxes, rows=np.arange(len(sample.boxes)))
        rows, image, boxes = np.array(result["rows"], np.int64), result["image"], np.reshape(result["bboxes"], (-1, 4))
        if image.shape != sample.image.shape:
            boxes = boxes * np.tile(np.divide(sample.image.shape[1::-1], image.shape[1::-1]), 2)
            image = cv2.resize(image, sample.image.shape[1::-1])
        return Sample(image, boxes, sample.labels[rows], sample.ignored[rows])
