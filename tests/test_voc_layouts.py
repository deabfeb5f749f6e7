"""VOC datasets load as tools leave them."""

import pytest

from tests.datasets import (
    THREE_SPLITS,
    assert_clean,
    findings,
    inspected,
    picture,
    stems,
    voc_pairs,
    write,
)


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
