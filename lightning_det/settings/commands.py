"""The settings of every command but `train`. The file of the same name in conf/ explains each."""

from dataclasses import asdict, dataclass
from typing import Any, Literal

from lightning_det.settings.data import DataSettings, ImageSize, Scale
from lightning_det.settings.parsing import Count, Fraction, Whole

Precision = Literal["auto", "fp32", "bf16", "fp16"]
Nms = Literal["iou", "diou"]
SplitName = Literal["train", "val", "test"]


@dataclass(frozen=True, kw_only=True)
class InferenceData(DataSettings):
    """The sizes are the checkpoint's unless they are given."""

    image_size: ImageSize | None = None  # type: ignore[assignment]
    batch_size: Count | None = None  # type: ignore[assignment]


@dataclass(frozen=True, kw_only=True)
class TilingSettings:
    enabled: bool | None
    size: Count | None
    overlap: Whole | None
    scales: list[Scale] | None
    whole_frame: bool | None


@dataclass(frozen=True, kw_only=True)
class TtaSettings:
    flip: bool
    scales: list[Scale]


@dataclass(frozen=True, kw_only=True)
class InferenceSettings:
    checkpoint: str | None
    output_dir: str | None
    data: InferenceData
    tiling: TilingSettings
    tta: TtaSettings
    device: str
    precision: Precision
    nms: Nms | None
    iou: Fraction | None
    classes: list[int | str] | None
    max_candidates: Count | None
    max_detections: Count | None
    trust: list[str]

    def predictor_options(self) -> dict[str, Any]:
        """As `Predictor.load` takes them."""
        tiling = {name: value for name, value in asdict(self.tiling).items() if name != "enabled" and value is not None}
        return {
            "device": self.device,
            "precision": self.precision,
            "trust": self.trust,
            "iou": self.iou,
            "nms": self.nms,
            "classes": self.classes,
            "max_candidates": self.max_candidates,
            "max_detections": self.max_detections,
            "image_size": self.data.image_size,
            "batch_size": self.data.batch_size,
            "flip": self.tta.flip,
            "scales": self.tta.scales,
            # Any value under `tiling` turns it on, unless it is switched off.
            "tiling": tiling if tiling and self.tiling.enabled is not False else self.tiling.enabled,
        }


@dataclass(frozen=True, kw_only=True)
class EvalSettings(InferenceSettings):
    results: str | None
    split: SplitName
    confidence: Fraction
    plots: bool


@dataclass(frozen=True, kw_only=True)
class PredictSettings(InferenceSettings):
    source: str | None
    split: SplitName | None
    confidence: Fraction | None
    multi_label: bool
    annotate: bool
    formats: list[str]
    track: bool
    frame_stride: Count
    ground_resolution: float | None


@dataclass(frozen=True, kw_only=True)
class ExportSettings:
    checkpoint: str | None
    output_dir: str | None
    data: DataSettings
    format: Literal["onnx", "openvino", "torch", "checkpoint"]
    deformable: Literal["deform_conv", "grid_sample"]
    int8: bool
    calibration_images: Count
    trust: list[str]


@dataclass(frozen=True, kw_only=True)
class ExplainData:
    image_size: ImageSize | None


@dataclass(frozen=True, kw_only=True)
class ExplainSettings:
    checkpoint: list[str] | None
    source: str | None
    output_dir: str | None
    data: ExplainData
    classes: list[int | str] | None
    level: int | None
    detection: Whole | None
    confidence: Fraction
    device: str
    trust: list[str]


@dataclass(frozen=True, kw_only=True)
class ReportSettings:
    runs: list[str] | None
    output_dir: str | None
    baseline: str | None
    latency: bool
    trust: list[str]


@dataclass(frozen=True, kw_only=True)
class DashboardSettings:
    entity: str | None
    project: str
