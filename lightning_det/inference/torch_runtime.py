"""Running a Detector, or a `torch.export` program, in PyTorch."""

import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor, nn

from lightning_det.machine import choose_device, machine_of
from lightning_det.models import Detector
from lightning_det.models.blocks.conv import FastConv2d, speed_up_convolutions

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class BoxesAndScores(nn.Module):
    """The detector as runtimes and exports see it: [B, N, 4] boxes and [B, N, classes] scores."""

    def __init__(self, detector: Detector) -> None:
        super().__init__()
        self.detector = detector

    def forward(self, images: Tensor) -> tuple[Tensor, Tensor]:
        prediction = self.detector(images)
        return prediction.boxes, prediction.scores()


class TorchRuntime:
    def __init__(self, network: Callable[[Tensor], tuple[Tensor, Tensor]], device: str, precision: str) -> None:
        self.network, self.device, self.precision = network, device, precision
        self.machine = machine_of(device)
        self.free_slots = threading.Semaphore(self.machine.concurrent_batches)

    @classmethod
    def of_detector(cls, detector: Detector, device: str = "auto", precision: str = "auto") -> "TorchRuntime":
        device = choose_device(device)
        network = BoxesAndScores(detector.fused()).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        speed_up_convolutions(network)
        for layer in network.modules():
            if isinstance(layer, FastConv2d):
                layer.frozen = True
        return cls(network, device, machine_of(device).precision(precision))

    @contextmanager
    def shared_by(self, workers: int) -> Iterator["TorchRuntime"]:
        # A thread takes the count that is set when it first computes, so the workers get their share of it.
        threads = torch.get_num_threads()
        torch.set_num_threads(max(1, threads // workers))
        try:
            yield self
        finally:
            torch.set_num_threads(threads)

    def __call__(self, batch: np.ndarray, rows_needed: int) -> tuple[np.ndarray, np.ndarray]:
        with self.free_slots:
            return self._run(batch, rows_needed)

    def _run(self, batch: np.ndarray, rows_needed: int) -> tuple[np.ndarray, np.ndarray]:
        images = torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2)
        with (
            torch.inference_mode(),
            torch.autocast(self.machine.device_type, DTYPES[self.precision], self.precision != "fp32"),
        ):
            boxes, scores = self.network(images / 255)
            if self.machine.asynchronous and scores.shape[1] > rows_needed:
                # The best candidates all lie in the best rows, and the rest need not cross to the host.
                rows = scores.amax(2, keepdim=True).topk(rows_needed, 1).indices
                boxes, scores = boxes.take_along_dim(rows, 1), scores.take_along_dim(rows, 1)
        return boxes.cpu().numpy(), scores.cpu().numpy()
