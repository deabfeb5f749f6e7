"""Classes are kept, merged, ignored and matched by name, and other programs' results find their images."""

import json
import shutil

import pytest

from lightning_det.data.demo import demo_root
from lightning_det.data.formats.visdrone import CLASS_NAMES as VISDRONE
from lightning_det.data.loading import load_dataset
from lightning_det.data.results import read_results
from lightning_det.errors import UserError
from tests.datasets import class_of_each_box, coco_file, inspected, picture, voc_pairs, write, yolo_pairs
from tests.support import TRAINED, read_json

NAMES = ["car", "van", "person", "DontCare"]
BOXES = [[10 + 30 * place, 10, 30 + 30 * place, 30] for place in range(4)]


@pytest.fixture
def root(tmp_path):
    """Two train images and one val image, each with a box of each of NAMES."""
    for split, members in {"train": "ab", "val": "c"}.items():
        files = [picture(tmp_path / "cars" / split / f"{stem}.jpg").name for stem in members]
        coco_file(tmp_path / "cars" / split / "labels.json", files, NAMES, BOXES, range(4))
    return tmp_path / "cars"


def fates(dataset):
    """For each box of the last train image, by the class in its file: its class now, or None if it is ignored."""
    image = dataset.splits["train"][1]
    return {
        NAMES[BOXES.index(box)]: None if ignored else dataset.class_names[label]
        for box, label, ignored in zip(image.boxes.tolist(), image.labels, image.ignored, strict=True)
    }


@pytest.mark.parametrize(
    ("choice", "names", "expected"),
    [
        (None, NAMES[:3], {"car": "car", "van": "van", "person": "person", "DontCare": None}),
        (["Person", 0], ["person", "car"], {"car": "car", "person": "person", "DontCare": None}),
        (["DontCare"], ["DontCare"], {"DontCare": "DontCare"}),
        ({"auto": ["car", "van"]}, ["auto"], {"car": "auto", "van": "auto", "DontCare": None}),
        ({"van": "car", "person": None}, ["car"], {"car": "car", "van": "car", "person": None, "DontCare": None}),
        (
            {"car": "van", "van": "car"},
            ["van", "car", "person"],
            {"car": "van", "van": "car", "person": "person", "DontCare": None},
        ),
    ],
)
def test_classes_are_kept_merged_or_ignored(choice, names, expected, root):
    dataset = inspected(root, classes=choice)
    assert (dataset.class_names, fates(dataset)) == (names, expected)


@pytest.mark.parametrize(
    ("choice", "cause"),
    [
        ("[cars]", "Did you mean 'car'"),
        ("{a:[car],b:[car]}", "'car' twice"),
        ("{car:null,van:null,person:null}", "no class"),
    ],
)
def test_a_choice_that_cannot_work_is_refused(choice, cause, root, cli):
    assert cause in cli.refused("inspect", f"data.root={root}", f"data.classes={choice}")


def test_visdrones_extra_categories_and_ignore_flags_in_coco(tmp_path):
    files = [picture(tmp_path / "a/a.jpg").name]
    coco_file(tmp_path / "a/train.json", files, ["ignored regions", *VISDRONE, "others"], BOXES, [0, 4, 11])
    dataset = inspected(tmp_path / "a")
    assert dataset.class_names == VISDRONE and class_of_each_box(dataset) == ["car"]
    assert dataset.splits["train"].ignored.tolist() == [True, False]
    coco_file(tmp_path / "a/train.json", files, ["car", "others"], more={"ignore": 1})
    dataset = inspected(tmp_path / "a")
    assert dataset.class_names == ["car", "others"] and dataset.splits["train"].ignored.all()


def test_a_model_takes_the_classes_by_name(root):
    dataset = inspected(root)
    dataset.adopt_classes(["bus", "Person", "VAN", "car"])
    assert fates(dataset) == {"car": "car", "van": "VAN", "person": "Person", "DontCare": None}
    with pytest.raises(UserError, match=r"\['car', 'van'\] differ from .*: it has no Person"):
        dataset.adopt_classes(["car", "van"])


def test_a_class_without_objects_may_be_missing_on_either_side(tmp_path):
    coco_file(tmp_path / "a/val.json", [picture(tmp_path / "a/a.jpg").name], ["van", "tram"], labels=[0])
    dataset = load_dataset({"root": tmp_path / "a"}, ["val"])
    dataset.adopt_classes(["car", "van"])
    assert class_of_each_box(dataset, "val") == ["van"]


def test_regions_become_a_crowd_of_each_class(root):
    image = inspected(root).splits["train"].with_regions_as_crowds(3)[1]
    assert image.boxes.tolist() == [*BOXES, BOXES[3], BOXES[3]] and image.labels.tolist() == [0, 1, 2, 0, 1, 2]
    assert image.ignored.tolist() == [False] * 3 + [True] * 3


def results_of(path, root, **settings):
    """For each image with results, their classes."""
    dataset = load_dataset({"root": root, **settings}, ["val"])
    split = dataset.splits["val"]
    found = read_results(path, dataset, split)
    return {image.name: each.names for image, each in zip(split, found, strict=True) if len(each)}


def result_file(folder, *items):
    rows = [{"category_id": 1, "bbox": [1, 1, 5, 5], "score": 0.5, **item} for item in items]
    return write(folder / "results.json", json.dumps(rows))


@pytest.mark.parametrize(
    ("written", "name"),
    [
        (7, "a/0007.jpg"),
        (7.0, "a/0007.jpg"),
        ("0007", "a/0007.jpg"),
        ("b/1", "b/1.jpg"),
        ("D:\\sets\\val\\B\\1.JPG", "b/1.jpg"),
        (2, "a/2.jpg"),
        ("002", "a/002.jpg"),
        ("002.jpg", "a/002.jpg"),
    ],
)
def test_results_find_their_images_however_the_id_is_written(written, name, tmp_path):
    root = tmp_path / "cars"
    voc_pairs(root / "val", root / "val", ["a/0007", "a/1", "b/1", "a/2", "a/002"])
    assert results_of(result_file(tmp_path, {"image_id": written}), root) == {name: ["car"]}
    with pytest.raises(UserError, match=r"'1' fits both a/1\.jpg and b/1\.jpg"):
        results_of(result_file(tmp_path, {"image_id": 1}), root)


@pytest.mark.parametrize("item", [{"image_id": 10}, {"image_id": "c"}, {"image_id": 3, "file_name": "val/c.jpg"}])
def test_results_for_coco_go_by_id_or_by_name(item, root, tmp_path):
    assert results_of(result_file(tmp_path, item), root) == {"c.jpg": ["car"]}


def test_json_results_follow_names_and_the_choice_of_classes(root, tmp_path, caplog):
    named = ({"image_id": 10, "category_name": name} for name in ("Van", "bus", "auto", "person"))
    file = result_file(tmp_path, *named, {"image_id": 10, "category_id": 2}, {"image_id": 10, "category_id": 3})
    assert results_of(file, root) == {"c.jpg": ["van", "person", "van", "person"]} and "auto, bus" in caplog.text
    assert results_of(file, root, classes={"auto": ["car", "van"]}) == {"c.jpg": ["auto"] * 3}


def test_result_files_follow_visdrones_names_their_own_list_or_the_datasets_order(root, tmp_path):
    write(tmp_path / "results/c.txt", "1,1,5,5,0.9,1,-1,-1\n1,1,5,5,0.9,4,-1,-1\n1,1,5,5,0.9,3,-1,-1\n")
    yolo_pairs(tmp_path / "sorted/val", tmp_path / "sorted/val", "c")
    write(tmp_path / "sorted/classes.txt", "\n".join(sorted(VISDRONE)))
    assert results_of(tmp_path / "results", tmp_path / "sorted") == {"c.jpg": ["pedestrian", "car", "bicycle"]}
    write(tmp_path / "sorted/classes.txt", "van\ncar")
    assert results_of(tmp_path / "results", tmp_path / "sorted") == {"c.jpg": ["car"]}
    assert results_of(tmp_path / "results", root, classes=["person", "car"]) == {"c.jpg": ["car", "person"]}
    write(tmp_path / "results/classes.txt", "person\ncar\nbus\nvan\n")
    assert results_of(tmp_path / "results", root) == {"c.jpg": ["person", "van"]}


def test_results_for_another_folders_image_or_category_are_not_taken(tmp_path, caplog):
    voc_pairs(tmp_path / "cars/val", tmp_path / "cars/val", ["b/1", "b/2"])
    write(tmp_path / "results/a/1.txt", "1,1,5,5,0.9,1,-1,-1\n")
    write(tmp_path / "results/b/2.txt", "1,1,5,5,0.9,2,-1,-1\n1,1,5,5,0.9,0,-1,-1\n")
    assert results_of(tmp_path / "results", tmp_path / "cars") == {"b/2.jpg": ["van"]}
    assert "1 images that are not in this split" in caplog.text and "Passed over 1 rows" in caplog.text
    write(tmp_path / "results/2.txt", "")
    with pytest.raises(UserError, match="a second result file"):
        results_of(tmp_path / "results", tmp_path / "cars")
    with pytest.raises(UserError, match="category 3 is not one"):
        results_of(result_file(tmp_path, {"image_id": 2, "category_id": 3}), tmp_path / "cars")
    with pytest.raises(UserError, match="no results for any image"):
        results_of(result_file(tmp_path, {"image_id": 9}), tmp_path / "cars")


def test_a_detection_in_an_ignored_region_is_no_mistake(root, tmp_path, cli):
    in_region, on_car = {"bbox": [102, 12, 10, 10], "score": 0.9}, {"bbox": [10, 10, 20, 20]}
    results = result_file(tmp_path, *({"image_id": 10, **item} for item in (in_region, on_car)))
    for choice, expected in (("[car]", 1), ("[car,DontCare]", 0.5)):
        cli(
            "eval", f"results={results}", f"data.root={root}", f"data.classes={choice}", "output_dir=out", "plots=false"
        )
        assert read_json("out/metrics.json")["coco"]["per_class"]["car"]["ap50"] == pytest.approx(expected)


def test_predictions_score_alike_on_the_dataset_in_another_class_order(tmp_path, cli):
    turned = tmp_path / "turned"
    shutil.copytree(demo_root() / "images/test", turned / "images/test")
    write(turned / "classes.txt", "person\ntruck\ncar\n")
    for file in (demo_root() / "labels/test").iterdir():
        rows = "".join(f"{2 - int(row[0])}{row[1:]}\n" for row in file.read_text().splitlines())
        write(turned / "labels/test" / file.name, rows)
    data = f"data.root={turned}", "split=test"
    cli("predict", f"checkpoint={TRAINED}", *data, "formats=[visdrone,coco]", "annotate=false", "output_dir=found")
    scores = []
    for source in (f"checkpoint={TRAINED}", "results=found/visdrone", "results=found/coco_results.json"):
        cli("eval", source, *data, "output_dir=out", "plots=false")
        scores.append(read_json("out/metrics.json")["coco"]["ap50"])
    assert scores[0] > 0.5 and scores[1:] == pytest.approx([scores[0]] * 2, abs=2e-3)
