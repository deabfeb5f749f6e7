"""KPE-, UN- and FE-YOLOv5s, and the parts that they brought."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F

from lightning_det import models
from lightning_det.models.cost import measure_cost
from tests.support import config_of, detector_of, disturb
from tests.test_ops import reference_deform_conv


def randomised(block):
    for parameter in block.parameters():
        parameter.data.normal_(0, 0.3)
    return block.eval()


@pytest.mark.parametrize(("name", "published"), [("un_yolov5", 37.4), ("fe_yolov5", 31.0)])
def test_a_reconstruction_costs_what_was_published(name, published):
    assert measure_cost(detector_of(f"+experiment={name}"), 640)["gflops"] == pytest.approx(published, rel=0.1)


@pytest.mark.parametrize("name", ["kpe_yolov5", "un_yolov5", "fe_yolov5"])
def test_a_reconstruction_is_named_as_one_and_fuses(name):
    assert config_of(f"+experiment={name}")["name"] == f"{name}_reconstruction"
    detector, images = disturb(detector_of(f"+experiment={name}", "model.width=0.125")), torch.rand(1, 3, 64, 96)
    with torch.no_grad():
        torch.testing.assert_close(detector.fused()(images).scores(), detector(images).scores(), atol=1e-4, rtol=1e-2)


def test_scse_with_undecided_gates_is_the_identity_and_each_gate_gives_half():
    block, x = models.ScSE(16), torch.randn(2, 16, 5, 7)
    for parameter in block.parameters():
        parameter.data.zero_()
    torch.testing.assert_close(block(x), x)
    block.spatial_gate.weight.data[0, 3] = 1
    torch.testing.assert_close(block(x), x / 2 + x * x[:, 3:4].sigmoid())


def test_gam_gates_each_pixel_by_a_perceptron_and_then_by_its_surroundings():
    block, x = randomised(models.GAM(16)), torch.randn(2, 16, 5, 7)
    first, _, second = block.channel_gate
    hidden = F.linear(x.permute(0, 2, 3, 1), first.weight.flatten(1), first.bias).relu()
    gated = x * F.linear(hidden, second.weight.flatten(1), second.bias).permute(0, 3, 1, 2).sigmoid()
    torch.testing.assert_close(block(x), gated * block.spatial_gate(gated).sigmoid())


def test_non_local_starts_as_the_identity_and_equals_its_definition():
    block, x = models.NonLocal(16), torch.randn(2, 16, 5, 7)
    torch.testing.assert_close(block(x), x)
    queries, keys, values = randomised(block).embed(x).flatten(2).chunk(3, 1)
    weights = (torch.einsum("bci,bcj->bij", queries, keys) / 8**0.5).softmax(2)
    context = torch.einsum("bij,bcj->bci", weights, values).reshape(2, 8, 5, 7)
    torch.testing.assert_close(block(x), x + block.restore(context))


def test_the_deformable_block_equals_torchvision():
    block, x = randomised(models.Deformable(24)), torch.randn(2, 24, 5, 7)
    steering = block.offsets(x)
    convolved = reference_deform_conv(x, steering[:, :18], steering[:, 18:].sigmoid(), block.conv.weight, 1)
    torch.testing.assert_close(block(x), F.silu(block.conv.norm(convolved)), atol=1e-4, rtol=1e-4)


def test_a_chain_follows_its_blocks_widths():
    chain = models.Chain(32, [partial(models.Conv, out_channels=16), models.SE])
    assert chain.out_channels == chain(torch.rand(2, 32, 4, 4)).shape[1] == 16


def test_the_neck_takes_widths_and_blocks_by_level(cli):
    assert [spec.channels for spec in detector_of("+experiment=un_yolov5").specs] == [128, 256, 256, 512]
    neck = detector_of("+block@model.neck.lateral_blocks.p4=gam").neck
    assert [type(block) for block in neck.lateral_blocks] == [torch.nn.Identity, models.GAM, torch.nn.Identity]
    assert "p2" in cli.refused("info", "+model.neck.level_ratios.p9=2")
    assert "level_ratios.p3" in cli.refused("info", "+model.neck.level_ratios.p3=-1")
