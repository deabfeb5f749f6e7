"""The peers' side, through their public interfaces. This runs in their own environment, offline."""

import itertools
import os
import shutil
from pathlib import Path
from typing import Any

from benchmarks.measuring import (
    BATCH,
    IMAGE_SIZE,
    LOADER_BATCHES,
    SPARE_SECONDS,
    added_memory,
    layers_in_call_order,
    process_age,
    seconds_of,
    serve,
)

SAHI_SCORING_CONFIDENCE = 0.01
THREADS = len(os.sched_getaffinity(0))
os.environ |= {
    "YOLO_OFFLINE": "1",
    "YOLO_AUTOINSTALL": "0",
    "YOLO_CONFIG_DIR": os.getcwd(),
    "OMP_NUM_THREADS": str(THREADS),
}

import torch  # noqa: E402
import ultralytics.data.utils  # noqa: E402
import ultralytics.nn.tasks  # noqa: E402
import ultralytics.utils.torch_utils  # noqa: E402

# Ultralytics would give torch one thread fewer than there are cores.
ultralytics.utils.torch_utils.NUM_THREADS = THREADS


def _assert_threads(*_: Any) -> None:
    assert torch.get_num_threads() == THREADS, f"the peer ran on {torch.get_num_threads()} threads"


def _stay_offline() -> None:
    import matplotlib

    ultralytics.settings.update(sync=False)
    # With a font in place, it does not try to download one.
    shutil.copyfile(
        Path(matplotlib.get_data_path(), "fonts/ttf/DejaVuSans.ttf"), ultralytics.utils.USER_CONFIG_DIR / "Arial.ttf"
    )


def set_up(openvino: bool) -> None:
    """Give its YOLOv8n our weights, and check that the two then compute the same."""
    _stay_offline()
    stored, network = torch.load("layers.pt"), ultralytics.nn.tasks.DetectionModel("yolov8n.yaml", nc=10).eval()
    for layer, state in zip(layers_in_call_order(network, stored["images"]), stored["layers"], strict=False):
        layer.load_state_dict(state)
    output = network(stored["images"])[0].mT
    torch.testing.assert_close(output[..., 4:], stored["scores"], atol=1e-3, rtol=0)
    torch.testing.assert_close(ultralytics.utils.ops.xywh2xyxy(output[..., :4]), stored["boxes"], atol=0.1, rtol=0)
    torch.save({"model": network, "train_args": {}}, "peer.pt")
    if openvino:
        ultralytics.YOLO("peer.pt").export(format="openvino", imgsz=(384, IMAGE_SIZE))


def train(callbacks: dict[str, Any] | None = None, **options: Any) -> None:
    model = ultralytics.YOLO("yolov8n.yaml")
    for event, callback in [("on_train_batch_end", _assert_threads), *(callbacks or {}).items()]:
        model.add_callback(event, callback)
    model.train(
        data="yolo/data.yaml",
        epochs=2,
        imgsz=IMAGE_SIZE,
        batch=BATCH,
        device="cpu",
        project=os.getcwd(),
        pretrained=False,
        **options,
    )


def race(seed: int, seconds: float) -> None:
    """Tuned for a short budget: AdamW, an update for every batch, a short warm-up, no validation.

    It trains in fp32, as it refuses bf16 on a CPU.
    """
    _stay_offline()

    def start(trainer: Any) -> None:
        trainer.args.time = (seconds - process_age() - SPARE_SECONDS) / 3600

    def stepped(_: Any) -> None:
        Path("seconds.txt").write_text(f"{process_age():.1f}")

    def save(trainer: Any) -> None:
        network, images = trainer.ema.ema.float().eval(), torch.rand(1, 3, 64, 64)
        with torch.no_grad():
            layers = [layer.state_dict() for layer in layers_in_call_order(network, images)]
            torch.save({"layers": layers, "images": images, "scores": network(images)[0].mT[..., 4:]}, "layers.pt")

    train(
        {"on_train_start": start, "on_train_batch_end": stepped, "on_train_end": save},
        seed=seed,
        time=seconds / 3600,
        optimizer="AdamW",
        lr0=0.002,
        nbs=BATCH,
        warmup_epochs=0.25,
        warmup_bias_lr=0.0,
        val=False,
        cache="ram",
        channels_last=True,
        plots=False,
        deterministic=False,
    )


def predict(weights: str, source: str, **options: Any) -> dict[str, Any]:
    results = ultralytics.YOLO(weights, task="detect").predict(
        source, stream=True, device="cpu", iou=0.6, max_det=10_000, verbose=False, **options
    )
    count = sum(len(result.boxes) for result in results)
    _assert_threads()
    return {"note": f"{count} objects"}


def loader(repeats: int, cache: bool) -> dict[str, Any]:
    settings, data = (
        ultralytics.cfg.get_cfg(overrides={"cache": cache}),
        ultralytics.data.utils.check_det_dataset("many/data.yaml"),
    )
    dataset = ultralytics.data.build_yolo_dataset(settings, data["train"], BATCH, data)
    torch.set_num_threads(1)

    order = itertools.cycle(torch.randperm(len(dataset)).tolist())

    def batches() -> None:
        for _ in range(LOADER_BATCHES):
            dataset.collate_fn([dataset[next(order)] for _ in range(BATCH)])

    return {"seconds": seconds_of(batches, repeats)}


def loss(repeats: int) -> dict[str, Any]:
    stored, network = torch.load("dense_mosaics.pt"), ultralytics.nn.tasks.DetectionModel("yolov8n-p2.yaml", nc=10)
    network.args = ultralytics.cfg.get_cfg()
    with torch.no_grad():
        outputs = network(stored["pixels"] / 255)
    leaves, criterion = [outputs[key].requires_grad_() for key in ("boxes", "scores")], network.init_criterion()
    boxes = ultralytics.utils.ops.xyxy2xywh(stored["boxes"]) / IMAGE_SIZE
    batch = {"batch_idx": stored["images"].float(), "cls": stored["labels"].float()[:, None], "bboxes": boxes}

    def work() -> None:
        torch.autograd.grad(criterion(outputs, batch)[0].sum(), leaves)

    _assert_threads()
    return {"bytes": added_memory(work), "seconds": seconds_of(work, repeats, lambda: None)}


def tiled(repeats: int, **options: Any) -> dict[str, Any]:
    from sahi import AutoDetectionModel
    from sahi.predict import get_sliced_prediction

    model = AutoDetectionModel.from_pretrained(
        "ultralytics", model_path="peer.pt", confidence_threshold=0.25, device="cpu"
    )
    files = sorted(map(str, Path("tiled").iterdir()))

    def work(count: int | None = None) -> None:
        for file in files[:count]:
            get_sliced_prediction(file, model, 640, 640, 0.2, 0.2, verbose=0, **options)
        _assert_threads()

    return {"seconds": seconds_of(work, repeats, lambda: work(1))}


def sahi_yolov5(repeats: int, files: list[str], every: int) -> dict[str, Any]:
    """Times SAHI's defaults on some of the files, and writes VisDrone results for all of them."""
    from sahi.predict import get_sliced_prediction

    from benchmarks.sahi_model import ExportedProgram

    model = ExportedProgram(model_path="program/model.pt2", confidence_threshold=0.25, device="cpu")

    def detect(file: str, **options: Any) -> list[Any]:
        return get_sliced_prediction(file, model, 640, 640, 0.2, 0.2, verbose=0, **options).object_prediction_list

    seconds = seconds_of(lambda: [detect(file) for file in files[::every]], repeats, lambda: detect(files[0]))
    _assert_threads()
    model.confidence_threshold = SAHI_SCORING_CONFIDENCE
    Path("sahi").mkdir()
    for file in files:
        found = detect(file, postprocess_type="NMS", postprocess_match_metric="IOU")
        rows = [(*one.bbox.to_xywh(), one.score.value, one.category.id + 1, -1, -1) for one in found]
        Path("sahi", f"{Path(file).stem}.txt").write_text("".join(",".join(map(str, row)) + "\n" for row in rows))
    return {"seconds": seconds}


if __name__ == "__main__":
    serve({task.__name__: task for task in (set_up, train, race, predict, loader, loss, tiled, sahi_yolov5)})
