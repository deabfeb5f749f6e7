"""What holds in every format: how it and its splits are found, and which way up its boxes are."""

import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lightning_det.data.formats.layout import split_named_in
from lightning_det.data.loading import load_dataset
from tests.datasets import (
    BOXES,
    HEIGHT,
    NAMES,
    WIDTH,
    YOLO_ROWS,
    class_of_each_box,
    coco_file,
    findings,
    inspected,
    landscape,
    picture,
    stems,
    voc_pairs,
    voc_text,
    write,
    yolo_pairs,
)
from tests.support import read_json

VISDRONE_ROW = "20,30,40,30,1,4,0,0\n"


@pytest.mark.parametrize(
    ("path", "split"),
    [
        ("Validation/Images", "val"),
        ("valImages", "val"),
        ("TESTSET", "test"),
        ("VisDrone2019-DET-test-dev", "test"),
        ("obj_Training_data", "train"),
        ("train_val", "train"),
        ("train_test_split/images", None),
        ("valley/contest", None),
    ],
)
def test_split_names_in_any_spelling(path, split):
    assert split_named_in(Path(path)) == split


@pytest.mark.parametrize(
    ("text", "splits", "kinds"),
    [
        ("train: images\nval: images\ntest: images", {"train": "abc"}, ["test_is_train", "val_is_train"]),
        ("train: images\nval: link", {"train": "abc"}, ["val_is_train"]),
        (
            "train: images\nval: images/x\ntest: images/y",
            {"train": "a", "val": "b", "test": "c"},
            ["taken_out_of_train"] * 2,
        ),
        (
            "train: images/x\nval: images/y\ntest: [images/y, images/a.jpg]",
            {"train": "b", "val": "c", "test": "ac"},
            ["image_also_in_val"],
        ),
    ],
)
def test_no_image_is_both_trained_on_and_scored(text, splits, kinds, root):
    for folder, members in {"": "a", "x": "b", "y": "c"}.items():
        yolo_pairs(root / "images" / folder, root / "labels" / folder, members)
    (root / "link").symlink_to("images")
    write(root / "data.yaml", f"{text}\n{NAMES}")
    dataset = inspected(root)
    assert stems(dataset) == splits and [kind for kind, _ in findings(dataset)] == kinds
    training = load_dataset({"root": root}, ["train", "val"])
    assert not set(stems(training)["train"]) & set(stems(training)["val"])
    assert stems(load_dataset({"root": root}, ["val"]))["val"] == stems(training)["val"]


def test_copies_in_train_and_val_are_warned_of(root, caplog):
    yolo_pairs(root / "train", root / "train", "ab")
    shutil.copytree(root / "train", root / "val")
    load_dataset({"root": root}, ["train", "val"])
    assert "2 images are in two splits" in caplog.text


def test_visdrone_splits_inside_images_and_folders_passed_over(root, tmp_path):
    for folder, stem in (("Train", "a"), ("Test", "b")):
        yolo_pairs(root / "Images" / folder, root / "Annotations" / folder, stem, VISDRONE_ROW)
    dataset = inspected(root)
    assert (dataset.format, stems(dataset), class_of_each_box(dataset)) == (
        "visdrone",
        {"train": "a", "test": "b"},
        ["car"],
    )
    for folder in ("train", "train_old", "more"):
        yolo_pairs(tmp_path / "b" / folder / "images", tmp_path / "b" / folder / "annotations", "a", VISDRONE_ROW)
    assert findings(inspected(tmp_path / "b")) == [("folder_passed_over", "more"), ("folder_passed_over", "train_old")]


def test_rotated_boxes_become_the_box_around_them(root, tmp_path):
    coco_file(root / "a.json", [picture(root / "a.jpg").name], labels=[0], more={"attributes": {"rotation": 90.0}})
    turn = "<attributes><attribute><name>rotation</name><value>30</value></attribute></attributes>"
    voc_pairs(tmp_path / "voc", tmp_path / "voc", "a", names=["car"], inside=turn)
    np.testing.assert_allclose(inspected(root).splits["train"].boxes, [[25, 25, 55, 65]], atol=1e-4)
    corners = (np.array([-20 - 15j, 20 - 15j, 20 + 15j, -20 + 15j]) * np.exp(1j * np.pi / 6)) + 40 + 45j
    expected = [corners.real.min(), corners.imag.min(), corners.real.max(), corners.imag.max()]
    np.testing.assert_allclose(inspected(tmp_path / "voc").splits["train"].boxes, [expected], atol=1e-4)


@pytest.mark.parametrize("told_by", ["coco", "voc", "a box below the stored image"])
def test_boxes_on_upright_portrait_photos_are_not_turned_again(told_by, root):
    exif = Image.Exif()
    exif[0x0112] = 6
    picture(root / "a.jpg", landscape(0), exif=exif)
    boxes = BOXES
    if told_by == "voc":
        write(root / "a.xml", voc_text(beside="<owner><name>Label Studio</name></owner>"))
    elif told_by == "coco":
        coco_file(root / "result.json", ["a.jpg"], info={"contributor": "Label Studio"})
    else:
        coco_file(root / "result.json", ["a.jpg"], boxes=(boxes := [BOXES[0], [10, 130, 30, 150]]))
    image = inspected(root).splits["train"][0]
    assert (image.width, image.height, image.boxes.tolist()) == (HEIGHT, WIDTH, boxes)


def test_a_file_name_that_is_not_utf_8(root, cli):
    latin = os.fsdecode(b"caf\xe9")
    yolo_pairs(root / "images", root / "labels", ["a", latin], YOLO_ROWS * 2)
    assert "caf\\xe9.txt" in cli("inspect", f"data.root={root}", "output_dir=out")
    assert read_json("out/dataset.json")["splits"]["train"]["boxes"] == 4
    held_out = load_dataset({"root": root}, ["val"], held_out=["images/caf\\xe9.jpg"])
    assert stems(held_out) == {"val": latin}


def test_a_reader_of_ones_own(root, tmp_path, monkeypatch):
    yolo_pairs(root, root, "abcde")
    write(
        tmp_path / "my_reader.py",
        """
import numpy as np
from lightning_det.data.records import Dataset, LabelledImage, Split

def read(root, splits):
    rows = np.array([[1, 2, 3, 4], [5, 6, 7, 8]], np.float32), np.array([0, 1]), np.zeros(2, bool)
    images = [LabelledImage(path, path.name, path.stem, 160, 120, *rows) for path in sorted(root.glob("*.jpg"))]
    return Dataset("mine", ["car", "van"], {"train": Split(images)})
""",
    )
    monkeypatch.syspath_prepend(tmp_path)
    dataset = load_dataset({"format": "my_reader.read", "root": root, "classes": ["van"]}, ["train", "val"])
    assert class_of_each_box(dataset) == ["van"] * 4 and dataset.held_out == [dataset.splits["val"][0].name]


def test_of_several_formats_the_fuller_is_read_and_the_other_named(root, caplog):
    voc_pairs(root, root, "a")
    yolo_pairs(root, root, "abc")
    assert inspected(root).format == "yolo" and "data=voc reads others" in caplog.text
    voc_pairs(root, root, "bc")
    assert inspected(root).format == "voc" and inspected(root, format="yolo").format == "yolo"
