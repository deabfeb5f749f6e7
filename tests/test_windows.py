import numpy as np
import pytest
import torch
import torch.nn.functional as F

from lightning_det import Predictor
from lightning_det.description import Description
from lightning_det.errors import UserError
from lightning_det.inference import export
from lightning_det.models.cost import measure_cost
from lightning_det.models.windows import features_in_windows
from tests.support import detector_of, disturb, read_json

POOLING = "+experiment=dms_yolov5", "anchors=smt", "model.width=0.125"
SIZES = [(8, 8), (16, 56), (48, 48), (56, 104), (136, 72)]


@pytest.mark.parametrize("size", SIZES)
@pytest.mark.parametrize("window", [24, 48])
def test_windows_change_nothing_for_a_network_that_sees_no_further_than_their_margin(size, window):
    kernel, images = torch.randn(5, 3, 17, 17), torch.rand(2, 3, *size)

    def local(x):
        x = F.conv2d(x, kernel, padding=8)
        return [F.avg_pool2d(x, 2), F.avg_pool2d(x, 8)]

    torch.testing.assert_close(features_in_windows(local, images, window, 8), local(images), atol=1e-4, rtol=0)


def test_a_window_too_small_for_a_margin_still_covers_the_frame():
    images = torch.rand(1, 3, 24, 40)
    (joined,) = features_in_windows(lambda x: [F.avg_pool2d(x, 8)], images, 16, 8)
    torch.testing.assert_close(joined, F.avg_pool2d(images, 8))


def test_a_network_that_pools_gives_in_a_frame_what_it_gives_on_a_crop():
    detector, frame = disturb(detector_of(*POOLING, "model.window=192")), torch.rand(1, 3, 384, 640)
    frame[..., 96:288, 224:416] *= 0.3
    with torch.no_grad():
        in_windows = detector.features(frame)[0][..., 32:64, 64:96]
        detector.window = None
        on_crop = detector.features(frame[..., 96:288, 224:416])[0][..., 8:40, 8:40]
        at_once = detector.features(frame)[0][..., 32:64, 64:96]
    torch.testing.assert_close(in_windows, on_crop, atol=1e-5, rtol=0)
    assert (at_once - on_crop).abs().max() > 1e-3


def test_windows_leave_training_and_the_cost_alone():
    plain, windowed = detector_of(*POOLING), detector_of(*POOLING, "model.window=96")
    windowed.load_state_dict(plain.state_dict())
    images = torch.rand(2, 3, 160, 160)
    assert torch.equal(plain(images).boxes, windowed(images).boxes)
    assert measure_cost(plain, 640) == measure_cost(windowed, 640)


def test_a_window_is_a_multiple_of_the_stride():
    with pytest.raises(UserError, match=r"model\.window=100 is not a multiple of the model's stride, 32"):
        detector_of("model.window=100")


@pytest.mark.parametrize(("crop", "window"), [("48", 48), ("null", None)])
def test_an_automatic_window_is_the_training_crop(train, crop, window):
    train("trainer.max_epochs=1", "output_dir=run", "model.window=auto", f"data.crop_size={crop}")
    assert read_json("run/run.json")["config"]["model"]["window"] == window
    assert Predictor.load("run/checkpoints/best.ckpt").runtime.network.detector.window == window


@pytest.mark.slow
def test_windows_export_to_any_size(tmp_path):
    detector = disturb(detector_of(*POOLING, "model.window=192"))
    export.export_onnx(detector, Description(list("abcdefghij"), 640, 32), tmp_path / "model.onnx")
    for shape in (1, 64, 96, 3), (2, 224, 416, 3):
        batch = np.random.default_rng(0).integers(0, 256, shape, np.uint8)
        scores, pixels = export.difference(detector, tmp_path / "model.onnx", batch)
        assert scores < 1e-3 and pixels < 0.1
