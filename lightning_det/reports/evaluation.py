"""Scoring a predictor on a split, and what that leaves behind: metrics.json, a table and plots."""

import logging
from pathlib import Path
from typing import Any

import numpy as np
from rich.console import Console
from rich.table import Table
from rich.text import Text
from tqdm import tqdm

from lightning_det.data.images import read_image, write_image
from lightning_det.data.loading import require_labels
from lightning_det.data.records import Dataset
from lightning_det.files import write_json
from lightning_det.inference.predictor import Predictor, for_scoring
from lightning_det.inference.settings import PREDICT_CONFIDENCE
from lightning_det.metrics.caps import most_objects
from lightning_det.metrics.curves import mean_or_none
from lightning_det.metrics.errors import SIZES, ErrorAnalysis, analyse_errors
from lightning_det.metrics.outcomes import OUTCOMES_FILE, Outcomes
from lightning_det.metrics.scoring import Evaluation, evaluate
from lightning_det.metrics.tiny import SIDES, score_tiny
from lightning_det.reports.charts import chart, short
from lightning_det.reports.counts import counting_figures, print_counting
from lightning_det.reports.drawing import as_detections, panel, sheet
from lightning_det.reports.fonts import class_caption

log = logging.getLogger(__name__)
COLUMNS = {
    "precision": "P",
    "recall": "R",
    "ap50": "AP50",
    "ap": "AP",
    "ap_small": "small",
    "ap_medium": "medium",
    "ap_large": "large",
}
MOST_CLASSES_PLOTTED = 20
IMAGES_SHOWN = 4
PLOTS = ("precision_recall.png", "confusion_matrix.png", "errors.png", "predictions.jpg", "worst_images.jpg")


class _Progress(tqdm):
    monitor_interval = 0  # tqdm's watchdog thread would outlive the call, in someone else's program


def score_predictor(predictor: Predictor, dataset: Dataset, name: str) -> Evaluation:
    """Runs the predictor on the split `name` under the scoring protocol, with its own sizes, tiles and confidence."""
    dataset.adopt_classes(predictor.class_names)
    split = require_labels(dataset, name)
    predictor = predictor.with_settings(for_scoring(predictor.settings, dataset, name))
    stream = predictor.stream(split, lambda image: predictor.read(image.path))
    detections = list(_Progress(stream, f"Scoring {name}", len(split), unit="image", disable=None))
    return evaluate(dataset, split, detections, predictor.settings.max_detections)


def percent(value: float | None) -> str:
    return "-" if value is None else f"{100 * value:.1f}"


def print_figures(figures: dict[str, Any]) -> None:
    coco = figures["coco"]
    table = Table("class", title=f"{figures['split']}, {figures['images']} images, coco protocol (%)", box=None)
    for heading in ("objects", *COLUMNS.values()):
        table.add_column(heading, justify="right")
    total = {**coco, "objects": sum(row["objects"] for row in coco["per_class"].values())}
    for name, row in [("all", total), *coco["per_class"].items()]:
        table.add_row(Text(name), str(row["objects"]), *(percent(row[key]) for key in COLUMNS))
    Console().print(table)
    sizes = (f"{low} to {high} px {percent(figures['tiny_objects'][key])}" for key, (low, high) in SIDES.items())
    print(f"AP by size: {', '.join(sizes)}")
    for protocol in ("visdrone", "yolov5"):
        if protocol in figures:
            print(
                f"{protocol} protocol: "
                + ", ".join(f"{key} {percent(value)}" for key, value in figures[protocol].items())
            )


def _name(evaluation: Evaluation, label: int) -> str:
    return short(class_caption(evaluation.class_names, label))


def _commonest_classes(evaluation: Evaluation) -> np.ndarray:
    return np.sort(np.argsort(-evaluation.comparison.object_counts(), kind="stable")[:MOST_CLASSES_PLOTTED])


def _plot_precision_recall(evaluation: Evaluation, path: Path) -> None:
    curves, recalls = evaluation.precision_curves, np.linspace(0, 1, 101)
    with chart(path, (8, 5)) as axes:
        labels = [label for label in _commonest_classes(evaluation) if not np.isnan(curves[label, 0])]
        lines = [
            axes.plot(recalls, curves[label], "-" if row < 10 else "--", linewidth=1)[0]
            for row, label in enumerate(labels)
        ]
        lines += axes.plot(recalls, [mean_or_none(column) for column in curves.T], color="black", linewidth=2.5)
        names = [f"{_name(evaluation, label)} {percent(curves[label].mean())}" for label in labels]
        axes.legend(
            lines,
            [*names, f"all {percent(mean_or_none(curves))}"],
            title="AP50",
            loc="upper left",
            bbox_to_anchor=(1, 1),
        )
        axes.set(
            xlabel="Recall",
            ylabel="Precision",
            xlim=(0, 1),
            ylim=(0, 1.02),
            title="Precision and recall at IoU 0.5 (coco)",
        )


def _plot_confusion(evaluation: Evaluation, errors: ErrorAnalysis, confidence: float, path: Path) -> None:
    labels = _commonest_classes(evaluation)
    names = [*(_name(evaluation, label) for label in labels), "background"]
    counts = errors.confusion[np.ix_([*labels, -1], [*labels, -1])]
    shares = counts / counts.sum(1, keepdims=True).clip(min=1)
    with chart(path, (7.5, 7)) as axes:
        axes.imshow(shares, cmap="Blues", vmin=0, vmax=1)
        for row, column in zip(*np.nonzero(counts), strict=True):
            ink = "white" if shares[row, column] > 0.55 else "black"
            axes.text(column, row, counts[row, column], ha="center", va="center", color=ink, fontsize=7)
        axes.set_xticks(range(len(names)), names, rotation=45, ha="right")
        axes.set_yticks(range(len(names)), names)
        axes.set(
            xlabel="Predicted", ylabel="True", title=f"Counts at confidence {confidence:.3g} and IoU 0.5, shaded by row"
        )
        axes.grid(False)


def _plot_errors(errors: ErrorAnalysis, confidence: float, path: Path) -> None:
    with chart(path, (8, 4)) as axes:
        for index, size in enumerate(SIZES):
            counts = [row[size] for row in errors.by_size.values()]
            axes.bar_label(axes.bar(np.arange(len(counts)) + (index - 1) * 0.28, counts, 0.28, label=size), fontsize=7)
        axes.set_xticks(range(len(errors.by_size)), [kind.replace("_", " ") for kind in errors.by_size])
        axes.set(ylabel="Count", title=f"Outcomes by object size, at confidence {confidence:.3g}")
        axes.legend()


def shown_images(evaluation: Evaluation) -> np.ndarray:
    return np.unique(np.linspace(0, len(evaluation.detections) - 1, IMAGES_SHOWN).astype(int))


def display_confidence(evaluation: Evaluation) -> float:
    """The confidence of best F1. Barely trained models have theirs near zero, where pictures show nothing but boxes."""
    scores = evaluation.comparison.scores
    crowded = 2 * evaluation.comparison.object_counts().sum()
    best = evaluation.figures["coco"]["confidence"] if len(scores) else PREDICT_CONFIDENCE
    return float(max(best, scores[crowded])) if len(scores) > crowded else best


def _truth_beside_predictions(evaluation: Evaluation, indices: np.ndarray, confidence: float, path: Path) -> None:
    panels = []
    for index in indices:
        record, found = evaluation.comparison.split[index], evaluation.detections[index]
        image, size = read_image(record.path), min(960, 4 * max(record.width, record.height))
        panels.append(
            panel(image, as_detections(*record.objects(), evaluation.class_names), f"Truth: {record.name}", size, False)
        )
        panels.append(
            panel(image, found[found.scores >= confidence], f"Predicted, confidence {confidence:.3g} or more", size)
        )
    write_image(path, sheet(panels, 2))


def evaluation_files(plots: bool) -> list[str]:
    return ["metrics.json", OUTCOMES_FILE, *(f"plots/{name}" for name in PLOTS if plots)]


def write_evaluation(evaluation: Evaluation, split: str, folder: Path, plots: bool = True) -> dict[str, Any]:
    """Writes `evaluation_files` straight into `folder`, which is the caller's to guard, and prints the figures."""
    confidence = display_confidence(evaluation)
    errors = analyse_errors(evaluation.comparison, confidence)
    figures = {"split": split, **evaluation.figures, "errors": {"confidence": confidence, **errors.by_size}}
    figures["counts"] = counting_figures(evaluation)
    figures["tiny_objects"] = score_tiny(evaluation.comparison, figures["max_detections"])
    Outcomes.of(evaluation.comparison, figures["max_detections"]).save(folder / OUTCOMES_FILE)
    write_json(folder / "metrics.json", figures)
    print_figures(figures)
    print_counting(figures["counts"])
    if (densest := most_objects(evaluation.comparison.split)) > (cap := figures["max_detections"]):
        log.warning("An image has %d objects, and %d detections an image are scored. See max_detections.", densest, cap)
    if plots:
        curves, confusion, outcomes, examples, worst = (folder / "plots" / name for name in PLOTS)
        _plot_precision_recall(evaluation, curves)
        _plot_confusion(evaluation, errors, confidence, confusion)
        _plot_errors(errors, confidence, outcomes)
        _truth_beside_predictions(evaluation, shown_images(evaluation), confidence, examples)
        most_wrong = np.argsort(-errors.per_image, kind="stable")[:IMAGES_SHOWN]
        _truth_beside_predictions(evaluation, most_wrong, confidence, worst)
    return figures
