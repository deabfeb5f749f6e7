import numpy as np
import pytest
import torch

from lightning_det import Predictor
from lightning_det.building import build
from lightning_det.data.demo import draw_scene
from lightning_det.machine import AMPERE_GPU
from lightning_det.ops.deformable import deform_conv
from tests.support import TRAINED, config_of, detector_of, read_json
from tests.test_losses import FAMILIES, predicted, scattered
from tests.test_ops import deformable_inputs, reference_deform_conv, value_and_gradients


def needs_cuda(test):
    return pytest.mark.gpu(pytest.mark.skipif(not torch.cuda.is_available(), reason="needs CUDA")(test))


@pytest.mark.parametrize("name", FAMILIES)
def test_the_fixed_shape_loss_of_accelerators_equals_the_cpus(name, pretend):
    (prediction, loss), targets = predicted(name, torch.rand(2, 3, 128, 128)), scattered(40, 128, 2)
    expected = loss(prediction, targets)
    pretend(AMPERE_GPU)
    torch.testing.assert_close(loss(prediction, targets), expected)


@pytest.mark.parametrize("name", [*FAMILIES, "smt_yolov5"])
def test_a_step_never_reads_a_tensors_value(name):
    """Meta tensors have no values, so whatever would wait for a GPU raises here."""
    words = f"+experiment={name}", "model.width=0.125"
    detector = detector_of(*words).to("meta")
    sum(
        build(config_of(*words)["loss"])(detector)(
            detector(torch.empty(2, 3, 64, 64, device="meta")), scattered(9, 64, 2)
        ).values()
    ).backward()
    assert all(parameter.grad is not None for parameter in detector.parameters())


@needs_cuda
@pytest.mark.parametrize("stride", [1, 2])
@pytest.mark.parametrize("dtype", [torch.float32, torch.bfloat16, torch.float16])
def test_deformable_equals_torchvision_on_cuda(stride, dtype):
    inputs = deformable_inputs(stride, 2)
    with torch.autocast("cuda", dtype, dtype != torch.float32):
        results = value_and_gradients(deform_conv, [tensor.cuda() for tensor in inputs], stride)
    for ours, expected in zip(results, value_and_gradients(reference_deform_conv, inputs, stride), strict=True):
        assert (ours.cpu() - expected).norm() < (1e-3 if dtype == torch.float32 else 0.02) * expected.norm()


@needs_cuda
@pytest.mark.parametrize("name", [*FAMILIES, "smt_yolov5"])
def test_a_step_on_cuda_equals_the_cpus_and_never_synchronises(name):
    words = f"+experiment={name}", "model.width=0.125"
    detector, images, targets = detector_of(*words), torch.rand(2, 3, 128, 128), scattered(40, 128, 2)
    loss = build(config_of(*words)["loss"])(detector)
    expected = sum(loss(detector(images), targets).values()).item()
    detector, images, targets = detector.cuda(), images.cuda(), targets.pin_memory()
    torch.cuda.set_sync_debug_mode("error")
    try:
        (total := sum(loss(detector(images), targets).values())).backward()
    finally:
        torch.cuda.set_sync_debug_mode("default")
    assert total.item() == pytest.approx(expected, rel=0.03)


@needs_cuda
@pytest.mark.parametrize("options", [["precision=auto"], ["precision=fp16", "optimizer.name=adamw"], ["compile=true"]])
def test_the_demo_learns_on_cuda(options, cli):
    cli("train", "+experiment=demo", *options, "output_dir=run")
    assert read_json("run/metrics.json")["coco"]["ap50"] > 0.5 and "CPU" not in read_json("run/run.json")["hardware"]


@needs_cuda
def test_predictions_on_cuda_equal_the_cpus():
    scene = draw_scene(np.random.default_rng(0))[0]
    cpu, cuda = (
        Predictor.load(TRAINED, device, precision, max_candidates=500)(scene)
        for device, precision in (("cpu", "fp32"), ("cuda", "auto"))
    )
    assert abs(len(cpu) - len(cuda)) <= 1 and np.abs(cpu.boxes[:, None] - cuda.boxes).max(2).min(1)[:5].max() < 0.5
