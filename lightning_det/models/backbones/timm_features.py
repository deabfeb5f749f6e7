"""Any timm model that gives a feature pyramid."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from lightning_det.errors import UserError, suggestion
from lightning_det.structures import FeatureSpec


class TimmBackbone(nn.Module):
    """Takes images from 0 to 1 like every backbone, and applies the model's own normalisation."""

    mean: Tensor
    std: Tensor

    def __init__(self, levels: Sequence[int], name: str, pretrained: bool = False) -> None:
        super().__init__()
        import timm

        # Names with a source prefix would fetch a config, which loading a checkpoint must never do.
        if ":" in name or not timm.is_model(name):
            raise UserError(f"timm has no model '{name}'.{suggestion(name, timm.list_models())}")
        try:
            strides = self._create(name, pretrained=False).feature_info.reduction()
        except RuntimeError as error:
            raise UserError(f"timm's '{name}' can't be a backbone: {error}") from error
        last_at_stride = {stride: index for index, stride in enumerate(strides)}
        if missing := [2**level for level in levels if 2**level not in last_at_stride]:
            raise UserError(f"timm's '{name}' has features at strides {strides}, and these levels need {missing}.")
        self.body = self._create(name, pretrained, out_indices=[last_at_stride[2**level] for level in levels])
        if getattr(getattr(self.body, "patch_embed", None), "img_size", None) is not None:
            raise UserError(f"timm's '{name}' takes one fixed image size, and detection needs any size.")
        self.channels_last_output = getattr(self.body, "output_fmt", "NCHW") == "NHWC"
        widths = self.body.feature_info.channels()
        self.specs = [FeatureSpec(channels, 2**level) for channels, level in zip(widths, levels, strict=True)]
        for statistic in ("mean", "std"):
            self.register_buffer(statistic, torch.tensor(self.body.pretrained_cfg[statistic]).view(1, 3, 1, 1))
        self._freeze_unused()

    @staticmethod
    def _create(name: str, pretrained: bool, **options: Any) -> Any:
        import timm

        return timm.create_model(name, pretrained=pretrained, features_only=True, **options)

    def _freeze_unused(self) -> None:
        """Some models keep layers past the last feature; DDP would wait for their gradients forever."""
        self.eval()
        with torch.inference_mode(False), torch.enable_grad():
            total = torch.stack([x.sum() for x in self(torch.zeros(1, 3, 64, 64))]).sum()
            parameters = list(self.parameters())
            for parameter, grad in zip(
                parameters, torch.autograd.grad(total, parameters, allow_unused=True), strict=True
            ):
                parameter.requires_grad_(grad is not None)
        self.train()

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.body((images - self.mean) / self.std)
        return [x.permute(0, 3, 1, 2) for x in features] if self.channels_last_output else list(features)
