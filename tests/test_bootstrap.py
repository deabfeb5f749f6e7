"""The paired bootstrap and the size classes, on simulated detections."""

from pathlib import Path

import numpy as np
import pytest
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval

from lightning_det.data.records import Dataset, LabelledImage, Split
from lightning_det.metrics import bootstrap
from lightning_det.metrics.outcomes import Outcomes, sequences_of
from lightning_det.metrics.scoring import evaluate
from lightning_det.metrics.tiny import score_tiny
from tests.support import found, truth
from tests.test_metrics import noisy_case, scored

CLASS_SHARES = [0.6, 0.3, 0.1]


def simulated_pair(rng, count):
    """Two detectors on `count` sequences, which differ in size, in difficulty, and in which detector they suit."""
    sizes = np.ceil(rng.lognormal(4, 0.8, count)).astype(int)
    sequences = np.repeat(np.arange(count), sizes)
    labels = rng.choice(3, len(sequences), p=CLASS_SHARES)
    objects = np.bincount(3 * sequences + labels, minlength=3 * count).reshape(count, 3)
    ease = rng.normal(0, 0.6, count)[sequences] + rng.normal(0, 1, len(sequences))
    pair = []
    for skill in (1.0, 1.3):
        scores = skill + ease + rng.normal(0, 0.25, count)[sequences] + rng.normal(0, 0.5, len(ease))
        is_found, is_tight = scores > 0, scores + rng.normal(0, 1, len(ease)) > 1.5
        # Each object also draws a false alarm of its class.
        kept = np.r_[is_found, np.ones(len(ease), bool)]
        order = np.flatnonzero(kept)[np.argsort(-np.r_[scores, rng.normal(0, 1, len(ease))][kept])]
        hits = np.pad([is_found, is_found & is_tight], ((0, 0), (0, len(ease))))
        pair.append(
            Outcomes("", True, objects, np.tile(sequences, 2)[order], np.tile(labels, 2)[order], hits[:, order])
        )
    return pair


def plain_ap(outcomes):
    """AP50 and AP by COCO's definition, with none of the bootstrap's code."""
    table = np.zeros((len(outcomes.hits), 3))
    for threshold, label in np.ndindex(table.shape):
        total = outcomes.hits[threshold, outcomes.labels == label].cumsum()
        best = np.maximum.accumulate((total / np.arange(1, len(total) + 1))[::-1])[::-1]
        places = np.searchsorted(total / outcomes.objects[:, label].sum(), np.linspace(0, 1, 101))
        table[threshold, label] = np.r_[best, 0][places].mean()
    return np.array([table[0].mean(), table.mean()])


@pytest.mark.parametrize(
    ("count", "trials", "lowest", "highest"),
    [
        (20, 150, 0.89, 0.995),
        *(pytest.param(count, 1000, 0.93, 0.98, marks=pytest.mark.long) for count in (10, 20, 76)),
    ],
)
def test_the_interval_covers_the_truth_95_times_in_100(count, trials, lowest, highest, monkeypatch):
    monkeypatch.setattr(bootstrap, "DRAWS", 200)
    rng = np.random.default_rng(count)
    worse, better = simulated_pair(rng, 20_000)
    true_change, covered = plain_ap(better) - plain_ap(worse), []
    for _ in range(trials):
        worse, better = simulated_pair(rng, count)
        before, after = bootstrap.resampled_ap(worse), bootstrap.resampled_ap(better)
        margins = [bootstrap.half_width(after[key] - before[key], better) for key in ("ap50", "ap")]
        covered.append(np.abs(plain_ap(better) - plain_ap(worse) - true_change) <= margins)
    print(count, "sequences: coverage", coverage := np.mean(covered, 0))
    assert lowest <= coverage.min() and coverage.max() <= highest


def scenes_and_detections(seed, error, count=8):
    """Two frames each of `count` VisDrone sequences, and detections that are off by about `error` px."""
    layout, rng, images, detections = np.random.default_rng(0), np.random.default_rng(seed), [], []
    for index in range(2 * count):
        corners = layout.uniform(0, 900, (60, 2))
        boxes = np.c_[corners, corners + layout.uniform(3, 40, (60, 1))].astype(np.float32)
        labels, name = layout.integers(0, 2, 60), f"{index // 2:07}_{index:05}_d_0000001.jpg"
        images.append(LabelledImage(Path(name), name, name, 1000, 1000, boxes, labels, np.zeros(60, bool)))
        guesses = np.tile(boxes, (2, 1)) + np.tile(rng.normal(0, error, (120, 2)), 2)
        detections.append(found(*np.c_[guesses, rng.random(120), np.tile(labels, 2)]))
    return Dataset("visdrone", ["car", "van"], {"val": Split(images)}), detections


def test_a_draw_scores_as_the_scorer_does_on_those_sequences():
    dataset, detections = scenes_and_detections(0, 2)
    Outcomes.of(scored(dataset, *detections).comparison, 500).save(Path("outcomes.npz"))
    weights = np.array([3, 0, 1, 0, 0, 2, 1, 1])
    indices = np.repeat(np.arange(16), weights.repeat(2))
    expected = evaluate(dataset, dataset.splits["val"].subset(indices), [detections[i] for i in indices]).figures
    ours = bootstrap.weighted_ap(Outcomes.load(Path("outcomes.npz")), weights[None])[0]
    # The scorer reads the curve at 101 recalls, which adds up to 1 / 101 to its area.
    assert (ours[0], ours.mean()) == pytest.approx((expected["coco"]["ap50"], expected["coco"]["ap"]), abs=0.01)


def test_detections_in_crowds_count_for_nothing_and_no_detections_score_nothing():
    dataset = truth([[0, 0, 10, 10, 0, 0], [100, 100, 200, 200, 0, 1]], format="coco")
    for rows, expected in ([[110, 110, 120, 120, 0.9, 0], [0, 0, 10, 10, 0.5, 0]], 1), ([], 0):
        outcomes = Outcomes.of(scored(dataset, found(*rows)).comparison, 500)
        assert bootstrap.weighted_ap(outcomes, np.ones((1, 1))).tolist() == [[expected] * 10]
        assert not bootstrap.can_resample(outcomes)


def test_sequences_follow_the_names_or_else_their_order():
    sequences, named = sequences_of([f"{video}/{frame}.jpg" for video in "abcdef" for frame in range(3)])
    assert named and sequences.tolist() == np.arange(6).repeat(3).tolist()
    sequences, named = sequences_of([f"frame{number}.jpg" for number in reversed(range(60))])
    assert not named and sequences.tolist() == np.arange(20).repeat(3)[::-1].tolist()


def test_size_classes_equal_pycocotools_with_ai_tods_ranges():
    dataset, detections = scenes_and_detections(0, 1, count=2)
    images, known, guesses = list(dataset.splits["val"]), COCO(), []

    def entry(image, box, label):
        left, top, right, bottom = map(float, box)
        size = [right - left, bottom - top]
        return {"image_id": image, "category_id": int(label), "bbox": [left, top, *size], "area": size[0] * size[1]}

    objects = [entry(index, *row) for index, image in enumerate(images) for row in zip(*image.objects(), strict=True)]
    for index, item in enumerate(detections):
        rows = zip(item.boxes, item.labels, item.scores, strict=True)
        guesses += [entry(index, box, label) | {"score": float(score)} for box, label, score in rows]
    known.dataset = {
        "info": {},
        "images": [{"id": index} for index in range(len(images))],
        "categories": [{"id": 0}, {"id": 1}],
        "annotations": [item | {"id": number, "iscrowd": 0} for number, item in enumerate(objects, 1)],
    }
    known.createIndex()
    reference = COCOeval(known, known.loadRes(guesses), "bbox")
    reference.params.areaRng, reference.params.maxDets = [[4, 64], [64, 256], [256, 1024]], [500]
    reference.evaluate()
    reference.accumulate()
    ours = score_tiny(scored(dataset, *detections).comparison, 500)
    assert list(ours.values()) == pytest.approx(reference.eval["precision"].mean((0, 1, 2, 4)), abs=1e-6)


def test_a_size_class_without_objects_is_undefined():
    dataset, detections = noisy_case(0)
    assert score_tiny(scored(dataset, *detections).comparison, 500)["ap_very_tiny"] is None
