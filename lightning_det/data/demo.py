"""Generated aerial-like scenes: fields, roads, roofs and trees, with tiny cars, trucks and people."""

from pathlib import Path

import cv2
import numpy as np
import yaml

from lightning_det.data.archives import cached_folder
from lightning_det.data.images import write_image
from lightning_det.files import cache_folder
from lightning_det.ops.boxes import box_intersections

CLASS_NAMES = ["car", "truck", "person"]
LENGTHS_AND_WIDTHS = [((10, 14), (6, 8)), ((17, 24), (8, 10)), ((5, 8), (5, 7))]
PAINTS = [(235, 235, 235), (200, 40, 40), (40, 80, 210), (240, 200, 40), (235, 120, 30)]
GROUNDS = [(86, 112, 66), (132, 124, 88), (104, 118, 84)]
SCENE_SIZE = 128
SCENES = {"train": 512, "val": 64, "test": 32}


def _landscape(rng: np.random.Generator) -> np.ndarray:
    size = SCENE_SIZE
    patches = np.array(GROUNDS[rng.integers(len(GROUNDS))]) + rng.normal(0, 9, (6, 6, 1)) + rng.normal(0, 3, (6, 6, 3))
    image = cv2.resize(patches, (size, size), interpolation=cv2.INTER_CUBIC).clip(0, 255).astype(np.uint8)
    for _ in range(rng.integers(1, 4)):
        (x, y), (width, height) = rng.integers(0, size, 2).tolist(), rng.integers(26, 44, 2).tolist()
        cv2.rectangle(image, (x + 2, y + 2), (x + width + 2, y + height + 2), (52, 58, 50), -1)
        cv2.rectangle(
            image, (x, y), (x + width, y + height), (np.array([140, 112, 100]) + rng.integers(-20, 20)).tolist(), -1
        )
    for _ in range(rng.integers(2, 7)):
        cv2.circle(image, rng.integers(0, size, 2).tolist(), int(rng.integers(4, 9)), (44, 78, 42), -1, cv2.LINE_AA)
    for road in (image, image.swapaxes(0, 1)):
        middle = rng.integers(14, size - 14)
        road[middle - 12 : middle + 12] = rng.integers(78, 100)
        road[middle, np.arange(size) % 10 < 5] = 170
    return image


def _sprite(label: int, rng: np.random.Generator) -> np.ndarray:
    length, width = (int(rng.integers(*limits)) for limits in LENGTHS_AND_WIDTHS[label])
    sprite = np.full((width, length, 3), PAINTS[rng.integers(len(PAINTS))], np.uint8)
    if CLASS_NAMES[label] == "car":
        sprite[1:-1, length // 4] = sprite[1:-1, -length // 3 - 1 : -length // 3 + 1] = (30, 36, 48)
    elif CLASS_NAMES[label] == "truck":
        sprite[:, 5:], sprite[:, 4] = (190, 196, 204), (30, 36, 48)
    else:
        sprite[width // 2 - 1 : width // 2 + 1, length // 2 - 1 : length // 2 + 1] = (36, 26, 20)
        sprite[:: width - 1, :: length - 1] = (90, 96, 80)
    return np.rot90(sprite, int(rng.integers(4)))


def draw_scene(rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray, list[int]]:
    image, boxes = _landscape(rng), np.zeros((0, 4))
    labels: list[int] = []
    for label in rng.integers(len(CLASS_NAMES), size=rng.integers(6, 18)).tolist():
        sprite = _sprite(label, rng)
        height, width = sprite.shape[:2]
        x, y = rng.integers(0, SCENE_SIZE - width), rng.integers(0, SCENE_SIZE - height)
        box = np.array([x, y, x + width, y + height])
        if not box_intersections(boxes, box + np.array([-2, -2, 2, 2])).any():
            image[y : y + height, x : x + width] = sprite
            boxes, labels = np.vstack([boxes, box]), [*labels, label]
    image = cv2.GaussianBlur(image, (3, 3), 0.5) * rng.uniform(0.75, 1.1) + rng.normal(0, 4, image.shape)
    return image.clip(0, 255).astype(np.uint8), boxes, labels


def _write(folder: Path) -> None:
    for stream, (split, count) in enumerate(SCENES.items()):
        (folder / "labels" / split).mkdir(parents=True)
        for index in range(count):
            image, boxes, labels = draw_scene(np.random.default_rng([stream, index]))
            write_image(folder / "images" / split / f"{split}_{index:03}.png", image)
            rows = np.c_[
                labels, (boxes[:, :2] + boxes[:, 2:]) / 2 / SCENE_SIZE, (boxes[:, 2:] - boxes[:, :2]) / SCENE_SIZE
            ]
            np.savetxt(folder / "labels" / split / f"{split}_{index:03}.txt", rows, "%.8g")
    (folder / "data.yaml").write_text(
        yaml.safe_dump({**{split: f"images/{split}" for split in SCENES}, "names": CLASS_NAMES})
    )


def demo_root() -> Path:
    """The scenes as a YOLO dataset in the cache. Each split comes from a random stream of its own."""
    return cached_folder(cache_folder() / "demo", _write)
