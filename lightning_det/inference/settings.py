"""How a network is run. conf/inference.yaml and conf/tiling/ explain each setting."""

from collections.abc import Sequence
from dataclasses import dataclass, field

from lightning_det.errors import UserError, require_choice, require_range
from lightning_det.ops.nms import NMS_KINDS

PREDICT_CONFIDENCE = 0.25
SCORING_CONFIDENCE = 0.001
SCORING_CANDIDATES = 10_000


def _require_scales(key: str, scales: Sequence[float]) -> None:
    if not isinstance(scales, Sequence) or isinstance(scales, str) or not scales:
        raise UserError(f"{key} must be a list of factors, as in [1.0,0.7].")
    for scale in scales:
        require_range(key, scale, 0.01, 8)


@dataclass(frozen=True)
class Tiling:
    """Tiles of at most `size` px that overlap by `overlap` or more, at each of `scales` times the native resolution."""

    size: int = 1280
    overlap: int = 64
    scales: Sequence[float] = (1.0, 0.65)
    whole_frame: bool = True

    def __post_init__(self) -> None:
        require_range("tiling.size", self.size, 32, whole=True)
        require_range("tiling.overlap", self.overlap, 0, self.size // 2, whole=True)
        _require_scales("tiling.scales", self.scales)


@dataclass(frozen=True)
class Settings:
    """All that decides which detections a network's output becomes. `settings_for` makes it from a checkpoint."""

    image_size: int
    stride: int
    confidence: float = PREDICT_CONFIDENCE
    iou: float = 0.6
    nms: str = "iou"
    classes: Sequence[int] | None = None
    multi_label: bool = False  # an object may be reported once for each likely class, as scoring wants
    riders: Sequence[int] = ()  # labels that may lie on one of the `mounts` and be another object
    mounts: Sequence[int] = ()
    max_candidates: int | None = None
    complete_above: float | None = None  # `max_candidates` gives way to the candidates above this score
    max_detections: int | None = None
    flip: bool = False
    scales: Sequence[float] = field(default=(1.0,))
    tiling: Tiling | None = None
    raster_tiling: Tiling | None = None  # takes the place of `tiling` for a georeferenced raster
    ground_resolution: float | None = None  # the metres a pixel that such a raster is resampled to
    batch_size: int | None = None
    deep_pixels: str = "stretch"  # as in Description

    def __post_init__(self) -> None:
        require_range("confidence", self.confidence, 0, 1)
        require_range("iou", self.iou, 0, 1)
        require_choice("nms", self.nms, NMS_KINDS)
        _require_scales("tta.scales", self.scales)
        if self.ground_resolution is not None:
            require_range("ground_resolution", self.ground_resolution, 1e-5, 1000)
        for name in ("max_candidates", "max_detections", "batch_size"):
            if getattr(self, name) is not None:
                require_range(name, getattr(self, name), 1, whole=True)
