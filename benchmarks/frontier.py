"""Accuracy against time on VisDrone val: the shipped weights, beside a YOLOv5n on whole frames and through SAHI."""

import argparse
import statistics
import tempfile
from contextlib import chdir
from pathlib import Path
from typing import NamedTuple

from benchmarks.contenders import REPOSITORY, SHIPPED, command, peer
from benchmarks.measuring import seconds_of
from lightning_det import Predictor, evaluate
from lightning_det.host import keep_freed_memory
from lightning_det.machine import hardware_name, machine_of
from lightning_det.reports.charts import chart

SIZES = (704, 1024, 1440)
TIMED_EVERY = 16


class Point(NamedTuple):
    series: str
    label: str
    milliseconds: float  # a frame, from its file to its detections at confidence 0.25
    ap50: float


def _ap50(root: Path, *words: str) -> float:
    return 100 * evaluate(*words, f"data.root={root}", "plots=false")["coco"]["ap50"]


def _milliseconds(seconds: list[float], files: list[Path]) -> float:
    return 1000 * statistics.median(seconds) / len(files)


def measure(root: Path, reference: Path, work: Path, repeats: int) -> list[Point]:
    files = sorted((root / "VisDrone2019-DET-val/images").iterdir())
    timed = files[::TIMED_EVERY]

    def point(series: str, label: str, weights: Path, size: int) -> Point:
        predictor = Predictor.load(weights, "cpu", image_size=size)
        seconds = seconds_of(lambda: predictor(timed), repeats, lambda: predictor(timed[:4]))
        ap50 = _ap50(root, f"checkpoint={weights}", f"data.image_size={size}", "device=cpu")
        return Point(series, label, _milliseconds(seconds, timed), ap50)

    int8 = "format=openvino", "int8=true", f"data.root={root}", "calibration_images=32", "output_dir=int8"
    command("INT8", "export", f"checkpoint={SHIPPED}", *int8).run(work)
    command("program", "export", f"checkpoint={reference}", "format=torch", "output_dir=program").run(work)
    sahi = peer("SAHI", "sahi_yolov5", repeats=repeats, files=list(map(str, files)), every=TIMED_EVERY)
    sahi.run(work)
    return [
        *(point("Shipped weights", f"{size} px", SHIPPED, size) for size in SIZES),
        point("Shipped weights, OpenVINO INT8", f"{SIZES[-1]} px", work / "int8/model.xml", SIZES[-1]),
        point("YOLOv5n", "whole frame", reference, 640),
        Point("YOLOv5n", "through SAHI", _milliseconds(sahi.seconds, timed), _ap50(root, "results=sahi")),
    ]


def draw(points: list[Point], path: Path) -> None:
    with chart(path, (6.4, 3.4)) as axes:
        for series in dict.fromkeys(point.series for point in points):
            own = [point for point in points if point.series == series]
            axes.plot([point.milliseconds for point in own], [point.ap50 for point in own], "o-", label=series)
            # A lone point lies above the others' lines.
            offset = (5, -11) if len(own) > 1 else (-16, 7)
            for point in own:
                axes.annotate(point.label, (point.milliseconds, point.ap50), xytext=offset, textcoords="offset points")
        axes.margins(0.15)
        axes.set(xlabel="Milliseconds a frame, on the CPU", ylabel="AP50 on VisDrone val (coco)")
        axes.set_xlim(0, 1.25 * max(point.milliseconds for point in points))
        axes.legend(loc="lower right")


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="VisDrone's train and val folders")
    parser.add_argument("--reference", type=Path, default=Path("../shared/reference/yolov5n-visdrone.pt"))
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--chart", type=Path, default=REPOSITORY / "docs/accuracy-for-time.png")
    options = parser.parse_args()
    root, reference = options.data.resolve(), options.reference.resolve()
    keep_freed_memory()
    with tempfile.TemporaryDirectory() as folder, chdir(folder):
        points = measure(root, reference, Path(folder), options.repeats)
    print(hardware_name(machine_of("cpu")))
    for point in points:
        print(f"{point.series}, {point.label}: {point.milliseconds:.1f} ms, {point.ap50:.1f} AP50")
    draw(points, options.chart)


if __name__ == "__main__":
    main()
