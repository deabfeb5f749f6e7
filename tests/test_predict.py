import csv
import shutil
import subprocess
import sys
from dataclasses import replace
from pathlib import Path

import av
import numpy as np
import pytest
from PIL import Image

from lightning_det import Predictor
from lightning_det.checkpoint import load_checkpoint
from lightning_det.data.demo import demo_root, draw_scene
from lightning_det.data.images import read_image, write_image
from lightning_det.data.loading import version_1_held_out
from lightning_det.inference.gradcam import grad_cam
from lightning_det.inference.predictor import settings_for
from lightning_det.ops.boxes import array_iou
from tests.support import TRAINED, load, read_json, write_as

SCENE, BOXES, LABELS = draw_scene(np.random.default_rng(100))


@pytest.fixture(scope="module")
def predictor():
    return Predictor.load(TRAINED, precision="fp32")


def recall(boxes, expected=BOXES):
    return (array_iou(np.asarray(boxes).reshape(-1, 1, 4), expected).max(0, initial=0) > 0.5).mean()


def write_video(path, frames, rotation=0):
    with av.open(str(path), "w") as container:
        stream = container.add_stream("h264", 10, {"crf": "10", "preset": "ultrafast"})
        for index, pixels in enumerate(frames):
            if not index:
                stream.codec_context.height, stream.codec_context.width = pixels.shape[:2]
                stream.set_display_rotation(rotation)
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), format="rgb24")))
        container.mux(stream.encode())


def test_paths_pil_images_arrays_and_lists_agree(predictor):
    write_image(Path("a.png"), SCENE)
    single = predictor(SCENE)
    assert recall(single.boxes) > 0.8 and set(single.names) == {"car", "truck", "person"}
    results = predictor(["a.png", SCENE[:50], Path("a.png"), Image.open("a.png"), SCENE])
    for found in results[:1] + results[2:]:
        np.testing.assert_allclose(found.boxes, single.boxes, atol=1e-3)
    assert predictor([]) == []
    converted = single.to_supervision()
    assert np.array_equal(converted.xyxy, single.boxes) and list(converted["class_name"]) == single.names


def test_boxes_are_in_the_upright_originals_pixels(predictor):
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.fromarray(np.rot90(SCENE[:100].repeat(3, 0).repeat(3, 1))).save("turned.jpg", exif=exif, quality=95)
    assert recall(predictor("turned.jpg").boxes / 3, BOXES[BOXES[:, 3] <= 100]) > 0.8


@pytest.mark.parametrize(
    "options",
    [{"flip": True}, {"scales": [1, 1.25]}, {"nms": "diou"}, {"tiling": {"size": 96, "overlap": 32, "scales": [1]}}],
)
def test_other_ways_to_run_find_the_same_objects(options, predictor):
    found = Predictor.load(TRAINED, precision="fp32", **options)(SCENE)
    # The demo's classes differ in size, so another scale adds weak second opinions on the same objects.
    assert recall(found.boxes) > 0.8 and (found.scores > 0.5).sum() <= len(predictor(SCENE)) + 1
    assert np.mean(array_iou(found.boxes[:, None], BOXES).max(1) > 0.3) > 0.8


def test_class_filter_and_confidence(predictor):
    everything = predictor(SCENE)
    trucks = Predictor.load(TRAINED, precision="fp32", classes=["truck"], confidence=0.3)(SCENE)
    assert len(trucks) and np.array_equal(
        trucks.boxes, everything.boxes[(everything.labels == 1) & (everything.scores > 0.3)]
    )


def test_no_result_overwrites_another_and_a_bad_file_stops_nothing(cli):
    names = ["a/1.jpg", "a/1.png", "b/1.jpg"]
    for name in names:
        write_image(Path("in", name), SCENE)
    Path("in/a/0.jpg").write_bytes(b"junk")
    Path("in/clip.mp4").write_bytes(b"junk")
    for source in ("in", "in/**/*.*"):
        cli("predict", f"checkpoint={TRAINED}", f"source={source}", "output_dir=out", "formats=[yolo]")
        results = read_json("out/detections.json")
        assert [(item["image"], item["width"], item["height"]) for item in results] == [
            (name, 128, 128) for name in names
        ]
    assert all(recall([row["box"] for row in item["detections"]]) > 0.7 for item in results)
    assert all((read_image(Path("out/annotated", name)) != SCENE).any() for name in names)
    assert len(list(Path("out/yolo").rglob("*.txt"))) == 3
    assert "0.jpg" in Path("out/skipped.txt").read_text() and "clip.mp4" in Path("out/skipped.txt").read_text()


def test_the_source_is_never_overwritten(cli):
    write_image(Path("annotated/a.png"), SCENE)
    assert "overwrite" in cli.refused("predict", f"checkpoint={TRAINED}", "source=annotated/a.png", "output_dir=.")
    assert np.array_equal(read_image(Path("annotated/a.png")), SCENE)


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_written_results_score_as_the_checkpoint_does(format, cli, tmp_path):
    root = write_as(format, load("yolo", demo_root(), "test"), tmp_path / "data")
    data = f"data={format}", f"data.root={root}", "split=test"
    cli("predict", f"checkpoint={TRAINED}", *data, "formats=[visdrone,coco,yolo]", "output_dir=out", "annotate=false")
    scores = []
    for source in (f"checkpoint={TRAINED}", "results=out/visdrone", "results=out/coco_results.json"):
        cli("eval", source, *data, "output_dir=scored", "plots=false")
        scores.append(read_json("scored/metrics.json")["coco"]["ap"])
    # Files hold thousandths of a pixel. On these few images, one IoU rounded across a threshold is worth 4e-4.
    assert scores[0] > 0.3 and scores[1:] == pytest.approx([scores[0]] * 2, abs=5e-4)
    submission, first = (
        np.loadtxt("out/visdrone/test_000.txt", delimiter=","),
        read_json("out/detections.json")[0]["detections"],
    )
    assert (np.diff(submission[:, 4]) <= 0).all() and (submission[:, 6:] == -1).all() and len(submission) > len(first)
    x1, y1, x2, y2 = np.divide(first[0]["box"], 128)
    np.testing.assert_allclose(
        np.loadtxt("out/yolo/test_000.txt")[0],
        [first[0]["label"], (x1 + x2) / 2, (y1 + y2) / 2, x2 - x1, y2 - y1],
        atol=1e-4,
    )


def test_an_unlabelled_test_split_is_predicted_but_not_scored(cli, tmp_path):
    root = write_as("yolo", load("yolo", demo_root(), "test", test_images=3), tmp_path / "data")
    shutil.rmtree(root / "test/labels")
    words = f"checkpoint={TRAINED}", "data=yolo", f"data.root={root}", "split=test", "output_dir=out"
    cli("predict", *words)
    assert len(read_json("out/detections.json")) == 3 and "predict" in cli.refused("eval", *words)


@pytest.mark.parametrize("rotation", [0, 90])
def test_video_frames_keep_their_order_timing_and_orientation(rotation, cli):
    scenes = [draw_scene(np.random.default_rng(seed)) for seed in range(12)]
    write_video("clip.mov", (np.rot90(pixels, -rotation // 90) for pixels, _, _ in scenes), rotation)
    cli("predict", f"checkpoint={TRAINED}", "source=clip.mov", "output_dir=out")
    results = read_json("out/detections.json")
    assert [item["frame"] for item in results] == list(range(12))
    assert (
        np.mean(
            [
                recall([row["box"] for row in item["detections"]], scene[1])
                for item, scene in zip(results, scenes, strict=True)
            ]
        )
        > 0.7
    )
    with av.open("out/annotated/clip.mov.mp4") as container:
        assert [frame.time for frame in container.decode(video=0)] == pytest.approx(np.arange(12) / 10)


def test_a_stream_reads_only_a_bounded_way_ahead(predictor):
    taken = []
    stream = predictor.stream((taken.append(index) for index in range(5000)), lambda _: SCENE)
    next(stream), next(stream)
    stream.close()
    assert len(taken) < 700


def test_hostile_class_names_stay_text(cli):
    checkpoint = load_checkpoint(TRAINED)
    checkpoint.description.class_names[:] = ["=1+1", "<script>", "$\\x$ 人"]
    checkpoint.save(Path("named.ckpt"))
    write_image(Path("-a.png"), SCENE.repeat(4, 0).repeat(4, 1))
    cli("predict", "checkpoint=named.ckpt", "source=-a.png", "formats=csv", "output_dir=out")
    rows = list(csv.DictReader(Path("out/detections.csv").read_text().splitlines()))
    assert {row["name"] for row in rows} == {"'=1+1", "<script>", "$\\x$ 人"} and rows[0]["image"] == "'-a.png"


def test_inference_does_not_import_lightning():
    write_image(Path("a.png"), SCENE)
    code = (
        "import sys; from lightning_det.cli.main import main; main(sys.argv[1:]); "
        "print({'lightning', 'pytorch_lightning', 'torch'} & set(sys.modules))"
    )
    result = subprocess.run(
        [sys.executable, "-c", code, "predict", f"checkpoint={TRAINED}", "source=a.png"],
        capture_output=True,
        text=True,
        check=True,
    )
    assert result.stdout.splitlines()[-1] == "{'torch'}"


def inside(boxes, margin=2):
    mask = np.zeros(SCENE.shape[:2], bool)
    for x1, y1, x2, y2 in (boxes + margin * np.array([-1, -1, 1, 1])).clip(min=0).astype(int):
        mask[y1:y2, x1:x2] = True
    return mask


def test_the_heat_lies_on_the_objects_that_are_explained():
    checkpoint = load_checkpoint(TRAINED)
    detector, description = checkpoint.detector().fused(), checkpoint.description
    heat = grad_cam(detector, SCENE, settings_for(description)).heat
    assert heat[inside(BOXES)].mean() > 5 * heat[~inside(BOXES)].mean()
    trucks, heat = np.array(LABELS) == 1, grad_cam(detector, SCENE, settings_for(description, classes="truck")).heat
    assert heat[inside(BOXES[trucks], 0)].mean() > 2 * heat[inside(BOXES[~trucks], 0)].mean()
    single = grad_cam(detector, SCENE, settings_for(description), detection=1)
    assert (
        len(single.detections) == 1
        and single.heat[inside(single.detections.boxes, description.stride)].sum() > 0.9 * single.heat.sum()
    )


def test_explain_sets_checkpoints_side_by_side(cli):
    write_image(Path("a.png"), SCENE)
    cli("explain", f"checkpoint=[{TRAINED},{TRAINED}]", "source=a.png", "level=3", "output_dir=out")
    assert read_image(Path("out/gradcam/a.jpg")).shape[:2] == (2 * (512 + 26), 2 * (512 + 4))
    assert "level must be one of" in cli.refused("explain", f"checkpoint={TRAINED}", "source=a.png", "level=7")


@pytest.mark.parametrize(("rule", "is_seen"), [("stretch", True), ("top_byte", False)])
def test_deep_pixels_are_read_by_the_checkpoints_rule(rule, is_seen, cli):
    checkpoint = load_checkpoint(TRAINED)
    checkpoint.description = replace(checkpoint.description, deep_pixels=rule)
    checkpoint.save(Path("rule.ckpt"))
    twelve_bits = SCENE.astype(np.uint16) * 16
    write_image(Path("set/images/val/a.png"), twelve_bits)
    Path("set/labels/val").mkdir(parents=True)
    rows = np.c_[LABELS, (BOXES[:, :2] + BOXES[:, 2:]) / 256, (BOXES[:, 2:] - BOXES[:, :2]) / 128]
    np.savetxt("set/labels/val/a.txt", rows, "%g")
    Path("set/data.yaml").write_text("val: images/val\nnames: [car, truck, person]\n")
    cli("predict", "checkpoint=rule.ckpt", "source=set/images", "output_dir=out")
    cli("eval", "checkpoint=rule.ckpt", "data.root=set", "output_dir=out", "plots=false")
    shares = [
        recall(Predictor.load("rule.ckpt")(twelve_bits).boxes),
        recall([row["box"] for row in read_json("out/detections.json")[0]["detections"]]),
        read_json("out/metrics.json")["coco"]["ap50"],
    ]
    assert [share > 0.5 for share in shares] == [is_seen] * 3


def only_train(tmp_path):
    return write_as("yolo", load("yolo", demo_root(), "train", train_images=20), tmp_path / "set")


def val_images(cli, checkpoint, *options):
    words = f"checkpoint={checkpoint}", "data.root=set", "split=val", "output_dir=out", *options
    cli("predict", *words, "annotate=false")
    cli("eval", *words, "plots=false")
    names = [item["image"] for item in read_json("out/detections.json")]
    assert read_json("out/metrics.json")["images"] == len(names)
    return names


def test_val_is_the_images_that_the_run_held_out(cli, tmp_path):
    names = sorted(path.name for path in (only_train(tmp_path) / "train/images").iterdir())[3:10]
    checkpoint = load_checkpoint(TRAINED)
    checkpoint.description = replace(checkpoint.description, held_out=[f"train/images/{name}" for name in names])
    checkpoint.save(Path("held.ckpt"))
    assert val_images(cli, "held.ckpt") == val_images(cli, "held.ckpt", "data.split_seed=5") == names


def test_an_older_run_is_scored_on_the_cut_that_its_settings_made(cli, tmp_path):
    cut = {"val_fraction": 0.4, "split_seed": 1}
    expected = version_1_held_out({"format": "yolo", "root": only_train(tmp_path), **cut})
    checkpoint = load_checkpoint(TRAINED)
    checkpoint.rest["config"]["data"] |= cut
    checkpoint.save(Path("old.ckpt"))
    assert val_images(cli, "old.ckpt") == [Path(name).name for name in expected] != val_images(cli, TRAINED)


def test_eval_merges_classes_as_the_run_did(cli):
    checkpoint = load_checkpoint(TRAINED)
    checkpoint.description.class_names[:] = ["auto", "lorry", "person"]
    checkpoint.rest["config"]["data"]["classes"] = {"car": "auto", "truck": "lorry"}
    checkpoint.save(Path("renamed.ckpt"))
    cli("eval", "checkpoint=renamed.ckpt", "data=demo", "data.val_images=8", "output_dir=out", "plots=false")
    assert read_json("out/metrics.json")["coco"]["per_class"]["auto"]["ap50"] > 0.9
