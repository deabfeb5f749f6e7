"""Run this project and its peers in turn, on the same images and threads, and print how many times faster it is."""

import argparse
import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchmarks.contenders import Contender, command, ours, peer, race
from benchmarks.inputs import write_flight, write_inputs
from lightning_det.machine import hardware_name, machine_of

VIDEO_SIZE, VIDEO_FRAMES = (1920, 1080), 300
ONLY_AVX2 = {"ATEN_CPU_CAPABILITY": "avx2", "ONEDNN_MAX_CPU_ISA": "AVX2", "MKL_ENABLE_INSTRUCTIONS": "AVX2"}


def rows(root: Path, reference: Path, repeats: int, smt_batch: int) -> dict[str, list[Contender]]:
    def each_precision(make: Callable[[str], Contender]) -> list[Contender]:
        return [make(precision) for precision in dict.fromkeys([machine_of("cpu").training_precision, "fp32"])]

    source, files = str(root / "VisDrone2019-DET-val/images"), {"root": str(root), "reference": str(reference)}
    training = (
        "train",
        "+experiment=yolov8n",
        "data=yolo",
        "data.root=yolo",
        "trainer.max_epochs=2",
        "trainer.accelerator=cpu",
    )
    predicting = "predict", f"source={source}", "annotate=false", "device=cpu"
    smt: dict[str, Any] = {"experiment": "smt_yolov5", "repeats": repeats}
    return {
        "train": [
            *each_precision(lambda p: command(f"ours, {p}", *training, f"precision={p}")),
            peer("Ultralytics, defaults", "train"),
            peer(
                "Ultralytics, tuned",
                "train",
                cache="ram",
                channels_last=True,
                plots=False,
                deterministic=False,
            ),
        ],
        "smt_step": [
            *each_precision(lambda p: ours(f"ours, {p}", "smt_step", repeats=repeats, batch=smt_batch, precision=p)),
            ours(
                "torchvision's kernel, fp32",
                "smt_step",
                False,
                repeats=repeats,
                batch=smt_batch,
                precision="fp32",
                torchvision=True,
            ),
        ],
        "loader_cached": [
            ours("ours", "loader", repeats=repeats, cache=True),
            peer("Ultralytics", "loader", repeats=repeats, cache=True),
        ],
        "loader_uncached": [
            ours("ours, from the file of frames", "loader_on_disk", repeats=repeats),
            ours("ours, decoding", "loader", repeats=repeats, cache=False),
            ours("ours, decoding nearby partners", "loader", repeats=repeats, cache=False, nearby=True),
            peer("Ultralytics", "loader", repeats=repeats, cache=False),
        ],
        "quick_on_disk": [
            ours("from the file of frames", "quick_steps", repeats=repeats, on_disk=True),
            ours("from memory", "quick_steps", False, repeats=repeats, on_disk=False),
        ],
        "loss": [ours("ours", "loss", repeats=repeats), peer("Ultralytics", "loss", repeats=repeats)],
        "scoring": [
            ours("ours, all protocols", "scoring", repeats=repeats, **files),  # type: ignore[arg-type]
            ours("torchmetrics, coco alone", "scoring", False, repeats=repeats, torchmetrics=True, **files),
        ],
        "predict": [
            *each_precision(lambda p: command(f"ours, {p}", *predicting, "checkpoint=yolov8n.ckpt", f"precision={p}")),
            peer("Ultralytics, defaults", "predict", weights="peer.pt", source=source),
            peer("Ultralytics, tuned", "predict", weights="peer.pt", source=source, batch=4, channels_last=True),
        ],
        "predict_openvino": [
            command("ours", *predicting, "checkpoint=exported/model.xml"),
            peer("Ultralytics", "predict", weights="peer_openvino_model", source=source, imgsz=[384, 640]),
        ],
        "video": [
            *each_precision(
                lambda p: command(
                    f"ours, {p}",
                    "predict",
                    "checkpoint=yolov8n.ckpt",
                    "source=flight.mp4",
                    "device=cpu",
                    f"precision={p}",
                )
            ),
            peer("Ultralytics", "predict", weights="peer.pt", source="flight.mp4", save=True, project="annotated"),
        ],
        "smt_predict": [
            *each_precision(lambda p: ours(f"ours, {p}", "predict", precision=p, **smt)),
            ours("torchvision's kernel, fp32", "predict", False, torchvision=True, **smt),
        ],
        "aerial_predict": [
            ours("aerial_s", "predict", experiment="aerial_s", repeats=repeats),
            ours("SMT-YOLOv5s", "predict", False, **smt),
        ],
        "tiled": [
            *each_precision(lambda p: ours(f"ours, {p}", "tiled", repeats=repeats, precision=p)),
            peer("SAHI, defaults", "tiled", repeats=repeats),
            peer(
                "SAHI, tuned",
                "tiled",
                repeats=repeats,
                batch_size=6,
                postprocess_type="NMS",
                postprocess_match_metric="IOU",
            ),
        ],
        "winograd": [
            replace(ours(name, "avx2_step", used, repeats=repeats, with_winograd=used), environment=ONLY_AVX2)
            for name, used in {"with Winograd": True, "oneDNN's convolution": False}.items()
        ],
        "diou_nms": [
            ours("ours, DIoU", "diou_nms", repeats=repeats, reference=str(reference)),
            ours(
                "torchvision's batched_nms",
                "diou_nms",
                False,
                repeats=repeats,
                reference=str(reference),
                torchvision=True,
            ),
        ],
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--data", type=Path, required=True, help="VisDrone's train and val folders")
    parser.add_argument(
        "--reference", type=Path, default=Path("../shared/reference"), help="detections.tar.gz and yolov5n-visdrone.pt"
    )
    parser.add_argument("--rows", nargs="+", choices=list(rows(Path(), Path(), 1, 1)), help="by default all")
    parser.add_argument("--repeats", type=int, default=3)
    parser.add_argument("--train-images", type=int, default=96)
    parser.add_argument("--val-images", type=int, default=32)
    parser.add_argument("--smt-batch", type=int, default=1)
    options = parser.parse_args()
    every = rows(options.data.resolve(), options.reference.resolve(), options.repeats, options.smt_batch)
    chosen = {name: every[name] for name in options.rows or every}
    with tempfile.TemporaryDirectory() as folder:
        write_inputs(options.data, work := Path(folder), options.train_images, options.val_images)
        if any("benchmarks.peers" in contender.command for row in chosen.values() for contender in row):
            peer("set-up", "set_up", openvino="predict_openvino" in chosen).run(work)
        if "predict_openvino" in chosen:
            command("export", "export", "checkpoint=yolov8n.ckpt", "format=openvino", "output_dir=exported").run(work)
        if "video" in chosen:
            write_flight(min((work / "yolo/images/val").iterdir()), work / "flight.mp4", VIDEO_SIZE, VIDEO_FRAMES)
        hardware = hardware_name(machine_of("cpu"))
        print(f"{hardware}. Medians of {options.repeats}; a range sets the extremes against each other.")
        for name, contenders in chosen.items():
            race(name, contenders, options.repeats, work)


if __name__ == "__main__":
    main()
