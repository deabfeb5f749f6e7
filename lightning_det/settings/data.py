"""The `data` and `anchors` sections."""

from dataclasses import dataclass
from typing import Annotated, Literal

from lightning_det.settings.parsing import Amount, Count, Fraction, Range, Whole

MAX_IMAGE_SIZE = 16_384
ImageSize = Annotated[int, Range(1, MAX_IMAGE_SIZE)]
Scale = Annotated[float, Range(0.01, 8)]
ClassChoice = list[str] | dict[str, str | list[str] | None]


@dataclass(frozen=True, kw_only=True)
class DataSettings:
    """conf/data/base.yaml explains these. A default here is what a stored run that lacks the key was made with."""

    format: str = "auto"
    root: str | None = None
    url: str | None = None
    classes: ClassChoice | None = None
    image_size: ImageSize = 640
    batch_size: Count = 8
    workers: Literal["auto"] | Whole = "auto"
    cache: Literal["auto"] | bool = "auto"
    cache_gb: Amount = 40
    ignored_regions: Literal["background", "mask"] = "background"
    crop_size: ImageSize | None = None
    frame_scale: Scale | None = None
    crops_per_image: Count = 8
    holdout: bool = False
    val_fraction: Fraction = 0.2
    split_seed: Whole = 0
    train_images: Count | None = None
    val_images: Count | None = None
    test_images: Count | None = None


@dataclass(frozen=True, kw_only=True)
class AnchorSettings:
    """conf/anchors/base.yaml explains these."""

    fit: Literal["auto", "always", "never"]
    method: Literal["kmeans", "kmeans++"]
    generations: Whole
    per_level: Annotated[int, Range(1, 16)]
    at_size: ImageSize
    sizes: dict[str, list[list[float]]] | None
