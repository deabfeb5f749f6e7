"""Small datasets as labelling tools leave them."""

import json

import cv2
import numpy as np
from PIL import Image

from lightning_det.data.loading import SPLITS, load_dataset

WIDTH, HEIGHT = 160, 120
BOXES = [[20, 30, 60, 60], [80, 90, 120, 120]]
YOLO_ROWS = "0 0.25 0.375 0.25 0.25\n1 0.625 0.875 0.25 0.25\n"
NAMES = "names: [car, van]\n"
THREE_SPLITS = {"train": "abc", "val": "de", "test": "f"}


def landscape(seed, width=WIDTH, height=HEIGHT):
    """A picture that is unlike that of any other seed."""
    patches = np.random.default_rng(seed).integers(0, 255, (height // 8, width // 8, 3), np.uint8)
    return cv2.resize(patches, (width, height), interpolation=cv2.INTER_CUBIC)


def write(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text, "utf-8")
    return path


def picture(path, pixels=None, **options):
    path.parent.mkdir(parents=True, exist_ok=True)
    pixels = landscape(list(bytes(path))) if pixels is None else pixels
    Image.fromarray(pixels).save(path, **options)
    return path


def yolo_pairs(images, labels, stems, rows=YOLO_ROWS):
    for stem in stems:
        picture(images / f"{stem}.jpg")
        write(labels / f"{stem}.txt", rows)


def voc_text(names=("car", "van"), size=(WIDTH, HEIGHT), inside="", beside=""):
    corners = "<bndbox><xmin>{}</xmin><ymin>{}</ymin><xmax>{}</xmax><ymax>{}</ymax></bndbox>"
    objects = "".join(
        f"<object><name>{name}</name>{corners.format(*box)}{inside}</object>"
        for name, box in zip(names, BOXES, strict=False)
    )
    return f"<annotation>{beside}<size><width>{size[0]}</width><height>{size[1]}</height></size>{objects}</annotation>"


def voc_pairs(images, labels, stems, **options):
    for stem in stems:
        picture(images / f"{stem}.jpg")
        write(labels / f"{stem}.xml", voc_text(**options))


def coco_file(path, files, names=("car", "van"), boxes=BOXES, labels=(0, 1), more=None, **document):
    document["images"] = [
        {"id": index + 10, "file_name": name, "width": WIDTH, "height": HEIGHT} for index, name in enumerate(files)
    ]
    document["categories"] = [{"id": label + 1, "name": name} for label, name in enumerate(names)]
    document["annotations"] = [
        {"image_id": index + 10, "category_id": label + 1, "bbox": [x1, y1, x2 - x1, y2 - y1], **(more or {})}
        for index in range(len(files))
        for (x1, y1, x2, y2), label in zip(boxes, labels, strict=False)
    ]
    return write(path, json.dumps(document))


def inspected(root, **settings):
    """All splits as they are on disk, in whichever format."""
    return load_dataset({"root": root, **settings}, [], SPLITS)


def stems(dataset):
    """Each split's images, whose stems are single letters, as one word."""
    return {name: "".join(sorted(image.path.stem for image in split)) for name, split in dataset.splits.items()}


def findings(dataset):
    """Kinds and file names."""
    every = (finding for split in dataset.splits.values() for finding in split.findings)
    return sorted((finding.kind, finding.file.rpartition("/")[2]) for finding in every)


def class_of_each_box(dataset, split="train"):
    rows = dataset.splits[split]
    return [dataset.class_names[label] for label in rows.labels[~rows.ignored]]


def assert_clean(dataset, format, splits):
    assert (dataset.format, stems(dataset), findings(dataset)) == (format, splits, [])
    assert dataset.class_names == ["car", "van"]
    for image in (image for split in dataset.splits.values() for image in split):
        assert image.boxes.tolist() == BOXES and image.labels.tolist() == [0, 1]
