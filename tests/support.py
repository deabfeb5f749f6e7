"""Small datasets, models and commands that the tests share."""

import csv
import json
import os
import subprocess
import sys
from pathlib import Path
from xml.sax.saxutils import escape

import numpy as np
import torch
import yaml

from lightning_det.building import build_detector
from lightning_det.checkpoint import without_downloads
from lightning_det.configuration.arguments import Arguments
from lightning_det.configuration.training import training_settings
from lightning_det.data.demo import draw_scene
from lightning_det.data.images import write_image
from lightning_det.data.loading import load_dataset
from lightning_det.data.records import Dataset, LabelledImage, Split
from lightning_det.planning import with_anchors
from lightning_det.structures import Detections, Targets

REPOSITORY = Path(__file__).parents[1]
SHARED = Path(os.environ.get("LIGHTNING_DET_SHARED", REPOSITORY.parent / "shared"))
# A version-1 run of a very small SMT-YOLOv5 on the demo scenes; tests/fixtures/README.md has its command.
STORED_RUN = REPOSITORY / "tests/fixtures/run_v1"
TRAINED = STORED_RUN / "checkpoints/last.ckpt"
SMALL = ["model.width=0.125", "data.image_size=64", "data.batch_size=4", "plots=false", "precision=fp32"]
TINY = [*SMALL, "model.levels=[3,4]"]
# The stored run's model and weights, which score well from the first batch on.
FROM_TRAINED = [
    "+experiment=demo",
    "model.width=0.125",
    "model.levels=[2,3]",
    f"weights={TRAINED}",
    "plots=false",
    "trainer.max_epochs=1",
]


def settings_of(*overrides):
    return training_settings(Arguments.parse(overrides))


def config_of(*overrides):
    return settings_of(*overrides).as_config()


def detector_of(*overrides, classes=10):
    return build_detector(without_downloads(with_anchors(settings_of(*overrides), None)), classes)


def disturb(detector):
    """Give offsets and BatchNorm statistics values that are not their neutral starting ones."""
    torch.manual_seed(1)
    for name, tensor in detector.state_dict().items():
        if ".offsets." in name:
            tensor.normal_(0, 0.05 if tensor.ndim > 1 else 0.7)
    for module in detector.modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            # Small gains keep a random network from being chaotic, which would amplify rounding.
            module.momentum, module.weight.data = 1.0, module.weight.data * 0.3
    with torch.no_grad():
        detector.train()(torch.rand(4, 3, 128, 128))
    return detector.eval()


def targets_of(boxes, labels=None, images=None):
    count = len(boxes)
    return Targets(
        torch.as_tensor(boxes, dtype=torch.float32).reshape(-1, 4),
        torch.zeros(count, dtype=torch.long) if labels is None else torch.as_tensor(labels),
        torch.zeros(count, dtype=torch.long) if images is None else torch.as_tensor(images),
    )


def found(*rows):
    """Detections from rows of x1, y1, x2, y2, score, label."""
    table = np.array(rows, np.float32).reshape(-1, 6)
    return Detections(table[:, :4], table[:, 4], table[:, 5].astype(np.int64))


def truth(*images, classes=2, size=1000, format="visdrone"):
    """A dataset from, for each image, rows of x1, y1, x2, y2, label, ignored."""
    records = []
    for index, rows in enumerate(images):
        table = np.array(rows, np.float32).reshape(-1, 6)
        columns = table[:, :4], table[:, 4].astype(np.int64), table[:, 5] > 0
        records.append(LabelledImage(Path(f"{index}.jpg"), f"{index}.jpg", str(index), size, size, *columns))
    return Dataset(format, [f"class{label}" for label in range(classes)], {"val": Split(records)})


def load(format, root, *splits, **settings):
    return load_dataset({"format": format, "root": root, **settings}, splits)


def add_visdrone_image(root, split, name, pixels, text):
    folder = root / f"VisDrone2019-DET-{split}"
    write_image(folder / "images" / name, pixels)
    file = (folder / "annotations" / name).with_suffix(".txt")
    if text is not None:
        file.parent.mkdir(exist_ok=True)
        file.write_bytes(text if isinstance(text, bytes) else text.encode())
    return file


def visdrone_text(boxes, labels):
    return "".join(
        f"{x1:g},{y1:g},{x2 - x1:g},{y2 - y1:g},1,{label + 1},0,0\n"
        for (x1, y1, x2, y2), label in zip(boxes, labels, strict=True)
    )


def write_scenes(root):
    rng = np.random.default_rng(7)
    for split, count in {"train": 12, "val": 5, "test-dev": 3}.items():
        for index in range(count):
            pixels, boxes, labels = draw_scene(rng)
            add_visdrone_image(root, split, f"{index:07}_00001_d_0000001.png", pixels, visdrone_text(boxes, labels))
    return root


def write_as(format, dataset, root):
    """A dataset in another format, written as labelling tools do, with links to its images."""
    names = dataset.class_names
    for split_name, split in dataset.splits.items():
        folder = root / split_name
        (folder / "images").mkdir(parents=True)
        (folder / "labels").mkdir()
        images, annotations = [], []
        for index, image in enumerate(split):
            (folder / "images" / image.name).symlink_to(image.path)
            width, height = image.width, image.height
            rows = [(*box, label) for box, label in zip(*(column.tolist() for column in image.objects()), strict=True)]
            if format == "yolo":
                lines = [
                    f"{c} {(a + x) / 2 / width:.6f} {(b + y) / 2 / height:.6f} {(x - a) / width:.6f} "
                    f"{(y - b) / height:.6f}"
                    for a, b, x, y, c in rows
                ]
                (folder / "labels" / f"{image.path.stem}.txt").write_text("\n".join(lines))
            elif format == "voc":
                objects = "".join(
                    f"<object><name>{escape(names[c])}</name><bndbox>"
                    f"<xmin>{a}</xmin><ymin>{b}</ymin><xmax>{x}</xmax><ymax>{y}</ymax></bndbox></object>"
                    for a, b, x, y, c in rows
                )
                size = f"<size><width>{width}</width><height>{height}</height></size>"
                (folder / "labels" / f"{image.path.stem}.xml").write_text(f"<annotation>{size}{objects}</annotation>")
            images.append({"id": 3 * index + 5, "file_name": image.name, "width": width, "height": height})
            annotations += [
                {"image_id": 3 * index + 5, "category_id": 2 * c + 3, "bbox": [a, b, x - a, y - b]}
                for a, b, x, y, c in rows
            ]
        if format == "coco":
            categories = [{"id": 2 * label + 3, "name": name} for label, name in enumerate(names)]
            (folder / "instances.json").write_text(
                json.dumps({"images": images, "annotations": annotations, "categories": categories})
            )
    if format == "yolo":
        (root / "data.yaml").write_text(
            yaml.safe_dump({"names": names, **{name: f"{name}/images" for name in dataset.splits}})
        )
    return root


def read_json(path):
    return json.loads(Path(path).read_text())


def rows_of(path):
    with open(path, newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def program(*words):
    return [sys.executable, "-m", "lightning_det", *map(str, words)]


def run_program(*words, code=0, **options):
    result = subprocess.run(program(*words), capture_output=True, text=True, **options)
    assert result.returncode == code, result.stdout[-2000:] + result.stderr[-3000:]
    return result


def stored(folder, name="last"):
    return torch.load(Path(folder) / f"checkpoints/{name}.ckpt", weights_only=True)


def assert_same_run(first, second):
    """Equal weights, averaged weights, learning rates, scores and best checkpoint."""
    for name in ("best", "last"):
        ours, theirs = stored(first, name), stored(second, name)
        torch.testing.assert_close(ours["state_dict"], theirs["state_dict"], rtol=0, atol=0)
    histories = [
        [
            {key: value for key, value in row.items() if "second" not in key}
            for row in content["callbacks"]["History"]["rows"]
        ]
        for content in (ours, theirs)
    ]
    assert histories[0] == histories[1]
    assert ours["callbacks"]["RunCheckpoints"] == theirs["callbacks"]["RunCheckpoints"]
