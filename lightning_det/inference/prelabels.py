"""A model-labelled dataset in COCO's layout, for labelling tools to import and for `train` to read."""

import json
import shutil
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

import numpy as np

from lightning_det.data.headers import read_header
from lightning_det.data.images import JPEG_SUFFIXES, write_image
from lightning_det.files import GrowingFile, removed_on_failure
from lightning_det.inference.sources import Source
from lightning_det.inference.windows import Progress, blocks_with_objects
from lightning_det.ops.boxes import box_areas, clip_boxes, to_xywh
from lightning_det.structures import Detections

if TYPE_CHECKING:
    from lightning_det.inference.rasters import Raster

DATASET = "dataset"
IMAGES, ANNOTATIONS = f"{DATASET}/images/train", f"{DATASET}/annotations/instances_train.json"
CHIP_SIZE = 1280
# An object that a chip's edge cuts is labelled in each chip that shows this much of it.
SMALLEST_PART = 0.25


class Picture(NamedTuple):
    """An image that has been saved in the dataset, with its boxes."""

    name: str
    width: int
    height: int
    found: Detections


def save_picture(folder: Path, name: str, pixels: np.ndarray, found: Detections) -> Picture:
    with removed_on_failure(folder / IMAGES / name) as path:
        write_image(path, pixels)
    return Picture(name, pixels.shape[1], pixels.shape[0], found)


def save_photo(folder: Path, source: Source, pixels: np.ndarray, found: Detections) -> Picture:
    """An upright JPEG is copied. Tools differ on EXIF turns and deep pixels, so others are saved as read."""
    header, suffix = read_header(source.path), source.path.suffix
    name = source.stem + (".png" if not header.is_jpeg else suffix if suffix.lower() in JPEG_SUFFIXES else ".jpg")
    if not header.is_jpeg or header.orientation != 1:
        return save_picture(folder, name, pixels, found)
    with removed_on_failure(folder / IMAGES / name) as path:
        shutil.copyfile(source.path, path)
    return Picture(name, header.width, header.height, found)


def save_chips(
    folder: Path, source: Source, raster: Raster, found: Detections, progress: Progress
) -> Iterator[Picture]:
    """No labelling tool opens a large raster, so it is cut into chips, named by their top left pixel."""
    chips = list(blocks_with_objects(raster.width, raster.height, found, (CHIP_SIZE, CHIP_SIZE)))
    for (x1, y1, x2, y2), near in progress(chips):
        pixels, has_data = raster.read((x1, y1, x2, y2), (x2 - x1, y2 - y1))
        if has_data.any():
            parts = replace(near, boxes=clip_boxes(near.boxes, x2 - x1, y2 - y1))
            shown = parts[box_areas(parts.boxes) >= SMALLEST_PART * box_areas(near.boxes)]
            yield save_picture(folder, source.stem + (f"/{x1}_{y1}.png" if len(chips) > 1 else ".png"), pixels, shown)


class Annotations:
    """The dataset's JSON file. The boxes are written as they come, and the list of images when it is closed."""

    def __init__(self, folder: Path, class_names: Sequence[str]) -> None:
        head = {
            "info": {"description": "Model-labelled by lightning-det."},
            "licenses": [],
            "categories": [
                {"id": label + 1, "name": name, "supercategory": ""} for label, name in enumerate(class_names)
            ],
        }
        (folder / ANNOTATIONS).parent.mkdir(parents=True, exist_ok=True)
        self.file = GrowingFile(folder / ANNOTATIONS, json.dumps(head)[:-1] + ',\n"annotations": [', "\n]}\n")
        self.images: list[str] = []
        self.boxes = 0

    def extend(self, pictures: Iterable[Picture]) -> None:
        for name, width, height, found in pictures:
            image_id = len(self.images) + 1
            lines: list[str] = []
            for box, label in zip(
                to_xywh(found.boxes.astype(float)).round(2).tolist(), found.labels.tolist(), strict=True
            ):
                number = self.boxes + len(lines) + 1
                shape = {"bbox": box, "area": round(box[2] * box[3], 2), "segmentation": [], "iscrowd": 0}
                item = {"id": number, "image_id": image_id, "category_id": label + 1, **shape}
                lines.append(("\n" if number == 1 else ",\n") + json.dumps(item))
            self.file.append("".join(lines))
            self.boxes += len(lines)
            self.images.append(json.dumps({"id": image_id, "file_name": name, "width": width, "height": height}))

    def close(self) -> None:
        try:
            self.file.append('\n],\n"images": [\n' + ",\n".join(self.images))
        finally:
            self.file.close()
