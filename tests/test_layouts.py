"""Datasets load as tools leave them, and each file is used once or named."""

import json
import os
import shutil
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from lightning_det.data.formats import coco
from lightning_det.data.formats.layout import split_named_in
from lightning_det.data.loading import load_dataset
from lightning_det.errors import UserError
from tests.datasets import (
    BOXES,
    HEIGHT,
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

NAMES = "names: [car, van]\n"
THREE_SPLITS = {"train": "abc", "val": "de", "test": "f"}
VISDRONE_ROW = "20,30,40,30,1,4,0,0\n"


@pytest.fixture
def root(tmp_path):
    return tmp_path / "cars"


def assert_clean(dataset, format, splits):
    assert (dataset.format, stems(dataset), findings(dataset)) == (format, splits, [])
    assert dataset.class_names == ["car", "van"]
    for image in (image for split in dataset.splits.values() for image in split):
        assert image.boxes.tolist() == BOXES and image.labels.tolist() == [0, 1]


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
    ("images", "labels", "names"),
    [
        ("images", "labels", "classes.txt"),
        ("images", "labels", "labels/classes.txt"),
        ("", "", "classes.txt"),
        ("obj_train_data", "obj_train_data", "obj.names"),
        ("Images", "Labels", "Classes.TXT"),
        ("JPEGImages", "annotations", "_darknet.labels"),
        ("export/frames", "export/yolo_txt", "export/labels.txt"),
    ],
)
def test_yolo_without_a_yaml(images, labels, names, root):
    yolo_pairs(root / images, root / labels, "abc")
    write(root / names, "car\r\nvan\r\n\r\n")
    write(root / "notes.json", '{"categories": []}')
    write(root / "README.txt", "Labelled in 2024\n")
    write(root / "other/project/classes.txt", "cat\n")
    write(root / "settings.yaml", "theme: dark\n")
    assert_clean(inspected(root), "yolo", {"train": "abc"})
    assert_clean(inspected(root, format="yolo"), "yolo", {"train": "abc"})


@pytest.mark.parametrize(
    ("images", "labels"), [("images/{}", "labels/{}"), ("{}/Images", "{}/labels"), ("{}_images", "{}_labels")]
)
@pytest.mark.parametrize("described", [False, True])
def test_yolo_splits_by_folder_names(images, labels, described, root):
    for folder, members in {"Training": "abc", "Validation": "de", "TEST": "f"}.items():
        yolo_pairs(root / images.format(folder), root / labels.format(folder.lower()), members)
    write(root / "data.yaml", NAMES) if described else write(root / "classes.txt", "0 car\n1 van\n")
    assert_clean(inspected(root), "yolo", THREE_SPLITS)


@pytest.mark.parametrize("has_data_file", [False, True])
def test_darknet_lists_from_another_machine(has_data_file, root):
    yolo_pairs(root / "obj", root / "obj", "abcde")
    write(root / "obj.names", "car\nvan\n")
    write(root / "train.txt", "data/obj/a.jpg\n/content/darknet/data/obj/b.jpg\nC:\\darknet\\data\\OBJ\\c.JPG\n")
    write(root / "test.txt", "data/obj/d.jpg\ndata/obj/e.jpg\n")
    if has_data_file:
        write(root / "obj.data", "classes= 2\ntrain = data/train.txt\nvalid = data/test.txt\nnames = data/obj.names\n")
    assert_clean(inspected(root), "yolo", {"train": "abc", "val" if has_data_file else "test": "de"})


def test_each_folder_follows_its_own_class_list(root):
    for folder, names, members in (("train", "car\nvan", "a"), ("val", "van\nbus", "b")):
        yolo_pairs(root / folder, root / folder, members)
        write(root / folder / "classes.txt", names)
    dataset = inspected(root)
    assert (class_of_each_box(dataset), class_of_each_box(dataset, "val")) == (["car", "van"], ["van", "bus"])
    write(root / "val/obj.names", "bus\nvan")
    with pytest.raises(UserError, match=r"obj\.names and .*classes\.txt give different classes"):
        inspected(root)
    write(root / "val/obj.names", "\n")
    with pytest.raises(UserError, match="one a line"):
        inspected(root)


def test_unnamed_classes_go_by_number_and_take_a_models_names(root):
    yolo_pairs(root / "images", root / "labels", "a", "2 0.5 0.5 0.1 0.1")
    dataset = inspected(root)
    assert dataset.class_names == ["0", "1", "2"]
    dataset.adopt_classes(["car", "van", "bus", "tram"])
    assert class_of_each_box(dataset) == ["bus"]


@pytest.mark.parametrize(
    "text",
    [
        "train: cars-3/train/images\nval: cars-3/valid/images\ntest: ../test/images\nroboflow: {version: 3}",
        "train: /content/test/cars/train/images\nval: /content/cars/valid/images\ntest: /content/cars/test/images",
        "train: D:\\sets\\Train\\Images\nval: D:\\sets\\val\\images\ntest: D:\\sets\\test\\images\\",
        "path: /home/ann/datasets/cars\nTrain: train/images\nValidation: valid/images\nTest: test",
        "train: [train/images/a.jpg, train/images/b.jpg, train/images/c.jpg]\nval: valid\ntest: test",
    ],
)
def test_yaml_paths_from_other_machines(text, root):
    for folder, members in {"train": "abc", "valid": "de", "test": "f"}.items():
        yolo_pairs(root / folder / "images", root / folder / "labels", members)
    write(root / "data.yaml", f"{text}\n{NAMES}")
    assert_clean(inspected(root), "yolo", THREE_SPLITS)
    assert_clean(inspected(root.parent), "yolo", THREE_SPLITS)


@pytest.mark.parametrize(
    ("file", "text"),
    [
        ("cars.yaml", "path: cars\ntrain: images/train\nval: images/val"),
        ("cars.yaml", "path: ../datasets/cars\ntrain: images/train\nval: images/val"),
        ("cars.yaml", "train: cars/images/train\nval: cars/images/val"),
        ("project/cars.yaml", "path: cars\ntrain: images/train\nval: images/val"),
        ("yolov5/data/cars.yaml", "path: ../datasets/cars\ntrain: images/train\nval: images/val"),
        ("yolov5/data/cars.yaml", "train: ../datasets/cars/images/train\nval: ../datasets/cars/images/val"),
    ],
)
def test_a_yaml_beside_a_datasets_folder(file, text, tmp_path):
    for split, members in {"train": "abc", "val": "de"}.items():
        yolo_pairs(tmp_path / "datasets/cars/images" / split, tmp_path / "datasets/cars/labels" / split, members)
    picture(tmp_path / "datasets/other/images/z.jpg")
    assert_clean(inspected(write(tmp_path / file, f"{text}\n{NAMES}")), "yolo", {"train": "abc", "val": "de"})


def test_a_missing_split_is_never_taken_for_another_folder(root):
    yolo_pairs(root / "images", root / "labels", "ab")
    write(root / "data.yaml", f"train: images\nval: /content/valid/images\n{NAMES}")
    with pytest.raises(UserError, match="`val` names '/content/valid/images'"):
        inspected(root)
    write(root / "data.yaml", f"train: images\ntest: /content/test/images\n{NAMES}")
    assert findings(inspected(root)) == [("split_not_found", "data.yaml")]
    write(root / "data.yaml", f"train: gone\nval: images\n{NAMES}")
    assert stems(load_dataset({"root": root}, ["val"])) == {"val": "ab"}


def test_cvats_subsets_in_a_yaml(root):
    for subset, members in {"Train": "a", "Validation": "b", "default": "c"}.items():
        yolo_pairs(root / "images" / subset, root / "labels" / subset, members)
        write(root / f"{subset}.txt", f"data/images/{subset}/{members}.jpg\n")
    write(root / "data.yaml", f"Train: Train.txt\nValidation: Validation.txt\ndefault: default.txt\npath: .\n{NAMES}")
    dataset = inspected(root)
    assert stems(dataset) == {"train": "ac", "val": "b"} and findings(dataset) == [("added_to_train", "c.jpg")]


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


@pytest.mark.parametrize(
    ("lists", "ending"),
    [
        ({"Main/Train": "abc", "Main/Validation": "de", "Main/Test": "f"}, ""),
        ({"main/training": "abc", "main/valid": "de", "main/test": "f", "Layout/train": "f"}, ".jpg"),
        ({"Main/car_train": "abc", "Main/car_val": "de", "Main/train_test": "f"}, ".jpg  1"),
        ({"trainval": "abcde", "val": "de", "test": "f", "train_val": "a"}, ""),
    ],
)
def test_voc_lists_by_any_name(lists, ending, root):
    voc_pairs(root / "JPEGImages", root / "Annotations", "abcdef")
    picture(root / "SegmentationClass/a.png")
    write(root / "JPEGImages/a.jpg.aux.xml", "<PAMDataset/>")
    for name, members in lists.items():
        write(root / f"ImageSets/{name}.txt", "".join(f"{stem}{ending}\n" for stem in members))
    assert_clean(inspected(root), "voc", THREE_SPLITS)


def test_voc_images_that_the_lists_leave_out_or_lack(root):
    voc_pairs(root / "JPEGImages", root / "Annotations", "abc")
    write(root / "ImageSets/Main/Test.txt", "a\ngone\n")
    write(root / "ImageSets/Main/default.txt", "a\nb\n")
    dataset = inspected(root)
    assert stems(dataset) == {"train": "b", "test": "a"}
    assert [kind for kind, _ in findings(dataset)] == [
        "added_to_train",
        "image_in_no_split",
        "labels_in_no_split",
        "listed_image_missing",
    ]


def test_each_voc_home_has_its_own_lists(root):
    for year, split in (("VOC2007", "test"), ("VOC2012", "train")):
        voc_pairs(root / year / "JPEGImages", root / year / "Annotations", "a")
        write(root / year / f"ImageSets/Main/{split}.txt", "a\n")
    names = {name: [image.name for image in split] for name, split in inspected(root).splits.items()}
    assert names == {"train": ["VOC2012/a.jpg"], "test": ["VOC2007/a.jpg"]}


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


def test_coco_subsets_without_a_split_are_trained_on_once(root):
    for subset, members in {"Train": "a", "Validation": "b", "default": "cd"}.items():
        files = [picture(root / "images" / subset / f"{stem}.jpg").name for stem in members]
        coco_file(root / f"annotations/instances_{subset}.json", files)
    coco_file(root / "annotations/all.json", ["images/Train/a.jpg", "images/Validation/b.jpg"])
    coco_file(root / "annotations/unlabelled.json", [picture(root / "images/e.jpg").name], labels=())
    write(root / "metrics.json", '{"images": 3}')
    write(root / "val_results.json", "[]")
    write(root / "settings.json", "// not JSON")
    dataset = inspected(root)
    assert stems(dataset) == {"train": "acd", "val": "b"}
    assert findings(dataset) == [
        ("added_to_train", "c.jpg"),
        ("added_to_train", "d.jpg"),
        ("image_in_no_split", "e.jpg"),
        ("labels_passed_over", "settings.json"),
        ("labels_passed_over", "unlabelled.json"),
        ("labels_passed_over", "val_results.json"),
    ]


def test_coco_batches_of_one_split_are_joined_unless_they_share_images(root):
    for stem in "ab":
        coco_file(root / f"train_{stem}.json", [picture(root / f"{stem}.jpg").name])
    assert_clean(dataset := inspected(root), "coco", {"train": "ab"})
    assert len({image.identifier for image in dataset.splits["train"]}) == 2
    coco_file(root / "train_old.json", ["a.jpg"])
    with pytest.raises(UserError, match="another file of its split labels"):
        inspected(root)


@pytest.mark.parametrize(
    "written", ["a.JPG", "C:\\old\\site 1\\a.jpg", "/home/ann/site 1/a.jpg", "/data/local-files/?d=site%201%2Fa.jpg"]
)
def test_coco_images_are_found_by_the_end_of_their_path(written, root):
    file = picture(root / "Photos/site 1/a.jpg")
    picture(root / "Photos/test/a.jpg")
    coco_file(root / "train.json", [written])
    assert [image.path for image in inspected(root).splits["train"]] == [file]


def test_coco_names_never_share_or_guess_a_file(root):
    for file in ("images/a.jpg", "images/b.jpg", "images/x/c.jpg", "images/y/c.jpg"):
        picture(root / file)
    coco_file(root / "result.json", ["a.jpg", "north/b.jpg", "south/b.jpg", "c.jpg", "old/a.jpg"])
    dataset = inspected(root)
    assert stems(dataset) == {"train": "a"}
    assert findings(dataset).count(("labels_without_image", "result.json")) == 4


def test_scoring_does_not_wait_for_a_large_train_file(root, monkeypatch):
    coco_file(root / "val.json", [picture(root / "a.jpg").name])
    coco_file(root / "train.json", [picture(root / "b.jpg").name], ("bus", "tram", "train"))
    monkeypatch.setattr(coco, "QUICK_JSON_BYTES", 0)
    assert_clean(load_dataset({"root": root}, ["val"]), "coco", {"val": "a"})


def test_other_json_is_refused_as_such(root):
    write(root / "a.json", json.dumps({"shapes": [], "imagePath": "a.jpg"}))
    with pytest.raises(UserError, match=r"a\.json: not a COCO dataset"):
        inspected(root, format="coco")
    with pytest.raises(UserError, match="holds no labels in any of the formats"):
        inspected(root)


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


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("train: images\nnames: [car, car]", "'car' is listed twice"),
        ("train: images\nnames: {1: car, 2: van}", "must be 0 to 1"),
        ("train: images\nnames: car", "must list the classes"),
        ("train: images\nnc: 3\nnames: [car, van]", "`nc` differs"),
        ("train: {a: b}\nnames: [car, van]", "must be a folder"),
    ],
)
def test_a_yaml_that_contradicts_itself_is_refused(text, cause, root):
    yolo_pairs(root / "images", root / "labels", "a")
    write(root / "data.yaml", text)
    with pytest.raises(UserError, match=cause):
        inspected(root)


def test_of_several_descriptions_one_must_be_named(root):
    yolo_pairs(root / "images", root / "labels", "a")
    first, _ = (write(root / f"{name}.yaml", f"train: images\n{NAMES}") for name in ("day", "night"))
    with pytest.raises(UserError, match=f"data.root={first}"):
        inspected(root)
    assert_clean(inspected(first), "yolo", {"train": "a"})


def test_a_coco_file_may_be_the_root(root):
    picture(root / "images/a.jpg")
    assert_clean(inspected(coco_file(root / "annotations/val.json", ["a.jpg"])), "coco", {"val": "a"})
    with pytest.raises(UserError, match=r"none of its images, such as 'b\.jpg'"):
        inspected(coco_file(root / "annotations/val.json", ["b.jpg"]))


def test_of_several_formats_the_fuller_is_read_and_the_other_named(root, caplog):
    voc_pairs(root, root, "a")
    yolo_pairs(root, root, "abc")
    assert inspected(root).format == "yolo" and "data=voc reads others" in caplog.text
    voc_pairs(root, root, "bc")
    assert inspected(root).format == "voc" and inspected(root, format="yolo").format == "yolo"


def test_two_versions_of_an_unsplit_coco_file_are_refused(root):
    for name in ("result.json", "result_old.json"):
        coco_file(root / name, [picture(root / "a.jpg").name])
    with pytest.raises(UserError, match=r"result_old\.json: another file"):
        inspected(root)


@pytest.mark.parametrize(("name", "split"), [("drone_test", "train"), ("test2017", "test"), ("Val_images", "val")])
def test_a_yolo_folder_is_a_split_only_if_its_name_says_nothing_else(name, split, tmp_path):
    yolo_pairs(tmp_path / name, tmp_path / name, "a")
    assert stems(inspected(tmp_path / name)) == {split: "a"}
