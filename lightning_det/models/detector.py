"""The network: backbone, context, neck, per-level blocks, DyHead, head."""

import copy
from collections.abc import Callable, Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_det.description import check_size
from lightning_det.errors import UserError
from lightning_det.models.windows import features_in_windows
from lightning_det.structures import DensePrediction, FeatureSpec

Factory = Callable[..., Any]
LEVELS = (2, 3, 4, 5)


def check_levels(levels: Any) -> None:
    if not isinstance(levels, Sequence) or not levels or any(level not in LEVELS for level in levels):
        raise UserError(f"model.levels must be a list of some of {list(LEVELS)}, not {levels}.")
    if list(levels) != sorted(set(levels)):
        raise UserError(f"model.levels must rise with no repeats, as in {sorted(set(levels))}.")


def fill_slot(factory: Factory | None, spec: FeatureSpec) -> tuple[nn.Module, FeatureSpec]:
    block = factory(spec.channels) if factory else nn.Identity()
    return block, FeatureSpec(getattr(block, "out_channels", spec.channels), spec.stride)


class Detector(nn.Module):
    """Takes RGB images, [B, 3, H, W], and gives a DensePrediction.

    Each stage is given as a factory, and is built from the specs that the stage before it publishes.
    `half_pass` is for inference, where `BoxesAndScores` reads it. With a `window`, the features of inference are made
    from overlapping squares of that many pixels.
    """

    def __init__(
        self,
        num_classes: int,
        levels: Sequence[int],
        backbone: Factory,
        neck: Factory,
        head: Factory,
        context: Factory | None = None,
        after_context: Factory | None = None,
        after_neck: Factory | None = None,
        dyhead: Factory | None = None,
        half_pass: bool = False,
        window: int | None = None,
    ) -> None:
        super().__init__()
        check_levels(levels)
        self.num_classes, self.stride = num_classes, 2 ** levels[-1]
        if window is not None:
            check_size("model.window", window, self.stride)
        self.half_pass, self.window = half_pass, window
        self.backbone = backbone(range(levels[0], levels[-1] + 1))
        *finer, top = self.backbone.specs
        self.context, top = fill_slot(context, top)
        self.after_context, top = fill_slot(after_context, top)
        self.neck = neck([*finer, top], levels)
        blocks, specs = zip(*(fill_slot(after_neck, spec) for spec in self.neck.specs), strict=True)
        self.after_neck = nn.ModuleList(blocks)
        self.dyhead = dyhead(specs) if dyhead else nn.Identity()
        self.specs: list[FeatureSpec] = list(getattr(self.dyhead, "specs", specs))
        self.head = head(self.specs, num_classes)
        self.frozen_stages: list[str] = []

    def freeze(self, stages: Sequence[str]) -> None:
        """These stages keep their weights and their BatchNorm statistics."""
        self.frozen_stages = list(stages)
        for stage in stages:
            self.get_submodule(stage).requires_grad_(False).eval()

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for stage in self.frozen_stages:
            self.get_submodule(stage).eval()
        return self

    def features(self, images: Tensor) -> list[Tensor]:
        """The head's inputs, for RGB images in uint8 or from 0 to 1."""
        if self.window is None or self.training:
            return self._features_at_once(images)
        return features_in_windows(self._features_at_once, images, self.window, self.stride)

    def _features_at_once(self, images: Tensor) -> list[Tensor]:
        *finer, top = self.backbone(images / 255 if images.dtype == torch.uint8 else images)
        features = self.neck([*finer, self.after_context(self.context(top))])
        return self.dyhead([block(x) for block, x in zip(self.after_neck, features, strict=True)])

    def forward(self, images: Tensor) -> DensePrediction:
        return self.head(self.features(images))

    def fused(self) -> Detector:
        """A frozen copy for inference, with BatchNorm and parallel branches folded into convolutions."""
        clone = copy.deepcopy(self).eval()
        for module in list(clone.modules()):
            if callable(fuse := getattr(module, "fuse", None)):
                fuse()
        return clone.requires_grad_(False)
