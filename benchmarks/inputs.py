"""The work folder: the same real images, labels and weights for every contender."""

from pathlib import Path
from typing import Any

import av
import cv2
import numpy as np
import torch
import yaml
from scipy.special import logit

from benchmarks.measuring import IMAGE_SIZE, LOADER_IMAGES, layers_in_call_order
from lightning_det.building import build_detector
from lightning_det.checkpoint import RAW, Checkpoint
from lightning_det.configuration.arguments import Arguments
from lightning_det.configuration.training import training_settings
from lightning_det.data.frames import Frames
from lightning_det.data.images import read_image, write_image
from lightning_det.data.loading import load_dataset
from lightning_det.data.records import Split
from lightning_det.data.sampler import SampleRequest
from lightning_det.data.samples import FrameSamples
from lightning_det.ops.boxes import to_xywh
from lightning_det.ops.letterbox import padded_batch, resize
from lightning_det.planning import describe, with_anchors
from lightning_det.settings.training import AugmentSettings, TrainSettings

CANDIDATES_AN_IMAGE, FAINT_CANDIDATES_AN_IMAGE = 300, 1500  # above confidence 0.25 and 0.02
# At this size 640 px tiles with 128 px of overlap fit exactly, so both sides cut the same six.
TILED_SIZE, TILED_IMAGES = (1664, 1152), 13
PAN_PIXELS, PAN_STEP = 300, 5


def settings_of(*overrides: str) -> TrainSettings:
    return training_settings(Arguments.parse(overrides))


def write_flight(image: Path, path: Path, size: tuple[int, int], frames: int) -> None:
    """An H.264 video that pans to and fro over a photo."""
    width, height = size
    scene = cv2.resize(read_image(image), (width + PAN_PIXELS, height))
    with av.open(str(path), "w") as container:
        stream: Any = container.add_stream("h264", 30, {"preset": "veryfast"}, width=width, height=height)
        for number in range(frames):
            left = abs(PAN_STEP * number % (2 * PAN_PIXELS) - PAN_PIXELS)
            picture = av.VideoFrame.from_ndarray(np.ascontiguousarray(scene[:, left : left + width], np.uint8), "rgb24")
            container.mux(stream.encode(picture))
        container.mux(stream.encode())


def write_yolo(folder: Path, splits: dict[str, Split], names: list[str]) -> None:
    for name, split in splits.items():
        for kind in ("images", "labels"):
            (folder / kind / name).mkdir(parents=True)
        for image in split:
            (folder / "images" / name / image.name).write_bytes(image.path.read_bytes())
            boxes, labels = image.objects()
            rows = to_xywh(boxes) / ((image.width, image.height) * 2)
            np.savetxt(
                folder / "labels" / name / f"{image.path.stem}.txt",
                np.c_[labels, rows[:, :2] + rows[:, 2:] / 2, rows[:, 2:]],
                "%g",
            )
    (folder / "data.yaml").write_text(
        yaml.safe_dump({"path": str(folder), "names": names, **{name: f"images/{name}" for name in splits}})
    )


def _write_network(experiment: str, images: torch.Tensor, names: list[str], work: Path) -> None:
    """Random weights that behave like trained ones: live statistics and offsets, small boxes, many candidates."""
    torch.manual_seed(0)
    settings = settings_of(f"+experiment={experiment}")
    model = with_anchors(settings, None)
    detector = build_detector(model, len(names)).requires_grad_(False)
    for name, module in detector.named_modules():
        if isinstance(module, torch.nn.BatchNorm2d):
            module.momentum = 1.0
        if name.endswith("offsets"):
            module.weight.normal_(0, 0.02)
    detector(images)
    if experiment == "yolov8n":
        # One class alone fires, since the peer's predict takes one label a box and ours takes several.
        ranked = detector.eval()(images).class_logits[..., 0].flatten().sort(descending=True).values
        confident, faint = (ranked[count * len(images)] for count in (CANDIDATES_AN_IMAGE, FAINT_CANDIDATES_AN_IMAGE))
        gain = (logit(0.25) - logit(0.02)) / (confident - faint)
        for *_, last in detector.head.classes:
            last.weight[0] *= gain
            last.bias[0], last.bias[1:] = (last.bias[0] - confident) * gain + logit(0.25), -30
        prediction = detector(images)
        layers = [layer.state_dict() for layer in layers_in_call_order(detector, images)]
        torch.save(
            {"layers": layers, "images": images, "boxes": prediction.boxes, "scores": prediction.scores()},
            work / "layers.pt",
        )
    weights = {RAW + name: value for name, value in detector.state_dict().items()}
    Checkpoint(model, describe(settings, names), weights).save(work / f"{experiment}.ckpt")


def _write_mosaics(split: Split, count: int, path: Path) -> None:
    samples = FrameSamples(
        Frames(split, split.scales(IMAGE_SIZE)), IMAGE_SIZE, AugmentSettings(mosaic=1, scale=0.5, translate=0.1)
    )
    images, targets = samples.collate([samples[SampleRequest(index, 0, 0, True)] for index in range(count)])
    torch.save({"pixels": images, "boxes": targets.boxes, "labels": targets.labels, "images": targets.images}, path)


def write_inputs(root: Path, work: Path, train_images: int, val_images: int) -> None:
    dataset = load_dataset({"format": "visdrone", "root": str(root)}, ["train", "val"])
    train, val, names = dataset.splits["train"], dataset.splits["val"], dataset.class_names

    def spaced(split: Split, count: int) -> Split:
        return split.subset(np.unique(np.linspace(0, len(split) - 1, count).astype(int)))

    write_yolo(work / "yolo", {"train": spaced(train, train_images), "val": spaced(val, val_images)}, names)
    write_yolo(work / "many", {"train": spaced(train, LOADER_IMAGES), "val": spaced(val, 1)}, names)
    frames = [read_image(image.path) for image in spaced(val, TILED_IMAGES)]
    for index, frame in enumerate(frames):
        write_image(work / f"tiled/{index}.jpg", cv2.resize(frame, TILED_SIZE))
    images = torch.from_numpy(padded_batch([resize(frame, 640, 360) for frame in frames], 32)).permute(0, 3, 1, 2) / 255
    _write_network("yolov8n", images, names, work)
    for experiment in ("smt_yolov5", "aerial_s"):
        _write_network(experiment, images[:2], names, work)
    _write_mosaics(train, 8, work / "mosaics.pt")
    _write_mosaics(train.subset(np.argsort(-np.diff(train.starts))[:16]), 4, work / "dense_mosaics.pt")
