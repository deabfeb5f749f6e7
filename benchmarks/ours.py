"""This project's side of the benchmarks that time one part rather than a whole command."""

import tarfile
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

import numpy as np
import torch

from benchmarks.inputs import settings_of
from benchmarks.loaders import loader, loader_on_disk, quick_steps
from benchmarks.measuring import BATCH, IMAGE_SIZE, added_memory, seconds_of, serve
from lightning_det import Predictor
from lightning_det.building import build_detector
from lightning_det.checkpoint import load_checkpoint
from lightning_det.configuration.instantiating import make_loss
from lightning_det.data.images import read_image
from lightning_det.data.loading import load_dataset
from lightning_det.data.results import read_results
from lightning_det.host import keep_freed_memory
from lightning_det.inference.predictor import settings_for
from lightning_det.inference.torch_runtime import DTYPES, TorchRuntime
from lightning_det.inference.views import prepare
from lightning_det.machine import choices_of, machine_of
from lightning_det.metrics.scoring import evaluate
from lightning_det.models import Detector
from lightning_det.models.blocks.dyhead import DeformableConv
from lightning_det.models.heads.distribution import decode_sides
from lightning_det.models.heads.grid import cell_geometry
from lightning_det.models.passes import BoxesAndScores
from lightning_det.ops.letterbox import padded_batch
from lightning_det.ops.nms import nms
from lightning_det.structures import Targets
from lightning_det.training.optimizers import GroupedOptimizer


def on_torchvision(detector: Detector) -> Detector:
    from torchvision.ops import deform_conv2d

    for module in detector.modules():
        if isinstance(module, DeformableConv):
            module.operator = lambda x, offset, mask, weight, stride: deform_conv2d(
                x, offset, weight, None, stride, 1, 1, mask
            )
    return detector


def stored_batch(file: str, count: int) -> tuple[torch.Tensor, Targets]:
    stored = torch.load(file)
    kept = stored["images"] < count
    return stored["pixels"][:count], Targets(*(stored[key][kept] for key in ("boxes", "labels", "images")))


def smt_step(
    repeats: int, batch: int, torchvision: bool = False, precision: str = "auto", device: str = "cpu"
) -> dict[str, Any]:
    settings = settings_of("+experiment=smt_yolov5")
    detector = load_checkpoint("smt_yolov5.ckpt").detector().train().to(device)
    images, targets = stored_batch("mosaics.pt", batch)
    if torchvision:
        detector, images = on_torchvision(detector), images.contiguous()
    else:
        keep_freed_memory()
        detector = detector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
    precision = machine_of(device).precision(precision, training=True)
    loss = make_loss(settings.loss, detector)
    kernel = machine_of(device).optimizer_options(precision)
    optimizer = GroupedOptimizer(settings.optimizer, kernel)(detector.named_parameters())

    def step(size: int = IMAGE_SIZE) -> None:
        with torch.autocast(device, DTYPES[precision], precision != "fp32"):
            prediction = detector(images[:, :, :size, :size].to(device))
        torch.autograd.backward(list(loss(prediction, targets).values()))
        optimizer.step()
        optimizer.zero_grad()
        if device == "cuda":
            torch.cuda.synchronize()

    times = seconds_of(step, repeats, (lambda: step(64)) if torchvision and device == "cpu" else None)
    return {"seconds": times} | ({"bytes": torch.cuda.max_memory_reserved()} if device == "cuda" else {})


def predict(experiment: str, repeats: int, torchvision: bool = False, precision: str = "auto") -> dict[str, Any]:
    files = sorted(Path("yolo/images/val").iterdir())[:7]
    if not torchvision:
        keep_freed_memory()
        predictor = Predictor.load(f"{experiment}.ckpt", "cpu", precision)
        return {"seconds": seconds_of(lambda: predictor(files), repeats)}
    checkpoint = load_checkpoint(f"{experiment}.ckpt")
    network, description = BoxesAndScores(on_torchvision(checkpoint.detector().fused())), checkpoint.description
    plain = Predictor(
        TorchRuntime(lambda images: network(images.contiguous()), "cpu", "fp32"),
        description.class_names,
        settings_for(description),
    )
    return {
        "seconds": seconds_of(
            lambda: [plain(file) for file in files], repeats, lambda: plain(np.zeros((32, 640, 3), np.uint8))
        )
    }


def avx2_step(repeats: int, with_winograd: bool) -> dict[str, Any]:
    """YOLOv8n's training step in fp32. The caller limits the libraries to AVX2."""
    keep_freed_memory()
    settings = settings_of("+experiment=yolov8n")
    detector = build_detector(asdict(settings.model), 10).to(memory_format=torch.channels_last)
    criterion, (images, targets) = make_loss(settings.loss, detector), stored_batch("mosaics.pt", 2)
    with choices_of(replace(machine_of("cpu"), cpu_kernels=with_winograd)):
        times = seconds_of(
            lambda: torch.autograd.backward(list(criterion(detector(images), targets).values())), repeats
        )
    return {"seconds": times}


def loss(repeats: int) -> dict[str, Any]:
    settings = settings_of("+experiment=yolov8n", "model.levels=[2,3,4,5]")
    images, targets = stored_batch("dense_mosaics.pt", BATCH)
    detector = build_detector(asdict(settings.model), 10)
    with torch.no_grad():
        prediction = detector(images)
    leaves = [prediction.class_logits.requires_grad_(), prediction.side_logits.requires_grad_()]
    criterion = make_loss(settings.loss, detector)

    def work() -> None:
        # The head decodes the boxes here and the loss does there, so decoding counts on both sides.
        prediction.boxes = decode_sides(prediction.side_logits, *cell_geometry(prediction.grids, images.device), 0)
        torch.autograd.grad(list(criterion(prediction, targets).values()), leaves)

    return {"bytes": added_memory(work), "seconds": seconds_of(work, repeats), "note": f"{len(targets.labels)} boxes"}


def scoring(repeats: int, root: str, reference: str, torchmetrics: bool = False) -> dict[str, Any]:
    with tarfile.open(Path(reference, "detections.tar.gz")) as archive:
        archive.extractall(filter="data")
    dataset = load_dataset({"format": "visdrone", "root": root}, ["val"])
    split = dataset.splits["val"]
    detections = read_results(Path("detections"), dataset, split)
    if not torchmetrics:
        return {"seconds": seconds_of(lambda: evaluate(dataset, split, detections), repeats)}
    from torchmetrics.detection import MeanAveragePrecision

    def work() -> None:
        metric = MeanAveragePrecision(max_detection_thresholds=[1, 10, 500])
        found = [
            {key: torch.from_numpy(getattr(item, key)) for key in ("boxes", "scores", "labels")} for item in detections
        ]
        metric.update(
            found,
            [dict(zip(("boxes", "labels"), map(torch.from_numpy, image.objects()), strict=True)) for image in split],
        )
        metric.compute()

    return {"seconds": seconds_of(work, repeats, lambda: None)}


def diou_nms(repeats: int, reference: str, torchvision: bool = False) -> dict[str, Any]:
    from torchvision.ops import batched_nms

    predictor, cases = Predictor.load(Path(reference, "yolov5n-visdrone.pt"), "cpu"), []
    for file in sorted(Path("yolo/images/val").iterdir())[:10]:
        frame = prepare(read_image(file), predictor.settings)
        boxes, scores = (array[0] for array in predictor.runtime(padded_batch([frame.pixels(frame.views[0])], 32), 0))
        rows, labels = np.divmod(np.argpartition(-scores, 10_000, axis=None)[:10_000], scores.shape[1])
        cases.append((boxes[rows], scores[rows, labels], labels))
    if torchvision:
        return {
            "seconds": seconds_of(lambda: [batched_nms(*map(torch.from_numpy, case), 0.6) for case in cases], repeats)
        }
    return {"seconds": seconds_of(lambda: [nms(*case, 0.6, "diou") for case in cases], repeats)}


def tiled(repeats: int, precision: str = "auto") -> dict[str, Any]:
    keep_freed_memory()
    predictor = Predictor.load("yolov8n.ckpt", "cpu", precision, tiling={"size": 640, "overlap": 128, "scales": [1.0]})
    return {"seconds": seconds_of(lambda: predictor(sorted(Path("tiled").iterdir())), repeats)}


if __name__ == "__main__":
    tasks = smt_step, predict, loader, loader_on_disk, quick_steps, avx2_step, loss, scoring, diou_nms, tiled
    serve({task.__name__: task for task in tasks})
