import json
import pickle
import zipfile
from pathlib import Path

import numpy as np
import onnx
import pytest
import torch

from lightning_det import Predictor
from lightning_det.checkpoint import load_checkpoint
from lightning_det.cli.help import CONF, options_of
from lightning_det.data.demo import draw_scene
from lightning_det.description import Description
from lightning_det.errors import UserError
from lightning_det.inference import export
from lightning_det.inference.gradcam import grad_cam
from lightning_det.inference.predictor import settings_for
from tests.support import REPOSITORY, TRAINED, detector_of, disturb, read_json

slow = pytest.mark.slow


def ap50(cli, checkpoint, *options):
    cli("eval", f"checkpoint={checkpoint}", *options, "data=demo", "output_dir=scored", "plots=false", "precision=fp32")
    return read_json("scored/metrics.json")["coco"]["ap50"]


@pytest.mark.parametrize(
    ("options", "file", "operator", "tolerance"),
    [
        (["format=onnx"], "model.onnx", "DeformConv", 0.001),
        (["format=torch"], "model.pt2", None, 0.001),
        (["format=checkpoint"], "model.ckpt", None, 0.001),
        pytest.param(["format=onnx", "deformable=grid_sample"], "model.onnx", "GridSample", 0.001, marks=slow),
        pytest.param(["format=openvino"], "model.xml", None, 0.001, marks=slow),
        pytest.param(
            ["format=openvino", "int8=true", "data=demo", "calibration_images=32"], "model.xml", None, 0.03, marks=slow
        ),
    ],
)
def test_an_export_scores_as_its_checkpoint(options, file, operator, tolerance, cli):
    assert "difference from PyTorch" in cli("export", f"checkpoint={TRAINED}", *options, "output_dir=out")
    assert ap50(cli, f"out/{file}") == pytest.approx(ap50(cli, TRAINED), abs=tolerance)
    assert str(REPOSITORY).encode() not in Path("out", file).read_bytes()
    if operator:
        model = onnx.load(f"out/{file}")
        onnx.checker.check_model(model)
        assert {node.op_type for node in model.graph.node} & {"DeformConv", "GridSample", "BatchNormalization"} == {
            operator
        }
        assert json.loads(model.metadata_props[-1].value)["description"]["class_names"] == ["car", "truck", "person"]
    if file.endswith("pt2"):
        with zipfile.ZipFile(f"out/{file}") as sound, zipfile.ZipFile("tampered.pt2", "w") as tampered:
            for name in sound.namelist():
                tampered.writestr(name, pickle.dumps(print) if "sample_inputs" in name else sound.read(name))
        with pytest.raises(UserError, match="pickled"):
            Predictor.load("tampered.pt2")


@slow
@pytest.mark.parametrize("options", [["+experiment=yolov5n"], ["+experiment=aerial_n", "model.half_pass=true"]])
def test_openvino_by_default_places_boxes_far_from_the_origin_as_in_fp32(options, tmp_path):
    export.export_openvino(detector_of(*options), Description(list("abcdefghij"), 640, 32), tmp_path / "model.xml")
    batch = np.random.default_rng(0).integers(0, 256, (1, 64, 2048, 3), np.uint8)
    runtimes = [Predictor.load(tmp_path / "model.xml", precision=name).runtime for name in ("auto", "fp32")]
    boxes, exact = (runtime(batch, 0)[0] for runtime in runtimes)
    # Beyond 1024, the numbers that bf16 can hold are 8 apart.
    assert exact.max() > 2000 and np.abs(boxes - exact).mean() < 0.25
    with runtimes[0].shared_by(2) as first, runtimes[0].shared_by(2) as second:
        assert first.model is second.model


def test_a_checkpoint_for_sharing_is_small_and_holds_nothing_of_the_run(cli):
    cli("export", f"checkpoint={TRAINED}", "format=checkpoint", "output_dir=out")
    assert set(torch.load("out/model.ckpt")) == {"format_version", "model", "description", "state_dict"}
    assert Path("out/model.ckpt").stat().st_size < TRAINED.stat().st_size / 3


FAMILIES = [
    name
    for name in options_of(CONF / "experiment")
    if name
    not in ("aerial_s", "aerial_visdrone", "demo", "dms_yolov5_1280", "yolov5m", "yolov5l", "yolov5s", "yolov8s")
]


@slow
@pytest.mark.parametrize("name", FAMILIES)
def test_every_family_exports_to_any_size_with_live_offsets(name, tmp_path):
    detector = disturb(
        detector_of(f"+experiment={name}", "model.width=0.125", *["model.dyhead.blocks=1"] * name.startswith("smt"))
    )
    export.export_onnx(detector, Description(list("abcdefghij"), 640, 32), tmp_path / "model.onnx")
    for shape in ((1, 32, 96, 3), (3, 288, 128, 3)):
        scores, pixels = export.difference(
            detector, tmp_path / "model.onnx", np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        )
        # On the deepest of these random networks, PyTorch's own fp32 and fp64 scores differ by 1.3e-3.
        assert scores < 5e-3 and pixels < 0.5
    assert all(value.abs().mean() > 0.1 for key, value in detector.state_dict().items() if key.endswith("offsets.bias"))


@slow
def test_an_aerial_model_learns_and_then_exports_tiles_and_explains(cli):
    small = "data=demo", "data.image_size=192", "data.crop_size=96", "data.batch_size=8", "plots=false"
    cli("train", "+experiment=aerial_n", "recipe=quick", *small, "trainer.max_steps=400", "output_dir=run")
    trained = "run/checkpoints/best.ckpt"
    cli("export", f"checkpoint={trained}", "format=onnx", "output_dir=out")
    whole = ap50(cli, trained)
    assert whole > 0.8 and ap50(cli, "out/model.onnx") == pytest.approx(whole, abs=0.001)
    tiling = "tiling=on", "tiling.size=128", "tiling.scales=[1.5]", "tiling.whole_frame=false"
    assert ap50(cli, trained, *tiling) == pytest.approx(whole, abs=0.05)

    checkpoint, (scene, boxes, _) = load_checkpoint(trained), draw_scene(np.random.default_rng(0))
    heat = grad_cam(checkpoint.detector().fused(), scene, settings_for(checkpoint.description)).heat
    y, x = np.divide(np.unravel_index(heat.argmax(), heat.shape), len(heat) / len(scene))
    assert any(x1 - 8 <= x <= x2 + 8 and y1 - 8 <= y <= y2 + 8 for x1, y1, x2, y2 in boxes)


def test_foreign_and_broken_exports_get_a_message(cli):
    torch.save({}, "a.pt2")
    for name in ("a.onnx", "a.xml"):
        Path(name).write_text("junk")
    for name in ("a.onnx", "a.xml", "a.pt2"):
        assert name in cli.refused("predict", f"checkpoint={name}", "source=.")
