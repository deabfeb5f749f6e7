"""One traversal for FPN, PAN and BiFPN."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any

import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.errors import require_choice, require_range
from lightning_det.models.backbones.staged import level_width
from lightning_det.models.blocks.conv import Conv, scaled_depth
from lightning_det.models.detector import LEVELS, fill_slot
from lightning_det.structures import FeatureSpec


def _by_level(setting: str, values: Mapping[str, Any] | None, specs: Sequence[FeatureSpec], default: Any) -> list[Any]:
    """One value for each spec, from a mapping such as {p2: ...}. It may name levels that this model lacks."""
    values = values or {}
    for key in values:
        require_choice(f"a key of model.neck.{setting}", key, [f"p{level}" for level in LEVELS])
    return [values.get(f"p{spec.level}", default) for spec in specs]


class Node(nn.Module):
    def __init__(self, fusion: nn.Module, block: nn.Module) -> None:
        super().__init__()
        self.fusion, self.block = fusion, block

    def forward(self, features: list[Tensor]) -> Tensor:
        return self.block(self.fusion(features))


class PyramidNeck(nn.Module):
    """Down the pyramid and, with `bottom_up`, back up. Lists run from the finest level.

    Args:
        specs: Adjacent levels.
        levels: Those of them to return.
        fusion: Joins a node's inputs.
        block: Follows each fusion; takes (in_channels, out_channels, repeats).
        channels_ratio: The neck's widths relative to YOLOv5's.
        reduce: A 1x1 to the finer level's width before each upsampling.
        rejoin_reduced: The way up joins that 1x1's output (YOLOv5) instead of its input.
        laterals: A 1x1 on each backbone feature that the way down joins.
        skips: The way up also joins the backbone's feature at the middle levels (BiFPN).
        downsample: Takes (in_channels, out_channels) and doubles the width; by default a strided 3x3 keeps it.
        expand: Takes (in_channels, out_channels) and doubles the width of each output.
        level_ratios: Further factors on single levels' widths, as in {p2: 2}.
        lateral_blocks: Blocks on single levels' backbone features, before anything joins them, as in {p2: GAM}.
    """

    def __init__(
        self,
        specs: Sequence[FeatureSpec],
        levels: Sequence[int],
        fusion: Callable[..., Any],
        block: Callable[..., nn.Module],
        repeats: int = 3,
        width: float = 1.0,
        depth: float = 1.0,
        channels_ratio: float = 1.0,
        bottom_up: bool = True,
        reduce: bool = True,
        rejoin_reduced: bool = False,
        laterals: bool = False,
        skips: bool = False,
        downsample: Callable[..., nn.Module] | None = None,
        expand: Callable[..., nn.Module] | None = None,
        level_ratios: Mapping[str, float] | None = None,
        lateral_blocks: Mapping[str, Any] | None = None,
    ) -> None:
        super().__init__()
        self.rejoin_reduced, self.skips = rejoin_reduced, skips
        slots = list(map(fill_slot, _by_level("lateral_blocks", lateral_blocks, specs, None), specs, strict=True))
        self.lateral_blocks = nn.ModuleList(block for block, _ in slots)
        sources = [spec.channels for _, spec in slots]
        own = []
        for spec, ratio in zip(specs, _by_level("level_ratios", level_ratios, specs, 1), strict=True):
            require_range(f"model.neck.level_ratios.p{spec.level}", ratio, 0.01)
            own.append(level_width(spec.level, width * channels_ratio * ratio))
        top = len(specs) - 1

        def node(widths: list[int], channels: int) -> Node:
            fuse = fusion(widths, channels)
            return Node(fuse, block(fuse.out_channels, channels, scaled_depth(repeats, depth)))

        middle = [*own[:top], sources[top]]
        reduced = [own[i] if reduce else middle[i + 1] for i in range(top)]
        self.reduce = nn.ModuleList(Conv(middle[i + 1], own[i]) if reduce else nn.Identity() for i in range(top))
        self.laterals = nn.ModuleList(Conv(sources[i], own[i]) if laterals else nn.Identity() for i in range(top))
        self.top_down = nn.ModuleList(
            node([reduced[i], own[i] if laterals else sources[i]], own[i]) for i in range(top)
        )

        self.downsample, self.bottom_up = nn.ModuleList(), nn.ModuleList()
        for i in range(1, top + 1 if bottom_up else 1):
            finer = own[i - 1]
            self.downsample.append(downsample(finer, 2 * finer) if downsample else Conv(finer, finer, 3, 2))
            widths = [2 * finer if downsample else finer, reduced[i - 1] if rejoin_reduced else middle[i]]
            if skips and i < top:
                widths.append(sources[i])
            self.bottom_up.append(node(widths, own[i]))

        final = own if bottom_up and top else middle
        self.outputs = [i for i, spec in enumerate(specs) if spec.level in levels]
        self.expand = nn.ModuleList(expand(final[i], 2 * final[i]) if expand else nn.Identity() for i in self.outputs)
        self.specs = [FeatureSpec(final[i] * (2 if expand else 1), specs[i].stride) for i in self.outputs]

    def forward(self, sources: list[Tensor]) -> list[Tensor]:
        top = len(sources) - 1
        sources = [block(x) for block, x in zip(self.lateral_blocks, sources, strict=True)]
        features, reduced = list(sources), list(sources)
        for i in reversed(range(top)):
            reduced[i + 1] = self.reduce[i](features[i + 1])
            # CUDA's autocast upsamples into fp32, which the fusion would then spread.
            enlarged = F.interpolate(reduced[i + 1], scale_factor=2.0).to(reduced[i + 1].dtype)
            features[i] = self.top_down[i]([enlarged, self.laterals[i](sources[i])])
        for i, (downsample, node) in enumerate(zip(self.downsample, self.bottom_up, strict=True), 1):
            inputs = [downsample(features[i - 1]), reduced[i] if self.rejoin_reduced else features[i]]
            if self.skips and i < top:
                inputs.append(sources[i])
            features[i] = node(inputs)
        return [expand(features[i]) for i, expand in zip(self.outputs, self.expand, strict=True)]
