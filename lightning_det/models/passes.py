"""The detector as runtimes and exports see it: one pass over the images, and perhaps another at half their size."""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from lightning_det.models.detector import Detector
from lightning_det.ops.letterbox import PAD_VALUE

# The half-size pass has no say on objects under the first size, in input pixels, and its full say from the second.
HALF_PASS_FADES_IN = (32, 64)


def _halved(images: Tensor, stride: int) -> Tensor:
    """Padded on the right and below to a multiple of the stride."""
    height, width = images.shape[2:]
    below, right = ((side // stride + 1) // 2 * stride - side // 2 for side in (height, width))
    return F.pad(F.avg_pool2d(images, 2), (0, right, 0, below), value=PAD_VALUE / 255)


class BoxesAndScores(nn.Module):
    """Takes images from 0 to 1, and gives [B, N, 4] boxes and [B, N, classes] scores.

    A network that learned on small crops has never seen a large object whole. With `Detector.half_pass` it also runs
    on the images at half their size, where such an object is one of a size that it knows.
    """

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        whole = self.detector(images)
        if not self.detector.half_pass:
            return whole.boxes, whole.scores()
        half = self.detector(_halved(images, self.detector.stride))
        boxes = half.boxes * 2
        sides = boxes[..., 2:] - boxes[..., :2]
        sizes = (sides[..., :1] * sides[..., 1:]).sqrt()
        least, full = HALF_PASS_FADES_IN
        say = ((sizes - least) / (full - least)).clamp(0, 1)
        return torch.cat([whole.boxes, boxes], 1), torch.cat([whole.scores(), half.scores() * say], 1)
