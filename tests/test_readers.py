import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image

from lightning_det.data.formats import reading
from lightning_det.data.images import read_image, write_image
from lightning_det.data.loading import load_dataset
from lightning_det.errors import UserError
from tests.support import TINY, add_visdrone_image, load, read_json, visdrone_text, write_as

BLANK = np.zeros((600, 800, 3), np.uint8)
CLEAN = "10,500,14,26,1,4,0,0\n30,40,5,6,1,1,0,1\n"
BOXES = [[10, 500, 24, 526], [30, 40, 35, 46]]
OTHER_FORMATS = ["yolo", "coco", "voc"]


def read_annotation(root, text):
    add_visdrone_image(root, "val", "a.jpg", BLANK, text)
    return load("visdrone", root, "val").splits["val"]


def converted(format, root, text=CLEAN):
    """One image in the given format, and its label file."""
    read_annotation(root / "source", text)
    if format == "visdrone":
        return root / "source", next(root.rglob("a.txt"))
    write_as(format, load("visdrone", root / "source", "val"), root / format)
    return root / format, next((root / format).rglob({"yolo": "a.txt", "coco": "*.json", "voc": "a.xml"}[format]))


@pytest.mark.parametrize(
    "text",
    [
        CLEAN.replace("\n", ",\n"),
        CLEAN.replace("\n", "\r\n"),
        "\ufeff" + CLEAN,
        CLEAN.replace(",", " , "),
        CLEAN.replace(",", ".0,"),
        "\n\n" + CLEAN.replace("\n", "\n \n"),
        CLEAN.strip(),
        CLEAN.replace(",", ";"),
        CLEAN.replace(",", "\t"),
    ],
)
def test_files_as_people_save_them_read_as_the_clean_one(text, tmp_path):
    split = read_annotation(tmp_path, text)
    assert (split.boxes.tolist(), split.labels.tolist(), split.findings) == (BOXES, [3, 0], [])


def test_bad_boxes_are_dropped_or_clipped_and_named(tmp_path):
    split = read_annotation(
        tmp_path, CLEAN + "611,158,4,0,1,4,0,0\n30,40,5,6,1,1,0,1\n790,590,20,20,1,2,0,0\n900,5,5,5,1,2,0,0\n"
    )
    assert split.boxes.tolist() == [*BOXES, [790, 590, 800, 600]]
    assert [(item.kind, Path(item.file).name, item.place) for item in split.findings] == [
        ("dropped_empty", "a.txt", "line 3"),
        ("dropped_repeat", "a.txt", "line 4"),
        ("clipped", "a.txt", "line 5"),
        ("dropped_outside", "a.txt", "line 6"),
    ]


def test_visdrone_categories(tmp_path):
    split = read_annotation(tmp_path, "1,1,9,9,0,0,0,0\n2,2,9,9,1,1,0,0\n3,3,9,9,1,10,0,0\n4,4,9,9,0,11,0,0\n")
    assert (split.labels.tolist(), split.ignored.tolist()) == ([-1, 0, 9], [True, False, False])


@pytest.mark.parametrize(
    ("format", "row", "cause"),
    [
        ("visdrone", "left,top,width,height,score,category,a,b", "'left' is not"),
        ("visdrone", "1,2,nan,4,1,1,0,0", "'nan' is not"),
        ("visdrone", "1,2,3,4,1,12,0,0", "category 12"),
        ("visdrone", "1,2,,4,1,1,0,0", "'' is not"),
        ("visdrone", "1,2,3,4", "4 values"),
        ("visdrone", "#N/A,2,3,4,1,1,0,0", "'#N/A' is not"),
        ("yolo", "10 0.5 0.5 0.1 0.1", "class 10"),
        ("yolo", "1.5 0.5 0.5 0.1 0.1", "class 1.5"),
        ("yolo", "1 50 50 10 10", "pixels"),
        ("yolo", "1 0,5 0,5 0,1 0,1", "decimal commas"),
        ("yolo", "1 0.5 0.5 0.1 0.1 0.9", "6 values"),
    ],
)
def test_a_bad_row_names_file_line_and_cause(format, row, cause, tmp_path, cli):
    root, file = converted(format, tmp_path)
    file.write_text(f"{file.read_text().strip()}\n{row}\n")
    message = cli.refused("train", f"data={format}", f"data.root={root}", "output_dir=out")
    assert f"{file}, line 3" in message and cause in message and not Path("out").exists()


def test_missing_partners_are_counted(tmp_path, cli):
    for name, text in {"empty.jpg": "", "none.jpg": None, "gone.jpg": CLEAN, "full.jpg": CLEAN}.items():
        add_visdrone_image(tmp_path, "train", name, BLANK, text)
    next(tmp_path.rglob("gone.jpg")).unlink()
    cli("inspect", f"data.root={tmp_path}", "output_dir=out")
    split = read_json("out/dataset.json")["splits"]["train"]
    assert (split["images"], split["boxes"], split["background_images"]) == (3, 2, 2)
    assert split["finding_counts"] == {"image_without_labels": 1, "labels_without_image": 1}


def test_a_split_with_no_labels_cannot_be_trained_on(tmp_path, cli):
    add_visdrone_image(tmp_path, "train", "a.jpg", BLANK, None)
    add_visdrone_image(tmp_path, "val", "b.jpg", BLANK, CLEAN)
    assert "train split has no labelled objects" in cli.refused("train", f"data.root={tmp_path}")


def test_an_edit_in_place_is_seen(tmp_path):
    read_annotation(tmp_path, CLEAN)
    before = load("visdrone", tmp_path, "val").fingerprint()
    assert read_annotation(tmp_path, CLEAN.replace("10,500", "11,500")).boxes[0, 0] == 11
    assert load("visdrone", tmp_path, "val").fingerprint() != before


def test_nothing_is_written_into_a_dataset(scenes, tmp_path, cli):
    root = write_as("yolo", load("visdrone", scenes, "train", "val"), tmp_path / "données (1)")
    before = {path: path.lstat().st_mtime_ns for path in [root, *root.rglob("*")]}
    for folder in filter(Path.is_dir, before):
        folder.chmod(0o555)
    cli("train", *TINY, "data=yolo", f"data.root={root}", "trainer.max_epochs=1")
    assert {path: path.lstat().st_mtime_ns for path in [root, *root.rglob("*")]} == before


objects = st.tuples(
    st.integers(0, 700), st.integers(0, 500), st.integers(1, 100), st.integers(1, 100), st.integers(0, 9)
)


@pytest.mark.parametrize("format", ["visdrone", *OTHER_FORMATS])
@given(st.lists(objects, max_size=12, unique=True).map(lambda rows: list(dict.fromkeys([(10, 500, 14, 26, 3), *rows]))))
def test_round_trips_shift_nothing(format, rows):
    boxes, labels = [(x, y, x + w, y + h) for x, y, w, h, _ in rows], [row[4] for row in rows]
    with tempfile.TemporaryDirectory() as folder:
        dataset = load(format, converted(format, Path(folder), visdrone_text(boxes, labels))[0], "val")
        dataset.adopt_classes(load("visdrone", Path(folder, "source"), "val").class_names)
    np.testing.assert_allclose(dataset.splits["val"].boxes, boxes, atol=1e-3)
    assert dataset.splits["val"].labels.tolist() == labels and not dataset.splits["val"].findings


@pytest.mark.parametrize("format", ["visdrone", *OTHER_FORMATS, "yolo description"])
@given(
    junk=st.binary(max_size=30) | st.text('0123456789.,-e []{}:"<>/\n', max_size=6).map(str.encode),
    place=st.floats(0, 1),
    whole=st.booleans(),
)
def test_arbitrary_bytes_read_soundly_or_name_the_file(format, junk, place, whole):
    with tempfile.TemporaryDirectory() as folder:
        root, file = converted(format.split()[0], Path(folder))
        file = root / "data.yaml" if " " in format else file
        content = b"" if whole else file.read_bytes()
        cut = int(place * len(content))
        file.write_bytes(content[:cut] + junk + content[cut + len(junk) :])
        try:
            boxes = load(format.split()[0], root, "val").splits["val"].boxes
        except UserError as error:
            assert str(root) in str(error)
        else:
            assert (boxes[:, 2:] > boxes[:, :2]).all() and boxes.min(initial=0) >= 0 and boxes.max(initial=0) <= 800


@pytest.mark.parametrize("actual", ["visdrone", *OTHER_FORMATS])
def test_the_wrong_format_names_the_right_one(actual, tmp_path, cli):
    root, _ = converted(actual, tmp_path)
    for given_format in {"visdrone", *OTHER_FORMATS} - {actual}:
        assert f"data={actual}" in cli.refused("inspect", f"data={given_format}", f"data.root={root}")


@pytest.mark.parametrize(
    ("description", "images", "labels"),
    [
        ("val: images/val", "images/val", "labels/val"),
        ("val: ../valid/images", "valid/images", "valid/labels"),
        ("path: inner\nval: [images/val]", "inner/images/val", "inner/labels/val"),
        ("path: /moved/away\nval: images\\val", "images/val", "labels/val"),
        ("val: list.txt", "frames", "frames"),
    ],
)
def test_yolo_layouts_polygons_and_names(description, images, labels, tmp_path):
    write_image(tmp_path / images / "a.JPG", BLANK)
    (tmp_path / labels).mkdir(parents=True, exist_ok=True)
    (tmp_path / labels / "a.txt").write_text("1 0.1 0.1 0.2 0.1 0.15 0.5\n")
    (tmp_path / "list.txt").write_text("./frames/a.JPG\r\n")
    (tmp_path / "data.yaml").write_text(f"{description}\ntest:\nnames:\n  1: 010\n  0: no\n")
    for root in (tmp_path, tmp_path / "data.yaml"):
        dataset = load("yolo", root, "val")
        assert dataset.class_names == ["no", "010"] and dataset.splits["val"].boxes.tolist() == [[80, 60, 160, 300]]


def test_coco_parent_category_gaps_and_crowds(tmp_path):
    write_image(tmp_path / "val2017/a.jpg", BLANK)
    categories = [(0, "car", "none"), (7, "car", "car"), (90, "bus", "car")]
    document = {
        "images": [{"id": 4, "file_name": "a.jpg"}, {"id": 9, "file_name": "lost.jpg"}],
        "categories": [dict(zip(("id", "name", "supercategory"), row, strict=True)) for row in categories],
        "annotations": [
            {"image_id": 4, "category_id": key, "bbox": [1, 2, 3, 4], "iscrowd": int(key == 7)} for key in (90, 7)
        ],
    }
    (tmp_path / "annotations").mkdir()
    (tmp_path / "annotations/instances_val2017.json").write_text(json.dumps(document))
    dataset = load("coco", tmp_path, "val")
    split = dataset.splits["val"]
    assert (dataset.class_names, split.labels.tolist(), split.ignored.tolist()) == (
        ["car", "bus"],
        [1, 0],
        [False, True],
    )
    assert [item.kind for item in split.findings] == ["labels_without_image"]


def test_voc_image_sets(tmp_path):
    (tmp_path / "Annotations").mkdir()
    (tmp_path / "ImageSets/Main").mkdir(parents=True)
    for stem, split in {"a": "train", "b": "val"}.items():
        write_image(tmp_path / f"JPEGImages/{stem}.jpg", BLANK)
        box = "<bndbox><xmin>1</xmin><ymin>2</ymin><xmax>3.5</xmax><ymax>4</ymax></bndbox>"
        (tmp_path / f"Annotations/{stem}.xml").write_text(
            f"<annotation><object><name>{stem}</name>{box}</object></annotation>"
        )
        (tmp_path / f"ImageSets/Main/{split}.txt").write_text(stem)
    dataset = load("voc", tmp_path, "val")
    assert dataset.class_names == ["a", "b"] and [(x.name, x.labels.tolist()) for x in dataset.splits["val"]] == [
        ("b.jpg", [1])
    ]


def test_xml_entities_are_not_expanded(tmp_path):
    root, file = converted("voc", tmp_path)
    file.write_text('<!DOCTYPE a [<!ENTITY big "x">]><annotation>&big;</annotation>')
    with pytest.raises(UserError, match="entities"):
        load("voc", root, "val")


@pytest.mark.parametrize("orientation", [5, 6, 7, 8])
def test_labels_drawn_on_the_stored_pixels_follow_the_exif_turn(orientation, tmp_path):
    root, _ = converted("voc", tmp_path, "10,500,16,24,1,4,0,0")
    pixels, exif = BLANK.copy(), Image.Exif()
    pixels[500:524, 10:26], exif[0x0112] = 255, orientation
    Image.fromarray(pixels).save(next(root.rglob("a.jpg")), exif=exif, quality=95)
    image = load("voc", root, "val").splits["val"][0]
    ys, xs = np.nonzero(read_image(image.path)[..., 0] > 128)
    assert image.boxes.tolist() == [[xs.min(), ys.min(), xs.max() + 1, ys.max() + 1]]


def test_labels_for_another_size_are_refused(tmp_path):
    root, _ = converted("coco", tmp_path)
    write_image(next(root.rglob("a.jpg")), BLANK[:300, :400])
    with pytest.raises(UserError, match=r"800 x 600, but a\.jpg is 400 x 300"):
        load("coco", root, "val")


def test_ten_thousand_boxes_work_and_past_the_limit_is_refused(tmp_path):
    assert (
        len(read_annotation(tmp_path, "".join(f"{n % 100},{n // 100},5,5,1,1,0,0\n" for n in range(10_000))).labels)
        == 10_000
    )
    with pytest.raises(UserError, match="limit of 100,000"):
        read_annotation(tmp_path, "1,1,5,5,1,1,0,0\n" * (reading.MAX_BOXES + 1))


def test_a_made_validation_split_is_seeded_and_keeps_videos_together(tmp_path):
    for video, frame in np.ndindex(10, 3):
        add_visdrone_image(tmp_path, "train", f"clip{video}_{frame:03}.png", BLANK[:64, :64], "1,1,9,9,1,1,0,0")

    def videos(*splits, **settings):
        return {
            name: {x.name[:5] for x in split}
            for name, split in load("visdrone", tmp_path, *splits, **settings).splits.items()
        }

    both = videos("train", "val")
    assert len(both["val"]) == 2 and len(both["train"]) == 8 and not both["train"] & both["val"]
    assert videos("val")["val"] == both["val"] != videos("val", split_seed=1)["val"]


def test_holdout_leaves_the_real_validation_split_alone(scenes):
    dataset = load_dataset({"format": "visdrone", "root": scenes, "holdout": True}, ["train", "val"])
    assert len(dataset.splits["val"]) == 2 and all("train" in str(image.path) for image in dataset.splits["val"])
