"""YOLO datasets load as tools leave them."""

import pytest

from lightning_det.data.loading import load_dataset
from lightning_det.errors import UserError
from tests.datasets import (
    NAMES,
    THREE_SPLITS,
    assert_clean,
    class_of_each_box,
    findings,
    inspected,
    picture,
    stems,
    write,
    yolo_pairs,
)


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


@pytest.mark.parametrize(("name", "split"), [("drone_test", "train"), ("test2017", "test"), ("Val_images", "val")])
def test_a_yolo_folder_is_a_split_only_if_its_name_says_nothing_else(name, split, tmp_path):
    yolo_pairs(tmp_path / name, tmp_path / name, "a")
    assert stems(inspected(tmp_path / name)) == {split: "a"}
