"""Every part that a config or a checkpoint can name. Checkpoints store these names, so they never change."""

from lightning_det.models.backbones.staged import AerialNet, CSPDarknet, Darknet53, ELANNet
from lightning_det.models.backbones.timm_features import TimmBackbone
from lightning_det.models.blocks.attention import (
    CBAM,
    GAM,
    SE,
    CoordinateAttention,
    NonLocal,
    ResidualSimAM,
    ScSE,
    SimAM,
)
from lightning_det.models.blocks.chain import Chain
from lightning_det.models.blocks.context import CARFB, RFB, SPPCSPC, SPPF
from lightning_det.models.blocks.conv import Conv, PoolAndStride, RepConv
from lightning_det.models.blocks.deformable import Deformable
from lightning_det.models.blocks.dyhead import DyHead
from lightning_det.models.blocks.stages import C3, ELAN, AlternatingConvs, C2f, ResidualConvs
from lightning_det.models.detector import Detector
from lightning_det.models.heads.anchor import AnchorHead, CoupledOutput, DecoupledOutput, ImplicitOutput
from lightning_det.models.heads.distribution import DistributionHead
from lightning_det.models.necks.fusion import Concatenate, WeightedSum
from lightning_det.models.necks.pyramid import PyramidNeck

__all__ = [
    "C3",
    "CARFB",
    "CBAM",
    "ELAN",
    "GAM",
    "RFB",
    "SE",
    "SPPCSPC",
    "SPPF",
    "AerialNet",
    "AlternatingConvs",
    "AnchorHead",
    "C2f",
    "CSPDarknet",
    "Chain",
    "Concatenate",
    "Conv",
    "CoordinateAttention",
    "CoupledOutput",
    "Darknet53",
    "DecoupledOutput",
    "Deformable",
    "Detector",
    "DistributionHead",
    "DyHead",
    "ELANNet",
    "ImplicitOutput",
    "NonLocal",
    "PoolAndStride",
    "PyramidNeck",
    "RepConv",
    "ResidualConvs",
    "ResidualSimAM",
    "ScSE",
    "SimAM",
    "TimmBackbone",
    "WeightedSum",
]
