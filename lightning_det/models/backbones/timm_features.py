"""Any timm model that gives a feature pyramid."""

import itertools
import logging
from collections.abc import Sequence
from typing import Any, Self

import torch
from torch import Tensor, nn

from lightning_det.errors import UserError, require_range, suggestion
from lightning_det.models.backbones.local_excitation import localise_excitation
from lightning_det.models.blocks.conv import FastConv2d, speed_up_convolutions
from lightning_det.structures import FeatureSpec

_EFFICIENTNET_FAMILY = ("timm.models._efficientnet_blocks", "timm.models.efficientnet", "timm.models.mobilenetv3")


def _parameters_in_use(body: nn.Module) -> set[str]:
    """The names of those that the outputs depend on."""
    names, parameters = zip(*body.named_parameters(), strict=True)
    with torch.inference_mode(False), torch.enable_grad():
        total = torch.stack([x.sum() for x in body.eval()(torch.zeros(1, 3, 64, 64))]).sum()
        grads = torch.autograd.grad(total, parameters, allow_unused=True)
    return {name for name, grad in zip(names, grads, strict=True) if grad is not None}


def _is_not_about_unused_weights(record: logging.LogRecord) -> bool:
    return not record.getMessage().startswith("Unexpected keys")


class _Skipped(nn.Sequential):
    """A stage that is not run, and still holds the tensors that checkpoints have for it."""

    def forward(self, x: Tensor) -> Tensor:
        return x


class TimmBackbone(nn.Module):
    """Takes images from 0 to 1 like every backbone, and applies the model's own normalisation.

    The layers up to the feature at `frozen_level` keep their weights and statistics, and so need no backward pass.
    `pooling_window` is the size of the training crops, if there are any. Squares of `pooling_square` pixels share a
    gate, by default those of the coarsest level's cells.
    """

    mean: Tensor
    std: Tensor

    def __init__(
        self,
        levels: Sequence[int],
        name: str,
        pretrained: bool = False,
        frozen_level: int = 0,
        pooling_window: int | None = None,
        pooling_square: int | None = None,
    ) -> None:
        super().__init__()
        import timm

        require_range("model.backbone.frozen_level", frozen_level, 0, 5, whole=True)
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
        # Some models keep layers past the last feature; DDP would wait for their gradients forever.
        trained, self.frozen = _parameters_in_use(self.body), set()
        if early := [index for index, stride in enumerate(strides) if stride <= 2**frozen_level]:
            self.frozen = _parameters_in_use(self._create(name, pretrained=False, out_indices=early[-1:]))
        for key, parameter in self.body.named_parameters():
            parameter.requires_grad_(key in trained and key not in self.frozen)
        unused = [parameter for key, parameter in self.body.named_parameters() if key not in trained]
        self.unused_parameters = sum(parameter.numel() for parameter in unused)
        # MobileNets and EfficientNets would also run those layers.
        for index, stage in enumerate(getattr(self.body, "blocks", ())):
            if type(stage) is nn.Sequential and not any(key.startswith(f"blocks.{index}.") for key in trained):
                stage.__class__ = _Skipped
        if pooling_window is not None:
            require_range("model.backbone.pooling_window", pooling_window, 2 ** max(levels), whole=True)
            square = pooling_square or 2 ** max(levels)
            if square < 0 or square % 2 ** max(levels):
                raise UserError(f"model.backbone.pooling_square must be a multiple of {2 ** max(levels)}.")
            localise_excitation(self.body, pooling_window, square)
        self.train()
        speed_up_convolutions(self.body)

    @staticmethod
    def _create(name: str, pretrained: bool, **options: Any) -> Any:
        import timm

        # timm warns of the classifier's weights, which a backbone has no use for.
        builder = logging.getLogger("timm.models._builder")
        builder.addFilter(_is_not_about_unused_weights)
        try:
            return timm.create_model(name, pretrained=pretrained, features_only=True, **options)
        finally:
            builder.removeFilter(_is_not_about_unused_weights)

    def train(self, mode: bool = True) -> Self:
        super().train(mode)
        for key in self.frozen:
            self.body.get_submodule(key.rpartition(".")[0]).training = False
        return self

    def fuse(self) -> None:
        """In MobileNets and EfficientNets, a convolution feeds only the BatchNorm that is listed after it."""
        from timm.layers import BatchNormAct2d

        for block in list(self.body.modules()):
            if type(block).__module__ not in _EFFICIENTNET_FAMILY:
                continue
            for (conv_name, conv), (norm_name, norm) in itertools.pairwise(list(block.named_children())):
                if type(conv) is FastConv2d and type(norm) in (BatchNormAct2d, nn.BatchNorm2d):
                    setattr(block, conv_name, nn.utils.fuse_conv_bn_eval(conv, norm))
                    setattr(block, norm_name, getattr(norm, "act", nn.Identity()))

    def forward(self, images: Tensor) -> list[Tensor]:
        features = self.body((images - self.mean) / self.std)
        return [x.permute(0, 3, 1, 2) for x in features] if self.channels_last_output else list(features)
