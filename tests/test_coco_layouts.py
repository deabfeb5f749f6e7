"""COCO datasets load as tools leave them."""

import json

import pytest

from lightning_det.data.formats import coco
from lightning_det.data.loading import load_dataset
from lightning_det.errors import UserError
from tests.datasets import (
    assert_clean,
    coco_file,
    findings,
    inspected,
    picture,
    stems,
    write,
)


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


def test_a_coco_file_may_be_the_root(root):
    picture(root / "images/a.jpg")
    assert_clean(inspected(coco_file(root / "annotations/val.json", ["a.jpg"])), "coco", {"val": "a"})
    with pytest.raises(UserError, match=r"none of its images, such as 'b\.jpg'"):
        inspected(coco_file(root / "annotations/val.json", ["b.jpg"]))


def test_two_versions_of_an_unsplit_coco_file_are_refused(root):
    for name in ("result.json", "result_old.json"):
        coco_file(root / name, [picture(root / "a.jpg").name])
    with pytest.raises(UserError, match=r"result_old\.json: another file"):
        inspected(root)
