from unittest.mock import Mock

import pytest
import torch
import torch.nn.functional as F

from lightning_det.inference.torch_runtime import TorchRuntime
from lightning_det.machine import machine_of
from lightning_det.models.blocks.conv import Conv, FastConv2d
from lightning_det.models.passes import BoxesAndScores
from lightning_det.ops import packed
from tests.support import detector_of, disturb

pytestmark = pytest.mark.skipif(machine_of("cpu").inference_precision != "bf16", reason="needs a CPU with bf16")
# The first shape decides the layout, and the others must not suffer from it.
SHAPES = [(1, 40, 48), (3, 17, 9), (2, 5, 5), (1, 96, 160)]


def assert_within_rounding(found, expected):
    assert found.dtype == torch.bfloat16
    torch.testing.assert_close(found.float(), expected, atol=0.02, rtol=0.02)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"stride": 2},
        {"dilation": 2},
        {"padding": (0, 1)},
        {"padding": "same"},
        {"groups": 2},
        {"groups": 24, "stride": 2},
        {"bias": False},
        {"padding_mode": "reflect"},
    ],
    ids=str,
)
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last], ids=str)
@torch.inference_mode()
def test_a_frozen_layer_gives_the_fp32_result_at_every_size(options, layout):
    layer = FastConv2d(24, 24, 3, **{"padding": 1} | options)
    layer.frozen = True
    for batch, *size in SHAPES:
        x = torch.randn(batch, 48, *size).to(memory_format=layout)[:, 24:]
        expected = torch.nn.Conv2d.forward(layer, x)
        with torch.autocast("cpu", torch.bfloat16):
            assert_within_rounding(layer(x), expected)


@pytest.mark.parametrize("activate", [True, False])
@torch.inference_mode()
def test_a_fused_unit_activates_only_if_it_should(activate):
    unit, x = Conv(3, 16, 3, activate=activate).eval(), torch.randn(2, 3, 20, 24)
    unit.fuse()
    unit.conv.frozen = True
    linear = F.conv2d(x, unit.conv.weight, unit.conv.bias, padding=1)
    with torch.autocast("cpu", torch.bfloat16):
        assert unit.conv.packed_for(x)
        assert_within_rounding(unit(x), F.silu(linear) if activate else linear)


@pytest.mark.parametrize("experiment", ["yolov8n", "demo", "aerial_n"])
def test_a_network_is_no_further_from_fp32_than_under_plain_autocast(experiment):
    torch.manual_seed(0)
    detector = disturb(detector_of(f"+experiment={experiment}")).eval()
    batch = torch.randint(256, (2, 160, 192, 3), dtype=torch.uint8)
    plain = BoxesAndScores(detector.fused())
    runtimes = TorchRuntime(plain, "cpu", "fp32"), TorchRuntime(plain, "cpu", "bf16")
    exact, rounded, packed = (
        runtime(batch.numpy(), 1)[1] for runtime in (*runtimes, TorchRuntime.of_detector(detector, "cpu", "bf16"))
    )
    assert abs(packed - exact).mean() < 1.5 * abs(rounded - exact).mean()


def test_without_the_private_operators_the_plain_convolution_runs(monkeypatch):
    monkeypatch.setattr(packed, "PackedConvolution", Mock(side_effect=AttributeError))
    assert not packed._has_private_operators.__wrapped__()
