"""The scorer as a torchmetrics Metric, which gathers detections across ranks."""

from collections.abc import Sequence
from typing import Any

import numpy as np
import torch
import torchmetrics
from torchmetrics.utilities import dim_zero_cat

from lightning_det.data.records import Dataset
from lightning_det.metrics.caps import detection_cap
from lightning_det.metrics.scoring import Evaluation, evaluate
from lightning_det.structures import Detections


class DetectionMetric(torchmetrics.Metric):
    """Scores detections against one split of a dataset, at `cap` detections an image or at what suits the data.

    `update` takes images' indices in the split and their Detections; an image given twice counts once. `compute`
    gives the figures of metrics.json for those images, and leaves the whole Evaluation in `evaluation`.
    """

    full_state_update = False
    rows: list[torch.Tensor]

    def __init__(self, dataset: Dataset, split: str, cap: int | None = None) -> None:
        super().__init__(compute_with_cache=False)
        self.dataset, self.split = dataset, dataset.splits[split]
        self.cap = cap or detection_cap(dataset, self.split)
        self.evaluation: Evaluation | None = None
        self.add_state("rows", [], dist_reduce_fx="cat")

    def update(self, indices: Sequence[int], detections: Sequence[Detections]) -> None:
        # Each image opens with a row of label -1, so that one with no detections is still seen.
        tables: list[Any] = [np.zeros((0, 7))]
        for index, found in zip(indices, detections, strict=True):
            tables += [
                [[index, 0, 0, 0, 0, 0, -1]],
                np.c_[np.full(len(found), index), found.boxes, found.scores, found.labels],
            ]
        self.rows.append(torch.from_numpy(np.concatenate(tables, dtype=np.float32)).to(self.device))

    def compute(self) -> dict[str, Any]:
        rows = dim_zero_cat(self.rows).cpu().numpy()
        tables = {int(table[0, 0]): table[1:] for table in np.split(rows, np.flatnonzero(rows[:, 6] < 0))[1:]}
        indices, names = sorted(tables), self.dataset.class_names
        detections = [
            Detections(tables[i][:, 1:5], tables[i][:, 5], tables[i][:, 6].astype(np.int64), names) for i in indices
        ]
        split = self.split if len(indices) == len(self.split) else self.split.subset(indices)
        self.evaluation = evaluate(self.dataset, split, detections, self.cap)
        return self.evaluation.figures
