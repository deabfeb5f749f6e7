from dataclasses import replace

import numpy as np
import pytest
import torch
import torchvision

from lightning_det.machine import AMPERE_GPU, CPU
from lightning_det.ops import deformable, nms
from lightning_det.ops.iou import paired_iou
from lightning_det.ops.letterbox import resize


def reference_deform_conv(x, offset, mask, weight, stride):
    return torchvision.ops.deform_conv2d(x, offset, weight, stride=stride, padding=1, mask=mask)


def deformable_inputs(stride, spread, height=7, width=10):
    torch.manual_seed(0)
    size = (height - 1) // stride + 1, (width - 1) // stride + 1
    tensors = (
        torch.randn(2, 6, height, width),
        torch.randn(2, 18, *size) * spread,
        torch.rand(2, 9, *size),
        torch.randn(5, 6, 3, 3),
    )
    return [tensor.requires_grad_() for tensor in tensors]


def value_and_gradients(function, inputs, stride):
    output = function(*inputs, stride).float()
    pull = torch.linspace(-1, 1, output.numel(), device=output.device).view(output.shape).cos()
    return [output, *torch.autograd.grad(output, inputs, pull)]


@pytest.mark.parametrize("stride", [1, 2, 4])
@pytest.mark.parametrize("spread", [0, 1, 30], ids=["on the grid", "across borders", "far outside"])
@pytest.mark.parametrize("chunk", [400, 2**21])
@pytest.mark.parametrize("machine", [CPU, AMPERE_GPU], ids=["cpu", "gpu"])
def test_deformable_values_and_gradients_equal_torchvision(stride, spread, chunk, machine, pretend):
    pretend(replace(machine, deformable_chunk=chunk))
    inputs = deformable_inputs(stride, spread)
    expected = value_and_gradients(reference_deform_conv, inputs, stride)
    torch.testing.assert_close(
        value_and_gradients(deformable.deform_conv, inputs, stride), expected, atol=1e-4, rtol=1e-4
    )
    torch.testing.assert_close(
        deformable.deform_conv_by_grid_sample(*inputs, stride), expected[0], atol=1e-4, rtol=1e-4
    )


def test_deformable_gradients_need_no_private_kernel(monkeypatch):
    monkeypatch.setattr(torch.ops.aten, "_embedding_bag_per_sample_weights_backward", None)
    monkeypatch.setattr(deformable, "_has_private_kernel", deformable._has_private_kernel.__wrapped__)
    inputs = deformable_inputs(1, 1)
    expected = value_and_gradients(reference_deform_conv, inputs, 1)
    torch.testing.assert_close(value_and_gradients(deformable.deform_conv, inputs, 1), expected, atol=1e-4, rtol=1e-4)


def test_deformable_in_bf16_keeps_its_coordinates_exact():
    inputs = deformable_inputs(1, 1, height=3, width=700)
    with torch.autocast("cpu", torch.bfloat16):
        assert deformable.deform_conv(*inputs, 1).dtype == torch.bfloat16
        results = value_and_gradients(deformable.deform_conv, inputs, 1)
    for ours, expected in zip(results, value_and_gradients(reference_deform_conv, inputs, 1), strict=True):
        assert (ours - expected).norm() < 0.02 * expected.norm()


def test_deformable_keeps_no_columns_for_backward():
    inputs, kept = deformable_inputs(1, 1), []
    with torch.autograd.graph.saved_tensors_hooks(lambda tensor: kept.append(tensor.numel()), lambda _: None):
        deformable.deform_conv(*inputs, 1)
    assert sum(kept) == sum(tensor.numel() for tensor in inputs)


def test_nan_offsets_give_nan_and_no_crash():
    x, offset, mask, weight = deformable_inputs(1, 1)
    assert deformable.deform_conv(x, offset * torch.nan, mask, weight).isnan().all()


def random_boxes(count, extent, side, seed=0):
    rng = np.random.default_rng(seed)
    corners = rng.uniform(-20, extent, (count, 2))
    boxes = np.c_[corners, corners + rng.uniform(side / 3, side, (count, 2))].astype(np.float32)
    return boxes, rng.permutation(count).astype(np.float32), rng.integers(0, 3, count)


@pytest.mark.parametrize(
    ("kind", "reference"),
    [
        ("iou", torchvision.ops.box_iou),
        ("giou", torchvision.ops.generalized_box_iou),
        ("diou", torchvision.ops.distance_box_iou),
        ("ciou", torchvision.ops.complete_box_iou),
    ],
)
def test_iou_family_equals_torchvision(kind, reference):
    first, second = (torch.from_numpy(random_boxes(40, 30, 30, seed)[0]) for seed in (0, 1))
    torch.testing.assert_close(paired_iou(first[:, None], second, kind), reference(first, second), atol=1e-5, rtol=1e-4)


@pytest.mark.parametrize(
    ("count", "extent", "side"), [(1, 10, 10), (6000, 300, 20), (6000, 40, 200)], ids=["one", "sparse", "crowded"]
)
@pytest.mark.parametrize("threshold", [0.2, 0.6])
def test_nms_equals_torchvision(count, extent, side, threshold):
    arrays = random_boxes(count, extent, side)
    expected = torchvision.ops.batched_nms(*map(torch.from_numpy, arrays), threshold)
    assert nms.nms(*arrays, threshold).tolist() == expected.tolist()


@pytest.mark.parametrize("crowded", [0, 400])
def test_diou_nms_equals_the_papers_rule(crowded, monkeypatch):
    monkeypatch.setattr(nms, "CROWDED", crowded)
    boxes, scores, labels = random_boxes(800, 60, 30)
    overlap = torchvision.ops.distance_box_iou(torch.from_numpy(boxes), torch.from_numpy(boxes)).numpy()
    kept = []
    for index in np.argsort(-scores):
        if not any(labels[other] == labels[index] and overlap[other, index] > 0.4 for other in kept):
            kept.append(index)
    assert nms.nms(boxes, scores, labels, 0.4, "diou").tolist() == kept != nms.nms(boxes, scores, labels, 0.4).tolist()


def test_shrinking_loses_no_single_pixel():
    for place in range(20, 28):
        image = np.zeros((64, 64, 3), np.uint8)
        image[place, place] = 255
        assert resize(image, 8, 8).max() == 4
