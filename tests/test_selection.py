"""Which of a network's candidates become detections."""

import json
from contextlib import nullcontext
from dataclasses import replace
from pathlib import Path

import numpy as np
import pytest

from lightning_det import Predictor
from lightning_det.data.images import write_image
from lightning_det.description import Description
from lightning_det.inference import predictor as predictor_module
from lightning_det.machine import CPU
from tests.support import read_json

NAMES = ["car", "van", "people", "motor"]
IMAGE = np.zeros((1024, 1024, 3), np.uint8)
STREET = [
    [100, 100, 160, 130, 0.6, 0.4, 0, 0],  # one vehicle, of either class
    [102, 101, 160, 131, 0.3, 0.5, 0, 0],
    [300, 300, 320, 330, 0, 0, 0.7, 0],  # a rider, at IoU 0.65 with the motorbike
    [300, 304, 320, 340, 0, 0, 0, 0.8],
    [500, 500, 560, 530, 0.1, 0.45, 0, 0],
]
CROWD = [[8 * x, 8 * y, 8 * x + 6, 8 * y + 6, 0.9, 0.3, 0, 0] for x in range(110) for y in range(110)]


class Fixed:
    """Stands in for a network that always gives these rows of a box and its class scores."""

    machine = CPU

    def __init__(self, rows):
        self.rows = np.array(rows, np.float32)

    def __call__(self, batch, rows_needed, above=1):
        rows = np.tile(self.rows, (len(batch), 1, 1))
        return rows[..., :4], rows[..., 4:]

    def shared_by(self, workers):
        return nullcontext(self)


@pytest.fixture
def network(monkeypatch):
    def use(rows, description=None):
        opened = Fixed(rows), description or Description(NAMES, 1024, 32)
        monkeypatch.setattr(predictor_module, "open_runtime", lambda *_: opened)
        write_image(Path("a.png"), IMAGE)

    return use


def predicted(cli, *options):
    cli("predict", "checkpoint=any", "source=a.png", "output_dir=out", "annotate=false", *options)
    return [row["name"] for row in read_json("out/detections.json")[0]["detections"]]


@pytest.mark.parametrize(
    "options", [{}, {"tiling": {"scales": [1.0], "whole_frame": False, "size": 1024}}, {"iou": 0.5}]
)
def test_an_object_has_one_label_and_a_rider_is_two_objects(options, network):
    network(STREET)
    assert Predictor.load("any", **options)(IMAGE).names == ["motor", "people", "car", "van"]
    assert Predictor.load("any", multi_label=True, **options)(IMAGE).names == ["motor", "people", "car", "van", "van"]


@pytest.mark.parametrize(
    ("names", "bottom", "count"),
    [
        (["people", "motor"], 336, 2),  # IoU 0.83
        (["Motorcycle", "Person"], 336, 2),
        (["people", "motor"], 331, 1),  # one box
        (["people", "pedestrian"], 336, 1),
        (["bicycle", "motor"], 336, 1),
        (["a", "b"], 336, 1),
        (["a", "b"], 346, 2),  # IoU 0.65
    ],
)
def test_a_rider_may_overlap_more_than_other_neighbours(names, bottom, count, network):
    rows = [[300, 300, 320, 330, 0.7, 0, 0, 0], [300, 300, 320, bottom, 0, 0.8, 0, 0]]
    elsewhere = [[0, 0, 9, 9, 0, 0, 0.9, 0], [50, 0, 59, 9, 0, 0, 0, 0.9]]
    network([*rows, *elsewhere], Description([*names, "rider", "horse"], 1024, 32))
    assert len(Predictor.load("any")(IMAGE)) == count + len(elsewhere)


def test_fused_passes_give_one_label_too(network):
    network([[492, 100, 532, 130, 0.6, 0.5, 0, 0]])  # in the middle, so that its mirror image is itself
    found = Predictor.load("any", flip=True)(IMAGE)
    assert found.names == ["car"] and found.scores == pytest.approx([0.6])


@pytest.mark.parametrize("formats", ["[]", "[coco,visdrone]"])
def test_what_people_read_does_not_depend_on_the_formats(formats, network, cli):
    network(STREET)
    assert predicted(cli, f"formats={formats}") == ["motor", "people", "car", "van"]
    assert predicted(cli, f"formats={formats}", "classes=van") == ["van"]
    assert predicted(cli, f"formats={formats}", "max_detections=3") == ["motor", "people", "car"]
    assert predicted(cli, f"formats={formats}", "multi_label=true").count("van") == 2


def test_submissions_keep_every_label(network, cli):
    network(STREET)
    predicted(cli, "formats=[coco,visdrone]")
    scores = [0.8, 0.7, 0.6, 0.5, 0.45, 0.1]
    assert [row["score"] for row in read_json("out/coco_results.json")] == pytest.approx(scores)
    assert np.loadtxt("out/visdrone/a.txt", delimiter=",")[:, 4] == pytest.approx(scores)


@pytest.mark.parametrize("formats", ["[]", "[visdrone]"])
def test_predict_drops_nothing_above_its_confidence(formats, network, cli):
    network(CROWD)
    assert predicted(cli, f"formats={formats}") == ["car"] * 12_100
    assert len(predicted(cli, f"formats={formats}", "max_candidates=10000")) == 10_000


def write_coco(root, names, boxes):
    write_image(Path(root, "val/a.png"), IMAGE)
    document = {
        "images": [{"id": 1, "file_name": "a.png", "width": 1024, "height": 1024}],
        "categories": [{"id": index + 1, "name": name} for index, name in enumerate(names)],
        "annotations": [
            {"image_id": 1, "category_id": names.index(name) + 1, "bbox": [a, b, x - a, y - b]}
            for a, b, x, y, name in boxes
        ],
    }
    Path(root, "val/instances.json").write_text(json.dumps(document))


def scored(cli, *options):
    cli("eval", "data.root=set", "output_dir=scored", "plots=false", *options)
    return read_json("scored/metrics.json")["coco"]


def test_eval_scores_all_of_a_dense_image(network, cli):
    network(CROWD)
    write_coco("set", NAMES, [[*row[:4], "car"] for row in CROWD])
    assert scored(cli, "checkpoint=any")["ap"] == pytest.approx(1)
    assert scored(cli, "checkpoint=any", "max_detections=500")["ap"] == pytest.approx(500 / 12_100, abs=0.01)


def test_classes_are_matched_by_name_in_a_file_that_lacks_some(network, cli):
    network(STREET)
    write_coco("set", ["motor", "van"], [[300, 304, 320, 340, "motor"], [102, 101, 160, 131, "van"]])
    cli("predict", "checkpoint=any", "data.root=set", "split=val", "formats=coco", "output_dir=out")
    ids = {row["category_name"]: row["category_id"] for row in read_json("out/coco_results.json")}
    assert (ids["motor"], ids["van"]) == (1, 2) and len(set(ids.values())) == 4
    for source in ("checkpoint=any", "results=out/coco_results.json"):
        figures = scored(cli, source)
        assert [figures["ap"], figures["per_class"]["van"]["ap"]] == pytest.approx([1, 1])


@pytest.mark.parametrize(
    ("words", "expected"),
    [
        ("[Lastkraftwägen]", ["Lastkraftwägen"]),
        ("汽车,Lastkraftwägen", ["汽车", "Lastkraftwägen"]),
        ("[traffic cone, 汽车]", ["traffic cone", "汽车"]),
        ("Motor", ["motor"]),
        ("[3]", ["motor"]),
    ],
)
def test_classes_are_taken_as_people_type_them(words, expected, network, cli):
    network(
        STREET, replace(Description(NAMES, 1024, 32), class_names=["汽车", "Lastkraftwägen", "traffic cone", "motor"])
    )
    assert predicted(cli, f"classes={words}") == expected
    assert "Did you mean 'motor'" in cli.refused("predict", "checkpoint=any", "source=a.png", "classes=motro")
