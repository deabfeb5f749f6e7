"""A `format=torch` export as a model for SAHI, which opens the original YOLOv5's files only through another package."""

from typing import Any

import cv2
import numpy as np
import torch
from sahi.models.base import DetectionModel
from sahi.prediction import ObjectPrediction
from torchvision.ops import batched_nms

from benchmarks.measuring import IMAGE_SIZE

STRIDE, PAD_VALUE, NMS_IOU = 32, 114, 0.6


class ExportedProgram(DetectionModel):
    def load_model(self) -> None:
        self.model = torch.export.load(self.model_path).module()

    @torch.inference_mode()
    def perform_inference(self, image: np.ndarray) -> None:
        scale = IMAGE_SIZE / max(image.shape[:2])
        pixels = cv2.resize(image, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        below, right = (-side % STRIDE for side in pixels.shape[:2])
        pixels = np.pad(pixels, ((0, below), (0, right), (0, 0)), constant_values=PAD_VALUE)
        boxes, scores = (output[0] for output in self.model(torch.from_numpy(pixels)[None].permute(0, 3, 1, 2) / 255))
        rows, labels = (scores > self.confidence_threshold).nonzero(as_tuple=True)
        boxes, scores = (boxes[rows] / scale).clamp(min=0), scores[rows, labels]
        kept = batched_nms(boxes, scores, labels, NMS_IOU)
        self._original_predictions = [column[kept].tolist() for column in (boxes, scores, labels)]

    def _create_object_prediction_list_from_original_predictions(
        self, shift_amount_list: Any = None, full_shape_list: Any = None
    ) -> None:
        shift = np.ravel(shift_amount_list or [0, 0]).tolist()
        shape = np.ravel(full_shape_list).tolist() if full_shape_list else None
        self._object_prediction_list_per_image = [
            [
                ObjectPrediction(box, label, str(label), score=score, shift_amount=shift, full_shape=shape)
                for box, score, label in zip(*self._original_predictions, strict=True)
            ]
        ]
