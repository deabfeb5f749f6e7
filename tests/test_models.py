import functools
import itertools
from importlib import import_module

import numpy as np
import pytest
import timm
import torch
import yaml

from lightning_det import models
from lightning_det.building import build, build_detector
from lightning_det.checkpoint import RAW, Checkpoint, load_checkpoint, without_downloads
from lightning_det.cli.help import CONF, HOME, options_of
from lightning_det.configuration.arguments import key_of
from lightning_det.errors import UserError
from lightning_det.models.backbones.local_excitation import LocalExcitation
from lightning_det.models.blocks.conv import FastConv2d
from lightning_det.models.blocks.dyhead import DeformableConv, DyHeadBlock
from lightning_det.models.cost import measure_cost
from lightning_det.models.passes import BoxesAndScores
from lightning_det.planning import describe, with_anchors
from lightning_det.settings.training import TrainSettings
from tests.support import config_of, detector_of, disturb, read_json, targets_of
from tests.test_ops import reference_deform_conv

SWEEPS = {
    name: yaml.safe_load((HOME / f"sweeps/{name}.yaml").read_text())["sweep"] for name in options_of(HOME / "sweeps")
}
ROWS = {
    f"{name}: {row['name']}": (
        tuple({key_of(item): item for item in sweep.get("overrides", []) + row.get("overrides", [])}.values()),
        row,
    )
    for name, sweep in SWEEPS.items()
    for row in sweep.get("rows", [])
}
EVERY_MODEL = {(f"+experiment={name}",): name for name in options_of(CONF / "experiment")} | {
    overrides: name for name, (overrides, _) in ROWS.items()
}
# Sizes from 3 to 90 px, so that every level has an object that its anchors match.
OBJECTS = [[2, 2, 2 + side, 2 + side] for side in (3, 6, 12, 24, 48, 90)]
cache_config = functools.cache(config_of)


def assert_trains(config):
    """Output specs, a gradient for each parameter, and a batch with no objects."""
    torch.manual_seed(0)
    model = without_downloads(with_anchors(TrainSettings.from_config(config), None))
    detector = build_detector(model, 3)
    loss, images = build(config["loss"])(detector), torch.rand(2, 3, 96, 128)
    features = detector.features(images)
    assert [spec.level for spec in detector.specs] == model["levels"]
    assert [x.shape[1:] for x in features] == [
        (spec.channels, 96 // spec.stride, 128 // spec.stride) for spec in detector.specs
    ]
    prediction = detector.head(features)
    rows = sum(grid.size for grid in prediction.grids)
    assert prediction.boxes.shape == (2, rows, 4) and prediction.scores().shape == (2, rows, 3)
    empty = loss(prediction, targets_of([]))
    assert empty["box"] == 0 and 0 < sum(empty.values()) < torch.inf
    sum(loss(prediction, targets_of(OBJECTS, [0, 1, 2] * 2, [0, 1] * 3)).values()).backward()
    assert [
        name
        for name, p in detector.named_parameters()
        if p.requires_grad and (p.grad is None or not p.grad.isfinite().all())
    ] == []
    return model, detector, images


@pytest.mark.parametrize("overrides", EVERY_MODEL, ids=EVERY_MODEL.values())
def test_every_experiment_and_sweep_row(overrides, tmp_path):
    config = config_of(*overrides)
    model, detector, images = assert_trains(config)
    weights = {RAW + name: value for name, value in detector.state_dict().items()}
    Checkpoint(model, describe(TrainSettings.from_config(config), ["a", "b", "c"]), weights).save(
        tmp_path / "model.ckpt"
    )
    with torch.no_grad():
        expected, loaded = detector.eval()(images), load_checkpoint(tmp_path / "model.ckpt").detector()(images)
    (tmp_path / "model.ckpt").unlink()
    assert torch.equal(loaded.boxes, expected.boxes) and torch.equal(loaded.scores(), expected.scores())


@pytest.mark.parametrize(
    ("name", "parameters", "gflops"),
    [
        ("yolov5n", 1_777_447, 4.17),
        ("yolov5s", 7_046_599, 15.83),
        ("yolov5m", 20_907_687, 47.97),
        ("yolov5l", 46_186_759, 107.79),
        ("yolov5s_p2", 7_206_704, 18.74),
        ("yolov3", 61_572_199, 154.69),
        ("yolov8n", 3_012_782, 8.09),
        ("yolov8s", 11_139_454, 28.45),
    ],
)
def test_baselines_have_their_originals_size(name, parameters, gflops, cli):
    cli("info", f"+experiment={name}", "output_dir=out")
    cost = read_json("out/model.json")
    assert (cost["parameters"], round(cost["gflops"], 2)) == (parameters, gflops)


@pytest.mark.parametrize(
    "name",
    [name for name, (_, row) in ROWS.items() if "gflops" in row.get("published", {}) and "reconstruction" not in name],
)
def test_gflops_are_the_papers_when_counted_its_way(name):
    overrides, row = ROWS[name]
    cost = measure_cost(detector_of(*overrides), 640)
    assert cost["gflops_without_deformable"] == pytest.approx(
        row["published"]["gflops"], rel=0.03 if name.endswith("7") else 0.1
    )
    if name.startswith("dyhead"):
        assert cost["gflops"] - cost["gflops_without_deformable"] == pytest.approx(
            14.98 * int(row["name"][0]), abs=0.05
        )


@pytest.mark.parametrize(("name", "budget"), [("aerial_n", 10), ("aerial_s", 33), ("aerial_pretrained", 33)])
def test_the_aerial_models_keep_their_budget_at_their_own_size(name, budget):
    size = config_of(f"+experiment={name}")["sizing"]["largest_image"]
    assert size >= 1024 and measure_cost(detector_of(f"+experiment={name}"), size)["gflops"] <= budget


@pytest.mark.parametrize(
    "levels", [list(levels) for count in range(1, 5) for levels in itertools.combinations(range(2, 6), count)], ids=str
)
def test_any_set_of_levels(levels):
    for name in ("smt_yolov5", "yolov8n"):
        assert_trains(
            config_of(f"+experiment={name}", "model.width=0.125", "model.dyhead.blocks=1", f"model.levels={levels}")
        )


@pytest.mark.parametrize("backbone", options_of(CONF / "model/backbone"))
@pytest.mark.parametrize("neck", options_of(CONF / "model/neck"))
def test_every_backbone_neck_and_head_combine(backbone, neck):
    config = config_of(f"model/backbone={backbone}", f"model/neck={neck}", "model.width=0.125")
    for head, loss in {
        "anchor": "anchor",
        "decoupled": "anchor",
        "implicit": "ota",
        "anchor_free": "task_aligned",
    }.items():
        parts = cache_config(f"model/head={head}", f"loss={loss}", "model.width=0.125")
        assert_trains(config | {"model": config["model"] | {"head": parts["model"]["head"]}, "loss": parts["loss"]})


@pytest.mark.parametrize("block", options_of(CONF / "block"))
def test_every_block_fits_every_slot(block):
    assert_trains(
        config_of(
            "model.scale=n", *(f"block@model.{slot}={block}" for slot in ("context", "after_context", "after_neck"))
        )
    )


@pytest.mark.parametrize(
    ("overrides", "reason"),
    [
        (["model/head=anchor_free"], "loss=task_aligned"),
        (["loss=task_aligned"], "loss=anchor"),
        (["model.levels=[1,2]"], "some of [2, 3, 4, 5]"),
        (["model/backbone=timm", "model.backbone.name=resnet81"], "Did you mean 'resnet"),
        (["model/backbone=timm", "model.backbone.name=vit_tiny_patch16_224"], "strides"),
        (["model/backbone=timm", "model.backbone.name=resnet18.nonsense"], "nonsense"),
    ],
)
def test_what_cannot_work_is_refused_with_the_reason(overrides, reason, cli):
    assert reason in cli.refused("info", *overrides)


@pytest.mark.parametrize("name", ["mobilenetv3_large_100", "mobilenetv4_conv_small", "convnext_atto"])
def test_timm_backbones_train_with_their_own_normalisation(name):
    _, detector, images = assert_trains(
        config_of("model/backbone=timm", f"model.backbone.name={name}", "model.scale=n")
    )
    settings = timm.get_pretrained_cfg(name)
    normalised = (images - torch.tensor(settings.mean).view(3, 1, 1)) / torch.tensor(settings.std).view(3, 1, 1)
    torch.testing.assert_close(detector.eval().backbone(images), list(detector.backbone.body(normalised)))


@pytest.mark.parametrize(
    ("name", "folds"),
    [("mobilenetv3_large_100", True), ("efficientnet_b0", True), ("efficientnetv2_rw_t", True), ("resnetv2_18", False)],
)
def test_fusing_a_timm_backbone_folds_only_what_it_can(name, folds):
    detector, images = (
        disturb(detector_of("model/backbone=timm", f"model.backbone.name={name}")),
        torch.rand(1, 3, 64, 96),
    )
    fused = detector.fused().backbone
    assert any(isinstance(layer, torch.nn.BatchNorm2d) for layer in fused.modules()) != folds
    with torch.no_grad():
        for found, expected in zip(fused(images), detector.backbone(images), strict=True):
            assert (found - expected).norm() < 1e-4 * expected.norm()


def test_a_shortened_timm_backbone_gives_timms_features_and_keeps_its_frozen_layers():
    backbone, images = detector_of("+experiment=aerial_pretrained").backbone, torch.rand(2, 3, 64, 64)
    plain = timm.create_model("mobilenetv3_large_100", features_only=True, out_indices=[2, 3]).eval()
    plain.load_state_dict(backbone.body.state_dict())
    # The window reaches past this image, and so every cell pools all of it.
    torch.testing.assert_close(backbone.eval().body(images), plain(images))

    optimizer = torch.optim.SGD(backbone.parameters(), 0.1)
    sum(x.square().sum() for x in backbone.train()(images)).backward()
    optimizer.step()
    before = plain.state_dict()
    changed = {key for key, value in backbone.body.state_dict().items() if not torch.equal(value, before[key])}
    # Stages 0 and 1 end at stride 4, and 5 and 6 lie at stride 32.
    assert {key[:8] for key in changed} == {"blocks.2", "blocks.3", "blocks.4"}


@pytest.mark.parametrize("cell", [1, 2])
def test_local_excitation_gates_a_cell_as_timm_gates_the_crop_around_it(cell):
    block, x = timm.models.efficientnet.SqueezeExcite(16), torch.randn(2, 16, 8 * cell, 9 * cell)
    local, crop = LocalExcitation(block, cell, 5), x[..., cell : 6 * cell, 2 * cell : 7 * cell]
    torch.testing.assert_close(local.train()(x), block(x))
    torch.testing.assert_close(local.eval()(x)[..., 3 * cell, 4 * cell], block(crop)[..., 2 * cell, 2 * cell])


def test_local_excitation_gates_the_squares_that_the_edge_cuts():
    block, x = timm.models.efficientnet.SqueezeExcite(16), torch.randn(2, 16, 6, 9)
    gated = LocalExcitation(block, 4, 1).eval()(x)
    torch.testing.assert_close(gated[..., 4:, 8:], block(x[..., 4:, 8:]))
    with pytest.raises(UserError, match="pooling_square must be a multiple of 16"):
        detector_of("+experiment=aerial_pretrained", "model.backbone.pooling_square=24")


@pytest.mark.parametrize("size", [(64, 96), (80, 48)])
def test_the_half_pass_adds_the_large_boxes_of_the_halved_image(size):
    detector = disturb(detector_of("+experiment=aerial_n", "model.half_pass=true", "model.head.start_slope=0.4"))
    small = torch.rand(1, 3, size[0] // 2, size[1] // 2)
    images = small.repeat_interleave(2, 2).repeat_interleave(2, 3)
    padded = torch.full((1, 3, -(-size[0] // 32) * 16, -(-size[1] // 32) * 16), 114 / 255)
    padded[..., : small.shape[2], : small.shape[3]] = small
    with torch.no_grad():
        (boxes, scores), whole, half = BoxesAndScores(detector)(images), detector(images), detector(padded)
    torch.testing.assert_close(boxes, torch.cat([whole.boxes, 2 * half.boxes], 1))
    own, added = scores[0].split([whole.boxes.shape[1], half.boxes.shape[1]])
    torch.testing.assert_close(own, whole.scores()[0])
    sizes = (half.boxes[0, :, 2:] - half.boxes[0, :, :2]).prod(1).sqrt() * 2
    shares = np.interp(sizes, (32, 64), (0, 1))
    assert shares.min() < 0.5 and shares.max() == 1
    torch.testing.assert_close(added, half.scores()[0] * torch.tensor(shares).float()[:, None])


def test_a_strided_depthwise_convolution_has_pytorchs_gradients_in_bf16():
    layer, x = FastConv2d(16, 16, 5, 2, 2, groups=16), torch.randn(2, 16, 9, 9).bfloat16().requires_grad_()
    with torch.autocast("cpu", torch.bfloat16):
        outputs = layer(x), torch.nn.Conv2d.forward(layer, x)
    ours, theirs = ((y, *torch.autograd.grad(y.sum(), [x, layer.weight])) for y in outputs)
    torch.testing.assert_close(ours, theirs, atol=0.05, rtol=0.02)


@pytest.mark.parametrize("name", ["smt_yolov5", "dms_yolov5", "yolov7", "yolov8n", "aerial_n"])
def test_fusing_changes_nothing_but_rounding(name):
    detector, images = disturb(detector_of(f"+experiment={name}", "model.width=0.125")), torch.rand(1, 3, 64, 96)
    with torch.no_grad():
        torch.testing.assert_close(detector.fused()(images).scores(), detector(images).scores(), atol=1e-4, rtol=1e-2)


@pytest.mark.parametrize(
    ("ours", "theirs"),
    [
        (models.SE(128), timm.layers.SEModule(128)),
        (models.CBAM(128), timm.layers.cbam.ChannelAttn(128)),
    ],
)
def test_channel_attention_equals_timm(ours, theirs):
    x = torch.randn(2, 128, 5, 7)
    for mine, other in zip(ours.parameters(), theirs.parameters(), strict=False):
        mine.data = other.data
    if isinstance(ours, models.CBAM):
        ours.spatial_gate.weight.data.zero_()
    torch.testing.assert_close(ours(x), theirs(x) / (2 if isinstance(ours, models.CBAM) else 1))


def test_weighted_fusion_is_equation_one():
    fusion, inputs = models.WeightedSum([8, 8, 8], 8), list(torch.randn(3, 1, 8, 4, 4))
    fusion.weights.data = torch.tensor([3.0, -2.0, 1.0])
    torch.testing.assert_close(fusion(inputs), (3 * inputs[0] + inputs[2]) / 4.0001)


def test_bifpn_has_the_papers_nodes():
    neck = detector_of("+experiment=smt_yolov5").neck
    assert [len(node.fusion.weights) for node in (*neck.top_down, *neck.bottom_up)] == [2, 2, 2, 3, 3, 2]


def test_dyhead_block_equals_its_definition_on_torchvision():
    torch.manual_seed(0)
    block, features = DyHeadBlock(32, [8, 16, 32]), [torch.randn(2, 32, side, side) for side in (16, 8, 4)]
    for parameter in block.parameters():
        parameter.data.normal_(0, 0.1)
    functional = torch.nn.functional

    def bring(conv: DeformableConv, x, steering, stride):
        return conv.norm(reference_deform_conv(x, steering[:, :18], steering[:, 18:], conv.weight, stride))

    steering = block.offsets(features[1])
    steering = torch.cat([steering[:, :18], steering[:, 18:].sigmoid()], 1)
    coarse = bring(block.coarser, features[2], functional.interpolate(steering, size=4, mode="bilinear"), 1)
    parts = [
        bring(block.same, features[1], steering, 1),
        bring(block.finer, features[0], steering, 2),
        functional.interpolate(coarse, size=8, mode="bilinear"),
    ]
    mean = sum(x * functional.hardsigmoid(block.scale(x.mean((2, 3), keepdim=True)).relu()) for x in parts) / 3
    a1, b1, a2, b2 = functional.hardsigmoid(block.task.coefficients(mean.mean((2, 3), keepdim=True))).chunk(4, 1)
    expected = torch.maximum(mean * 2 * a1 + b1 - 0.5, mean * (2 * a2 - 1) + b2 - 0.5)
    torch.testing.assert_close(block(features)[1], expected, atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize("name", ["smt_yolov5", "smt_yolov8n", "aerial_n"])
def test_compiles_to_one_graph(name):
    counter = import_module("torch._dynamo.testing").CompileCounterWithBackend("aot_eager")
    config = config_of(f"+experiment={name}", "model.width=0.125", "model.dyhead.blocks=1", "model.levels=[2,3]")
    detector = build_detector(with_anchors(TrainSettings.from_config(config), None), 3)
    loss = build(config["loss"])(detector)
    torch.compiler.reset()
    detector.compile(backend=counter, fullgraph=True)
    for count in (2, 5, 0):
        sum(loss(detector(torch.rand(2, 3, 64, 64)), targets_of(OBJECTS[:count])).values()).backward()
    assert counter.frame_count == 1
