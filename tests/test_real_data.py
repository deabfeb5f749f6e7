"""Against answers that other programs gave on real data. These skip where that data is absent."""

import shutil
import tarfile
from collections import Counter
from pathlib import Path

import cv2
import numpy as np
import pytest
import torch
import yaml

import lightning_det
from lightning_det.checkpoint import load_checkpoint
from lightning_det.data.formats import visdrone
from lightning_det.data.images import Header, read_image
from lightning_det.data.loading import load_dataset
from lightning_det.losses import AnchorLoss, ShapeAssigner
from lightning_det.training.callbacks import RunCheckpoints
from tests.support import TINY, add_visdrone_image, load, read_json, stored, targets_of, visdrone_text, write_as

COCO = ("ap", "ap50", "ap75", "ap_small", "ap_medium", "ap_large")
VISDRONE = ("ap", "ap50", "ap75", "ar1", "ar10", "ar100", "ar500")


@pytest.fixture
def weights(shared):
    return shared / "reference/yolov5n-visdrone.pt"


def unpacked(archive):
    with tarfile.open(archive) as opened:
        opened.extractall(filter="data")


def scored(cli, *words):
    cli("eval", *words, "output_dir=out", "plots=false")
    return read_json("out/metrics.json")


def percents(figures, keys):
    return [100 * figures[key] for key in keys]


@pytest.mark.slow
def test_training_follows_upstream_yolov5s_trace(shared, weights):
    """One step an epoch on 64 copies of a crop, from the same weights, with no augmentation."""
    trace = shared / "reference/trace"
    for split, copies in {"train": 64, "val": 1}.items():
        for kind, source in {"images": "crop.png", "labels": "crop.txt"}.items():
            Path("crops", kind, split).mkdir(parents=True)
            for index in range(copies):
                shutil.copyfile(trace / source, Path("crops", kind, split, f"{index}{Path(source).suffix}"))
    names = load_checkpoint(weights).description.class_names
    Path("crops/data.yaml").write_text(yaml.safe_dump({"names": names, "train": "images/train", "val": "images/val"}))
    still = [f"augment.{key}=0" for key in ("mosaic", "scale", "translate", "flip_horizontal")]
    run = lightning_det.train(
        "+experiment=yolov5n",
        f"weights={weights}",
        "data.root=crops",
        "data.image_size=192",
        "data.batch_size=64",
        *still,
        "augment.hsv=[0,0,0]",
        "precision=fp32",
        "trainer.max_epochs=120",
        "trainer.limit_val_batches=0",
        "plots=false",
    )
    terms = ("box", "objectness", "class")
    rows = stored(run.folder)["callbacks"]["History"]["rows"]
    ours = np.array([[row[f"train/{term}"] for term in terms] for row in rows])
    theirs = np.loadtxt(trace / "losses.csv", delimiter=",", skiprows=1)[:, 1:]
    early, late = np.abs(ours[:10] / theirs[:10] - 1).max(), np.abs(ours[-20:].mean(0) / theirs[-20:].mean(0) - 1).max()
    print(f"First 10 steps: {early:.4%}. Mean of the last 20: {late:.2%}.")
    assert early < 0.001 and late < 0.03


def test_reference_detections_score_as_the_reference_scorers_do(shared, cli):
    unpacked(shared / "reference/detections.tar.gz")
    figures = scored(cli, "results=detections", f"data.root={shared}/visdrone")
    assert percents(figures["coco"], COCO) == pytest.approx(
        [22.3624, 40.7886, 21.0575, 14.4932, 31.1055, 40.5471], abs=0.001
    )
    by_class = [48.2555, 41.6220, 14.3577, 80.8329, 42.7582, 34.4447, 25.8351, 14.5991, 54.1155, 51.0649]
    assert [100 * row["ap50"] for row in figures["coco"]["per_class"].values()] == pytest.approx(by_class, abs=0.001)
    assert percents(figures["visdrone"], VISDRONE) == pytest.approx(
        [23.3570, 44.6944, 20.8668, 0.7343, 6.5261, 29.7080, 39.9046], abs=0.001
    )
    assert percents(figures["yolov5"], ("ap", "ap50", "precision", "recall")) == pytest.approx(
        [23.669, 41.929, 50.70, 41.45], abs=0.01
    )

    for folder in ("images", "annotations"):
        Path("few/VisDrone2019-DET-val", folder).mkdir(parents=True)
        for file in sorted((shared / "visdrone/VisDrone2019-DET-val" / folder).iterdir())[::20]:
            shutil.copyfile(file, Path("few/VisDrone2019-DET-val", folder, file.name))
    figures = scored(cli, "results=detections", "data.root=few")
    assert percents(figures["coco"], COCO) == pytest.approx(
        [21.4654, 40.0412, 20.7677, 13.7480, 32.3030, 54.8261], abs=0.001
    )
    assert percents(figures["visdrone"], VISDRONE) == pytest.approx(
        [22.5345, 44.0135, 20.1855, 0.8473, 6.9151, 29.1427, 38.4676], abs=0.001
    )


@pytest.mark.parametrize(
    ("name", "matches", "terms"),
    [
        ("0000001_02999_d_0000005", [927, 941, 422], [2.2797, 0.321, 0.6829]),
        ("0000242_00001_d_0000001", [200, 281, 189], [1.9066, 0.147, 0.4410]),
    ],
)
def test_the_loss_equals_upstreams(name, matches, terms, shared, weights):
    image = next(item for item in load("visdrone", shared / "visdrone", "val").splits["val"] if item.path.stem == name)
    boxes, labels = image.objects()
    targets = targets_of(boxes * np.tile([640 / image.width, 384 / image.height], 2), labels)
    detector = load_checkpoint(weights).detector()
    prediction = detector(torch.from_numpy(cv2.resize(read_image(image.path), (640, 384))).permute(2, 0, 1)[None])
    ours = AnchorLoss(detector, ShapeAssigner(), box_gain=1, class_gain=1, scale_gains=False)(prediction, targets)
    assert ShapeAssigner()(prediction, targets).positive.view(len(labels), 3, -1).sum((0, 2)).tolist() == matches
    assert [ours["box"].item(), ours["class"].item()] == pytest.approx(terms[::2], abs=0.0001)
    assert ours["objectness"].item() == pytest.approx(terms[1], abs=0.0006)


def test_every_row_of_the_full_annotations_is_kept_or_accounted_for(shared):
    unpacked(shared / "visdrone/annotations.tar.gz")
    expected = {
        Path("VisDrone2019-DET-train"): (343_205, {"dropped_empty": 1, "dropped_repeat": 4}),
        shared / "visdrone/VisDrone2019-DET-val": (38_759, {}),
        Path("VisDrone2019-DET-test-dev"): (75_102, {}),
    }
    for folder, (rows, dropped) in expected.items():
        findings, kept = [], 0
        for file in (folder / "annotations").iterdir():
            kept += (~visdrone.read_annotation(file, []).cleaned(Header(2000, 1500, 1, True), findings)[2]).sum()
        assert Counter(item.kind for item in findings) == dropped and kept + len(findings) == rows


@pytest.mark.parametrize(
    ("format", "classes", "counts"),
    [
        ("yolo", 4, {"train": (12, 319), "val": (6, 169), "test": (3, 58)}),
        ("coco", 1, {"train": (12, 12), "val": (6, 6)}),
    ],
)
def test_roboflow_exports_hold_their_counts_and_train_unedited(format, classes, counts, shared, cli):
    data = f"data={format}", f"data.root={shared}/formats/roboflow-{format}"
    cli("inspect", *data, "output_dir=out")
    assert {
        name: (split["images"], split["boxes"]) for name, split in read_json("out/dataset.json")["splits"].items()
    } == counts
    cli("train", *TINY, *data, "trainer.max_epochs=1", "output_dir=run")
    assert len(read_json("run/metrics.json")["coco"]["per_class"]) == classes


def test_a_converted_voc_file(shared):
    dataset = load_dataset({"format": "voc", "root": shared / "formats/voc"}, [], ["train"])
    assert dataset.class_names == ["pedestrian"] and dataset.splits["train"].boxes.tolist() == [[0, 0, 4, 3]]


def test_upstream_weights_start_a_run(weights, real_train, cli):
    short = "trainer.max_epochs=1", "data.image_size=320", "data.train_images=8", "data.val_images=8", "plots=false"
    assert "Left as" not in cli(
        "train", "+experiment=yolov5n", f"weights={weights}", f"data.root={real_train}", *short, "output_dir=run"
    )
    assert read_json("run/metrics.json")["coco"]["per_class"]["car"]["ap50"] > 0.03


@pytest.mark.slow
def test_reference_weights_score_alike_in_every_format_export_and_submission(shared, weights, cli, tmp_path):
    val = f"data.root={shared}/visdrone"
    original = scored(cli, f"checkpoint={weights}", val, "precision=fp32")
    expected = percents(original["coco"], COCO[:2])
    assert 19.4 <= expected[1] <= 20.5
    results = {}
    for format in ("yolo", "coco", "voc"):
        root = write_as(format, load("visdrone", shared / "visdrone", "val"), tmp_path / format)
        results[format] = (
            scored(cli, f"checkpoint={weights}", f"data={format}", f"data.root={root}", "precision=fp32"),
            0.02,
        )
    cli(
        "predict",
        f"checkpoint={weights}",
        val,
        "split=val",
        "formats=[visdrone]",
        "annotate=false",
        "precision=fp32",
        "output_dir=submission",
    )
    results["submission"] = scored(cli, "results=submission/visdrone", val), 0.01
    for format, file in {"onnx": "model.onnx", "openvino": "model.xml"}.items():
        cli("export", f"checkpoint={weights}", f"format={format}", "output_dir=exported")
        results[format] = scored(cli, f"checkpoint=exported/{file}", val), 0.1
    print(expected, {name: percents(figures["coco"], COCO[:2]) for name, (figures, _) in results.items()})
    for name, (figures, tolerance) in results.items():
        assert percents(figures["coco"], COCO[:2]) == pytest.approx(expected, abs=tolerance), name
    assert results["submission"][0]["visdrone"] == pytest.approx(original["visdrone"], abs=1e-4)


@pytest.mark.long
def test_tiling_beats_plain_tiles(shared, weights, cli):
    ap, ap50 = percents(
        scored(cli, f"checkpoint={weights}", f"data.root={shared}/visdrone", "tiling=on")["coco"], COCO[:2]
    )
    assert ap50 >= 25.5 and ap >= 12.8


@pytest.mark.long
@pytest.mark.parametrize("seed", range(3))
def test_the_demo_learns(seed, cli):
    cli("train", "+experiment=demo", f"seed={seed}", "output_dir=run")
    assert read_json("run/metrics.json")["coco"]["ap50"] >= 0.5


@pytest.mark.long
@pytest.mark.parametrize(
    "model",
    [
        "smt_yolov5",
        "dms_yolov5",
        "yolov8n",
        "smt_yolov8n",
        "yolov7",
        "yolov3",
        "yolov5s model/backbone=timm",
        "kpe_yolov5",
        "un_yolov5",
        "fe_yolov5",
    ],
)
def test_a_model_overfits_a_few_real_crops(model, shared, cli, tmp_path, monkeypatch):
    # An epoch is one step here, and saving after each would take longer than training.
    save = RunCheckpoints._save_last
    monkeypatch.setattr(RunCheckpoints, "_save_last", lambda self, trainer: trainer.should_stop and save(self, trainer))
    split, side = load("visdrone", shared / "visdrone", "val").splits["val"], 96
    for index in (0, 150, 300, 450):
        image = split[index]
        boxes, labels = image.objects()
        corners = (boxes[:, :2] - 8).clip(0, (image.width - side, image.height - side)).astype(int)
        within = ((boxes[:, :2] >= corners[:, None]) & (boxes[:, 2:] <= corners[:, None] + side)).all(2)
        chosen = np.abs(within.sum(1) - 5).argmin()
        (x, y), kept = corners[chosen], within[chosen]
        for name in ("train", "val"):
            add_visdrone_image(
                tmp_path,
                name,
                f"{index}.png",
                read_image(image.path)[y : y + side, x : x + side],
                visdrone_text(boxes[kept] - (x, y, x, y), labels[kept]),
            )
    still = [f"augment.{key}=0" for key in ("mosaic", "scale", "translate", "flip_horizontal")] + [
        "augment.hsv=[0,0,0]"
    ]
    recipe = (
        "recipe=demo",
        "optimizer.name=adamw",
        "optimizer.lr=0.002",
        "schedule.ema_decay=null",
        "data.batch_size=4",
        "anchors.at_size=64",
    )
    length = (
        f"trainer.max_epochs={300 if model in ('smt_yolov5', 'yolov7') else 200}",
        "trainer.check_val_every_n_epoch=300",
    )
    cli(
        "train",
        *f"+experiment={model}".split(),
        f"data.root={tmp_path}",
        f"data.image_size={side}",
        *still,
        *recipe,
        *length,
        "output_dir=run",
    )
    print(model, ap50 := read_json("run/metrics.json")["coco"]["ap50"])
    assert ap50 >= 0.8
