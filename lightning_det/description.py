"""What using a trained network takes, beside its weights. Checkpoints and exports both carry it."""

from dataclasses import dataclass, field

from lightning_det.errors import UserError, require_range
from lightning_det.settings.data import MAX_IMAGE_SIZE


@dataclass(frozen=True)
class Description:
    class_names: list[str]
    image_size: int  # frames are scaled so that this is their long side
    stride: int  # and padded with grey to a multiple of this
    frame_scale: float | None = None  # set when trained on crops at this multiple of the native resolution
    nms: str = "iou"
    iou: float = 0.6
    deep_pixels: str = "top_byte"  # how more than 8 bits become 8; this default is for checkpoints that don't say
    held_out: list[str] = field(default_factory=list)  # the images cut from train to validate, relative to the root


def check_size(key: str, size: int, stride: int) -> None:
    require_range(key, size, 1, MAX_IMAGE_SIZE, whole=True)
    if size % stride:
        nearest = max(1, round(size / stride)) * stride
        raise UserError(f"{key}={size} is not a multiple of the model's stride, {stride}. Try {nearest}.")
