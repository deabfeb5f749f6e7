"""Each value is worked out from the paper's formulas, in plain numbers, for one pair of boxes."""

import math

import pytest
import torch

from lightning_det import losses
from lightning_det.losses.box_losses import BOX_LOSS_NAMES, BoxTerm
from lightning_det.machine import AMPERE_GPU
from tests.test_losses import predicted, scattered

# 4 x 4 around (2, 2), and 6 x 2 around (5, 4). They share 2 x 1, and their hull is 8 x 5.
PREDICTED, TRUE = torch.tensor([[0.0, 0, 4, 4]]), torch.tensor([[2.0, 3, 8, 5]])
IOU = 2 / (16 + 12 - 2)
DISTANCE = math.hypot(3, 2)


def test_eiou():
    expected = 1 - IOU + DISTANCE**2 / (8**2 + 5**2) + (4 - 6) ** 2 / 8**2 + (4 - 2) ** 2 / 5**2
    assert losses.eiou_loss(PREDICTED, TRUE).item() == pytest.approx(expected, rel=1e-5)


def test_siou():
    angle = 1 - 2 * math.sin(math.asin(2 / DISTANCE) - math.pi / 4) ** 2
    distance = sum(1 - math.exp(-(2 - angle) * share**2) for share in (3 / 8, 2 / 5))
    shape = sum((1 - math.exp(-share)) ** 4 for share in (2 / 6, 2 / 4))
    assert losses.siou_loss(PREDICTED, TRUE).item() == pytest.approx(1 - IOU + (distance + shape) / 2, rel=1e-5)


def test_nwd():
    wasserstein = math.dist((2, 2, 2, 2), (5, 4, 3, 1))
    assert losses.nwd_loss(PREDICTED, TRUE).item() == pytest.approx(1 - math.exp(-wasserstein / 12.8), rel=1e-5)


def test_wiou_v3_and_its_running_mean():
    loss = losses.WiseIoU(momentum=0.5)
    mean = 1.0
    for _ in range(2):
        mean = (mean + 1 - IOU) / 2
        beta = (1 - IOU) / mean
        expected = beta / (3 * 1.9 ** (beta - 3)) * math.exp(DISTANCE**2 / (8**2 + 5**2)) * (1 - IOU)
        assert loss(PREDICTED, TRUE).item() == pytest.approx(expected, rel=1e-5)
    loss(torch.zeros(0, 4), torch.zeros(0, 4))
    assert loss.mean_loss.item() == pytest.approx(mean)


@pytest.mark.parametrize("name", BOX_LOSS_NAMES)
def test_a_box_loss_pulls_a_box_onto_its_target_and_has_a_gradient_there(name):
    box, term = PREDICTED.clone().requires_grad_(), BoxTerm(name)
    optimizer = torch.optim.Adam([box], 0.05)
    for _ in range(300):
        optimizer.zero_grad()
        term(box, TRUE).sum().backward()
        optimizer.step()
    assert (box - TRUE).abs().max() < 0.3
    exact = TRUE.clone().requires_grad_()
    assert torch.autograd.grad(term(exact, TRUE).sum(), exact)[0].isfinite().all()


@pytest.mark.parametrize("family", ["yolov5n", "yolov8n"])
@pytest.mark.parametrize("name", ["eiou", "siou", "nwd", "wiou"])
def test_a_box_loss_is_the_same_with_an_accelerators_choices(family, name, pretend):
    images, targets = torch.rand(2, 3, 64, 64), scattered(12, 64, 2)
    prediction, loss = predicted(family, images, f"loss.iou={name}")
    expected = loss(prediction, targets)
    pretend(AMPERE_GPU)
    prediction, loss = predicted(family, images, f"loss.iou={name}")
    torch.testing.assert_close(loss(prediction, targets), expected, rtol=1e-3, atol=1e-5)


def test_the_anchor_free_heads_boxes_carry_gradients():
    prediction, _ = predicted("yolov8n", torch.rand(1, 3, 64, 64))
    assert torch.autograd.grad(prediction.boxes.sum(), prediction.side_logits)[0].abs().sum() > 0
