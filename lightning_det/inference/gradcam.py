"""Grad-CAM on the feature maps that enter the head."""

from dataclasses import dataclass, replace

import cv2
import numpy as np
import torch

from lightning_det.errors import UserError, require_choice, require_range
from lightning_det.inference.labels import one_label_each
from lightning_det.inference.merging import merge_views
from lightning_det.inference.settings import SCORING_CANDIDATES, Settings
from lightning_det.inference.views import prepare
from lightning_det.models import Detector
from lightning_det.ops.letterbox import margins, padded_batch
from lightning_det.ops.nms import nms
from lightning_det.structures import Detections

# With nothing above the confidence, the best few candidates are explained instead.
FALLBACK_CANDIDATES = 10


@dataclass
class Explanation:
    heat: np.ndarray  # from 0 to 1, at the size that the network saw
    detections: Detections  # those that were explained, in the image's pixels


def grad_cam(
    detector: Detector, image: np.ndarray, settings: Settings, level: int | None = None, detection: int | None = None
) -> Explanation:
    """Explains the summed logits of the detections, of `settings.classes` if given, or of the one at `detection`.

    Grad-CAM averages gradients over the map, which lights up every object like the chosen one. So a single
    detection is explained with each position's own gradient.
    """
    levels = [spec.level for spec in detector.specs]
    if level is not None:
        require_choice("level", level, levels)
    frame = prepare(image, replace(settings, tiling=None, flip=False, scales=(1.0,)))
    view, device = frame.views[0], next(detector.parameters()).device
    batch = torch.from_numpy(padded_batch([frame.pixels(view)], settings.stride)).permute(0, 3, 1, 2).to(device)
    with torch.no_grad():
        features = [x.requires_grad_() for x in detector.features(batch)]
    prediction = detector.head(features)
    scores = prediction.scores()[0]

    eligible = np.zeros(scores.shape, bool)
    for grid, own_level in zip(prediction.grids, levels, strict=True):
        eligible[grid.start : grid.start + grid.size, settings.classes or slice(None)] = level in (None, own_level)
    values = scores.detach().cpu().numpy() * eligible
    count = min(SCORING_CANDIDATES, int((values > settings.confidence).sum()) or FALLBACK_CANDIDATES)
    rows, labels = np.divmod(np.argsort(-values, axis=None, kind="stable")[:count], values.shape[1])
    candidates = Detections(prediction.boxes[0].detach().cpu().numpy()[rows], values[rows, labels], labels)
    chosen = nms(candidates.boxes, candidates.scores, labels, settings.iou, settings.nms)
    chosen = chosen[one_label_each(candidates[chosen], settings)]
    if detection is not None:
        require_range("detection", detection, 0, whole=True)
        if detection >= (found := int((candidates.scores[chosen] > settings.confidence).sum())):
            raise UserError(f"detection={detection}, but there are {found} above the confidence; they count from 0.")
        chosen = chosen[detection : detection + 1]

    # Logits, as a confident class's probability has no gradient left to tell it from the others.
    logits = prediction.class_logits[0] + (0 if prediction.objectness is None else prediction.objectness[0, :, None])
    gradients = torch.autograd.grad(logits[rows[chosen], labels[chosen]].sum(), features)
    heat: np.ndarray = np.zeros(batch.shape[2:], np.float32)
    for x, gradient, grid in zip(features, gradients, prediction.grids, strict=True):
        weights = gradient if detection is not None else gradient.mean((2, 3), keepdim=True)
        # Centred features, or the map's constant part would tint the whole background.
        evidence = (weights * (x - x.mean((2, 3), keepdim=True))).sum(1).relu()[0].detach().cpu().numpy()
        own = chosen[(rows[chosen] >= grid.start) & (rows[chosen] < grid.start + grid.size)]
        if len(own) and evidence.any():
            heat = np.maximum(
                heat, cv2.resize(evidence / evidence.max(), heat.shape[::-1]) * candidates.scores[own].max()
            )
    (width, height), (left, top) = view.extent, margins(*view.extent, settings.stride)
    heat = heat[top : top + height, left : left + width]
    shown = candidates[chosen]
    shown.boxes = view.to_scaled_image(shown.boxes, settings.stride)
    explained = merge_views([view], [shown], frame.width, frame.height, settings)
    return Explanation(heat / max(float(heat.max()), 1e-12), explained)
