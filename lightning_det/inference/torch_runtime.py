"""Running a Detector, or a `torch.export` program, in PyTorch."""

import copy
import threading
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext

import numpy as np
import torch
from torch import Tensor

from lightning_det.machine import choose_device, machine_of
from lightning_det.models import Detector
from lightning_det.models.blocks.conv import FastConv2d, speed_up_convolutions
from lightning_det.models.passes import BoxesAndScores

DTYPES = {"fp32": torch.float32, "bf16": torch.bfloat16, "fp16": torch.float16}


class _ThreadSharing(threading.local):
    """Gives each worker its part of the threads that the host program allows torch, and leaves the host's count."""

    def __init__(self, total: int, workers: int) -> None:
        self.total, self.share, self.is_taken = total, max(1, total // workers), False

    def take_share(self) -> None:
        if self.is_taken or self.share == self.total:
            return
        # A thread's first question to torch gives it the default count, which would undo a count set before.
        torch.get_num_threads()
        # This sets the calling thread's count and also the default, so a thread that does nothing else puts that back.
        torch.set_num_threads(self.share)
        restorer = threading.Thread(target=torch.set_num_threads, args=(self.total,))
        restorer.start()
        restorer.join()
        self.is_taken = True


class TorchRuntime:
    """Runs `network` on `device` in `precision`: a uint8 batch [B, H, W, 3] in, NumPy boxes and scores out."""

    def __init__(self, network: Callable[[Tensor], tuple[Tensor, Tensor]], device: str, precision: str) -> None:
        self.network, self.device, self.precision = network, device, precision
        self.machine = machine_of(device)
        self.free_slots = threading.Semaphore(self.machine.concurrent_batches)
        self.sharing: _ThreadSharing | None = None

    @classmethod
    def of_detector(cls, detector: Detector, device: str = "auto", precision: str = "auto") -> TorchRuntime:
        device = choose_device(device)
        network = BoxesAndScores(detector.fused()).to(device, memory_format=torch.channels_last)  # type: ignore[call-overload]
        speed_up_convolutions(network)
        for layer in network.modules():
            if isinstance(layer, FastConv2d):
                layer.frozen = True
        return cls(network, device, machine_of(device).precision(precision))

    def shared_by(self, workers: int) -> AbstractContextManager[TorchRuntime]:
        shared = copy.copy(self)
        shared.sharing = _ThreadSharing(torch.get_num_threads(), workers)
        return nullcontext(shared)

    def __call__(self, batch: np.ndarray, rows_needed: int, above: float = 1.0) -> tuple[np.ndarray, np.ndarray]:
        if self.sharing is not None:
            self.sharing.take_share()
        with self.free_slots:
            return self._run(batch, rows_needed, above)

    def _run(self, batch: np.ndarray, rows_needed: int, above: float) -> tuple[np.ndarray, np.ndarray]:
        images = torch.from_numpy(batch).to(self.device).permute(0, 3, 1, 2)
        with (
            torch.inference_mode(),
            torch.autocast(self.machine.device_type, DTYPES[self.precision], self.precision != "fp32"),
        ):
            boxes, scores = self.network(images / 255)
            if self.machine.asynchronous:
                # The best candidates all lie in the best rows, and the rest need not cross to the host.
                best = scores.amax(2, keepdim=True)
                count = max(rows_needed, int((best > above).sum(1).max()))
                if count < scores.shape[1]:
                    rows = best.topk(count, 1).indices
                    boxes, scores = boxes.take_along_dim(rows, 1), scores.take_along_dim(rows, 1)
        return boxes.cpu().numpy(), scores.cpu().numpy()
