from pathlib import Path

import numpy as np
import pytest
import torch
from torchmetrics.detection import MeanAveragePrecision

from lightning_det.data.records import Dataset, Split
from lightning_det.metrics import coco, matching
from lightning_det.metrics.errors import analyse_errors
from lightning_det.metrics.metric import DetectionMetric
from lightning_det.metrics.scoring import evaluate
from tests.support import found, truth


def scored(dataset, *detections):
    return evaluate(dataset, dataset.splits["val"], detections)


def noisy_case(crowds):
    rng, images, detections = np.random.default_rng(0), [], []
    for count in (30, 0, 50, 12):
        corners = rng.integers(0, 300, (count, 2))
        boxes, labels = np.c_[corners, corners + rng.integers(5, 150, (count, 2))], rng.integers(0, 3, count)
        images.append(np.c_[boxes, labels, rng.random(count) < crowds])
        guesses = np.r_[np.tile(boxes, (3, 1)), [[1, 1, 50, 50]]] + rng.uniform(-2.4, 2.4, (3 * count + 1, 4))
        classes = np.r_[labels, labels, rng.integers(0, 3, count + 1)]
        detections.append(found(*np.c_[guesses, rng.random(len(guesses)), classes][rng.random(len(guesses)) < 0.5]))
    return truth(*images, classes=3), detections


@pytest.mark.parametrize("objects_a_part", [1000, 4], ids=["whole", "in_parts"])
@pytest.mark.parametrize("crowds", [0, 0.2])
def test_the_metric_equals_torchmetrics(crowds, objects_a_part, monkeypatch):
    monkeypatch.setattr(coco, "OBJECTS_A_PART", objects_a_part)
    monkeypatch.setattr(matching, "DETECTIONS_A_CHUNK", objects_a_part)
    dataset, detections = noisy_case(crowds)
    reference = MeanAveragePrecision(
        class_metrics=True, rec_thresholds=np.linspace(0, 1, 101).tolist(), backend="pycocotools"
    )
    reference.update(
        [{key: torch.from_numpy(getattr(item, key)) for key in ("boxes", "scores", "labels")} for item in detections],
        [
            {"boxes": torch.tensor(x.boxes), "labels": torch.tensor(x.labels), "iscrowd": torch.tensor(x.ignored).int()}
            for x in dataset.splits["val"]
        ],
    )
    metric = DetectionMetric(dataset, "val", 100)
    metric.update([2, 3], detections[2:])
    metric.update([0, 1, 2], detections[:3])
    ours, expected = metric.compute()["coco"], reference.compute()
    for key in ("", "_50", "_75", "_small", "_medium", "_large"):
        assert ours["ap" + key.replace("_50", "50").replace("_75", "75")] == pytest.approx(
            expected[f"map{key}"].item(), abs=1e-5
        )
    assert [row["ap"] for row in ours["per_class"].values()] == pytest.approx(
        expected["map_per_class"].tolist(), abs=1e-5
    )


def test_four_hundred_exact_boxes_score_one():
    boxes = [[20 * x, 20 * y, 20 * x + 10, 20 * y + 10] for x in range(1, 21) for y in range(1, 21)]
    figures = scored(truth([[*box, 0, 0] for box in boxes]), found(*([*box, 0.9, 0] for box in boxes))).figures
    assert [figures["coco"]["ap"], figures["coco"]["recall"], figures["visdrone"]["ap"]] == pytest.approx([1, 1, 1])
    assert figures["yolov5"]["recall"] == 300 / 400


def test_undefined_figures_are_none_and_nothing_found_is_zero():
    figures = scored(truth([[0, 0, 9, 9, 0, 0]]), found()).figures
    assert figures["coco"]["ap"] == figures["visdrone"]["ap"] == figures["yolov5"]["ap"] == 0
    assert figures["coco"]["ap_large"] is None and figures["coco"]["per_class"]["class1"]["ap"] is None


def test_only_the_visdrone_protocol_forgives_ignored_regions():
    dataset = truth([[10, 10, 20, 20, 0, 0], [100, 100, 200, 200, -1, 1]])
    figures = scored(dataset, found([120, 120, 140, 140, 0.9, 0], [10, 10, 20, 20, 0.8, 0])).figures
    assert (figures["coco"]["ap"], figures["visdrone"]["ap"]) == pytest.approx((0.5, 1))


def test_visdrone_weights_classes_by_their_images_and_caps_by_file_order():
    car, bus = [10, 10, 20, 20, 0, 0], [50, 50, 60, 60, 1, 0]
    hit, miss = [10, 10, 20, 20, 0.9, 0], [300, 300, 310, 310, 0.1, 0]
    figures = scored(truth([car, bus], [car], [car]), found(hit), found(hit), found(miss, hit)).figures["visdrone"]
    assert (figures["ap"], figures["ar1"], figures["ar10"]) == pytest.approx((3 / 4, 2 / 4, 3 / 4))


def test_each_kind_of_error_is_counted_by_size():
    objects = [[0, 0, 10, 10, 0, 0], [100, 0, 150, 50, 0, 0], [200, 0, 300, 100, 0, 0], [400, 0, 410, 10, 1, 0]]
    guesses = found(
        [0, 0, 10, 10, 0.9, 0],
        [0, 0, 10, 11, 0.8, 0],
        [100, 0, 150, 50, 0.8, 1],
        [260, 0, 360, 100, 0.8, 0],
        [600, 600, 640, 640, 0.7, 0],
        [400, 0, 410, 10, 0.1, 1],
    )
    errors = analyse_errors(scored(truth(objects), guesses).comparison, 0.25)
    assert {(kind, size): count for kind, row in errors.by_size.items() for size, count in row.items() if count} == {
        ("correct", "small"): 1,
        ("duplicate", "small"): 1,
        ("wrong_class", "medium"): 1,
        ("badly_placed", "large"): 1,
        ("background", "medium"): 1,
        ("missed", "small"): 1,
    }
    assert errors.confusion.tolist() == [[1, 1, 1], [0, 0, 1], [3, 0, 0]]


def grid_of_boxes(count):
    return [[20 * (i % 50), 20 * (i // 50), 20 * (i % 50) + 10, 20 * (i // 50) + 10] for i in range(count)]


@pytest.mark.parametrize(("format", "count"), [("yolo", 400), ("coco", 2180), ("visdrone", 2180)])
def test_perfect_results_score_one_however_dense_the_image(format, count):
    boxes = grid_of_boxes(count)
    dataset, perfect = truth([[*box, 0, 0] for box in boxes], format=format), found(*([*box, 0.9, 0] for box in boxes))
    metric = DetectionMetric(dataset, "val")
    metric.update([0], [perfect])
    for figures in (scored(dataset, perfect).figures, metric.compute()):
        assert [figures["coco"]["ap"], figures["coco"]["recall"], figures["yolov5"]["recall"]] == pytest.approx([1] * 3)
        if format == "visdrone":
            assert figures["visdrone"]["ar500"] == pytest.approx(500 / count)


def test_visdrone_keeps_its_cap_in_any_format():
    dataset = truth([[*box, 0, 0] for box in grid_of_boxes(902)])
    assert scored(dataset, found()).figures["max_detections"] == 500
    renamed = dataset.splits["val"][0]._replace(path=Path("0000001_02999_d_0000005.jpg"))
    assert (
        scored(Dataset("yolo", dataset.class_names, {"val": Split([renamed])}), found()).figures["max_detections"]
        == 500
    )
