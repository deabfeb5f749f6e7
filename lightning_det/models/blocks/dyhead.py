"""Dynamic head: spatial, scale and task attention across the pyramid."""

from collections.abc import Callable, Sequence
from itertools import pairwise
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor, nn
from torch.utils.checkpoint import checkpoint

from lightning_det.errors import require_range
from lightning_det.models.blocks.attention import channel_mlp, spatial_mean
from lightning_det.models.blocks.conv import Conv, FastConv2d
from lightning_det.ops.deformable import deform_convs
from lightning_det.ops.sampling_plan import TAPS, Route
from lightning_det.structures import FeatureSpec

GROUPS = 16
SAME, FINER, COARSER = range(3)


class Source(NamedTuple):
    """One of the convolutions that feed a level. A coarser one must then grow to the level's size."""

    level: int
    route: Route
    growth: int

    def at_own_size(self, by_level: list[Tensor]) -> Tensor:
        return by_level[self.level] if self.growth == 1 else F.avg_pool2d(by_level[self.level], self.growth)


class DeformableConv(nn.Module):
    """The kernel and the norm, by default a GroupNorm, of a modulated deformable 3x3.

    Exports and benchmarks set `operator` to an equivalent of `deform_conv`, which then runs each map on its own.
    """

    def __init__(self, channels: int, norm: nn.Module | None = None) -> None:
        super().__init__()
        self.weight = nn.Parameter(torch.randn(channels, channels, 3, 3) * 0.01)
        self.norm = norm or nn.GroupNorm(GROUPS, channels)
        self.operator: Callable[[Tensor, Tensor, Tensor, Tensor, int], Tensor] | None = None


def steering_conv(channels: int) -> FastConv2d:
    """Predicts a deformable 3x3's 18 offsets and 9 masks. It starts at zero, where the taps are a plain 3x3's."""
    conv = FastConv2d(channels, 3 * TAPS, 3, padding=1)
    for parameter in conv.parameters():
        nn.init.zeros_(parameter)
    return conv


class DyReLU(nn.Module):
    """DyReLU-B on several maps: the larger of two lines a channel, whose coefficients come from the map's mean."""

    def __init__(self, channels: int, reduction: int = 4) -> None:
        super().__init__()
        self.coefficients = channel_mlp(channels, channels // reduction, 4 * channels)

    def forward(self, maps: list[Tensor], means: Tensor) -> list[Tensor]:
        """`means` is [B, C, maps, 1]."""
        slope1, shift1, slope2, shift2 = (F.hardsigmoid(self.coefficients(means)) - 0.5).chunk(4, 1)
        # max(p, q) = q + relu(p - q), which keeps one activation for backward instead of two.
        lines = torch.cat([1 + 2 * (slope1 - slope2), shift1 - shift2, 2 * slope2, shift2], 1)
        activated = []
        for x, own in zip(maps, lines.contiguous(memory_format=torch.channels_last).split(1, 2), strict=True):
            excess_slope, excess_shift, slope, shift = own.chunk(4, 1)
            excess = (x * excess_slope).add_(excess_shift).relu_()
            activated.append((x * slope).add_(excess).add_(shift))
        return activated


class DyHeadBlock(nn.Module):
    """Takes and gives one map a level, all `channels` wide. Each level draws on itself and on its two neighbours."""

    def __init__(self, channels: int, strides: Sequence[int]) -> None:
        super().__init__()
        self.offsets = steering_conv(channels)
        self.same = DeformableConv(channels)
        if len(strides) > 1:
            self.finer = DeformableConv(channels)
            self.coarser = DeformableConv(channels)
        self.scale = nn.Conv2d(channels, 1, 1)
        nn.init.normal_(self.scale.weight, std=0.01)
        nn.init.zeros_(self.scale.get_parameter("bias"))
        self.task = DyReLU(channels)

        ratios = [coarse // fine for fine, coarse in pairwise(strides)]
        self.sources = [Source(level, Route(level, SAME, 1), 1) for level in range(len(strides))]
        self.sources += [Source(fine + 1, Route(fine, FINER, ratio), 1) for fine, ratio in enumerate(ratios)]
        self.sources += [Source(fine, Route(fine + 1, COARSER, 1), ratio) for fine, ratio in enumerate(ratios)]
        feeds = torch.tensor([[source.level == level for level in range(len(strides))] for source in self.sources])
        self.feeds: Tensor  # [sources, levels]
        self.register_buffer("feeds", feeds.float(), persistent=False)
        self.shares: Tensor  # [sources, 1]: one over the number of its level's sources
        self.register_buffer("shares", (feeds / feeds.sum(0)).sum(1, keepdim=True), persistent=False)

    @property
    def convs(self) -> list[DeformableConv]:
        return [self.same, self.finer, self.coarser] if len(self.sources) > 1 else [self.same]

    def _convolve(self, features: list[Tensor]) -> list[Tensor]:
        """Spatial attention: one map a source, sampled where the level that it feeds says."""
        by_level = []
        for x in features:
            offset, mask = self.offsets(x).split([2 * TAPS, TAPS], 1)
            by_level.append(torch.cat([offset, mask.sigmoid()], 1))
        steerings = [source.at_own_size(by_level) for source in self.sources]
        routes, kernels = [source.route for source in self.sources], [conv.weight for conv in self.convs]
        if self.same.operator is None:
            return deform_convs(features, kernels, routes, steerings)
        convolved = []
        for route, steering in zip(routes, steerings, strict=True):
            offset, mask = steering.split([2 * TAPS, TAPS], 1)
            convolved.append(self.same.operator(features[route.map], offset, mask, kernels[route.kernel], route.stride))
        return convolved

    def _attend(self, *convolved: Tensor) -> list[Tensor]:
        """Scale and task attention. The small tensors of all levels go through their layers together."""
        dtype = convolved[0].dtype
        # CUDA's autocast would return fp32 from the norm and the upsampling, doubling every activation here.
        maps = [
            self.convs[source.route.kernel].norm(x).to(dtype) for source, x in zip(self.sources, convolved, strict=True)
        ]
        means = torch.cat([spatial_mean(x) for x in maps], 2)
        weights = (F.hardsigmoid(F.relu(self.scale(means))) * self.shares).to(dtype)
        fused: dict[int, Tensor] = {}
        for source, x, weight in zip(self.sources, maps, weights.split(1, 2), strict=True):
            part = x * weight
            if source.growth > 1:
                part = F.interpolate(part, scale_factor=source.growth, mode="bilinear").to(dtype)
            fused[source.level] = fused[source.level].add_(part) if source.level in fused else part
        # Bilinear upsampling keeps the mean, so a fused map's mean follows from its sources'.
        fused_means = ((means * weights).squeeze(3) @ self.feeds).unsqueeze(3)
        return self.task(list(fused.values()), fused_means)

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        convolved = self._convolve(features)
        if not convolved[0].requires_grad:
            return self._attend(*convolved)
        # The attention is cheap to repeat, and would otherwise hold more than half of the block's memory.
        return checkpoint(self._attend, *convolved, use_reentrant=False, preserve_rng_state=False)


class DyHead(nn.Module):
    """`blocks` DyHead blocks behind 1x1 projections to `channels` x `width`. With none, it passes its input on."""

    def __init__(self, specs: Sequence[FeatureSpec], blocks: int, channels: int = 256, width: float = 1.0) -> None:
        super().__init__()
        require_range("model.dyhead.blocks", blocks, 0, whole=True)
        # At least two channels a group: with one, the pooled features behind both attentions would be constants.
        channels = max(2, round(channels * width / GROUPS)) * GROUPS
        self.specs = [FeatureSpec(channels, spec.stride) for spec in specs] if blocks else list(specs)
        self.projections = nn.ModuleList(Conv(spec.channels, channels) if blocks else nn.Identity() for spec in specs)
        self.blocks = nn.Sequential(*(DyHeadBlock(channels, [spec.stride for spec in specs]) for _ in range(blocks)))

    def forward(self, features: list[Tensor]) -> list[Tensor]:
        return self.blocks([project(x) for project, x in zip(self.projections, features, strict=True)])
