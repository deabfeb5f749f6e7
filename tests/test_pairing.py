"""Each image and label file is used once, or named in a finding."""

import shutil

import numpy as np
import pytest
from PIL import Image

from lightning_det.errors import UserError
from tests.datasets import (
    NAMES,
    YOLO_ROWS,
    findings,
    inspected,
    picture,
    stems,
    voc_pairs,
    write,
    yolo_pairs,
)


def test_what_no_split_uses_is_named(root, cli):
    yolo_pairs(root / "images", root / "labels", "abc")
    write(root / "labels/d.txt", YOLO_ROWS)
    write(root / "images/e.HEIC", "")
    write(root / "list.txt", "images/a.jpg\nimages/b.jpg\nimages/b.jpg\nimages/gone.jpg\n")
    write(root / "data.yaml", f"train: list.txt\n{NAMES}")
    assert findings(inspected(root)) == [
        ("image_format_unread", "e.HEIC"),
        ("image_in_no_split", "c.jpg"),
        ("image_repeated", "b.jpg"),
        ("labels_in_no_split", "c.txt"),
        ("labels_without_image", "d.txt"),
        ("listed_image_missing", "list.txt"),
    ]
    assert "c.jpg" in cli("inspect", f"data.root={root}")
    write(root / "list.txt", "gone.jpg\n")
    with pytest.raises(UserError, match="none of the listed images"):
        inspected(root)


def test_masks_and_plots_are_not_background_but_negatives_are(root):
    yolo_pairs(root / "images", root / "labels", "ab")
    for file in ("masks/a.png", "runs/train/plots/p.jpg", "negatives/n.jpg", "out/annotated/images/a.jpg"):
        picture(root / file)
    write(root / "out/detections.json", "[]")
    dataset = inspected(root)
    assert stems(dataset) == {"train": "abn"}
    assert findings(dataset) == [
        ("image_in_no_split", "a.jpg"),
        ("image_in_no_split", "a.png"),
        ("image_in_no_split", "p.jpg"),
        ("image_without_labels", "n.jpg"),
    ]


def test_a_label_file_serves_one_image(root):
    yolo_pairs(root / "images", root / "labels", "abc")
    picture(root / "images/a.png", np.asarray(Image.open(root / "images/a.jpg")))
    picture(root / "images/b.png")
    picture(root / "images/c.png")
    write(root / "labels/c.png.txt", "1 0.5 0.5 0.1 0.1")
    dataset = inspected(root)
    assert {image.name: len(image.boxes) for image in dataset.splits["train"]} == {"a.jpg": 2, "c.jpg": 2, "c.png": 1}
    assert findings(dataset) == [
        ("image_repeated", "a.png"),
        ("labels_ambiguous", "b.jpg"),
        ("labels_ambiguous", "b.png"),
    ]


def test_labels_in_their_usual_folder_outrank_others(root):
    yolo_pairs(root / "images", root / "labels", "a")
    picture(root / "images/b.jpg")
    write(root / "images/a.txt", "0 0.5 0.5 0.1 0.1")
    write(root / "runs/predict/labels/b.txt", "0 0.5 0.5 0.1 0.1")
    assert [len(image.boxes) for image in inspected(root).splits["train"]] == [2, 0]


def test_flat_labels_serve_nested_images_only_where_the_name_is_enough(root):
    voc_pairs(root / "JPEGImages/north", root / "Annotations", "ab")
    voc_pairs(root / "JPEGImages/south", root / "Annotations", "bc")
    dataset = inspected(root)
    assert stems(dataset) == {"train": "ac"} and len(dataset.splits["train"].boxes) == 4
    assert findings(dataset).count(("labels_ambiguous", "b.jpg")) == 2


def test_an_image_that_two_label_files_fit_is_passed_over(root):
    voc_pairs(root / "JPEGImages", root / "Annotations/ann", "a")
    shutil.move(root / "Annotations/ann", root / "Annotations/first")
    voc_pairs(root / "JPEGImages", root / "Annotations/second", "ab")
    dataset = inspected(root)
    assert stems(dataset) == {"train": "b"} and ("labels_ambiguous", "a.jpg") in findings(dataset)


def test_different_images_never_share_a_name_or_an_id(root):
    for folder, members in (("train1", ["1", "002"]), ("train2", ["1", "2"])):
        voc_pairs(root / folder, root / folder, members)
    split = inspected(root).splits["train"]
    assert [image.name for image in split] == ["002.jpg", "train1/1.jpg", "train2/1.jpg", "2.jpg"]
    assert [image.identifier for image in split] == [image.name for image in split]
