"""Timing all of a report's models on one machine, one after the other."""

import logging
import time
from collections.abc import Collection, Sequence

import numpy as np

from lightning_det import runs
from lightning_det.checkpoint import load_checkpoint
from lightning_det.errors import UserError
from lightning_det.inference.torch_runtime import TorchRuntime
from lightning_det.machine import choose_device, hardware_name, machine_of
from lightning_det.reports.comparison import Latency, Row

log = logging.getLogger(__name__)
WARM_UP, FEWEST, MOST, SECONDS_A_ROW = 2, 5, 30, 1.0


def measure_latency(rows: Sequence[Row], trust: Collection[str]) -> str:
    """Fills in each row's latency, and names the hardware."""
    device = choose_device("auto")
    for row in rows:
        try:
            checkpoint = load_checkpoint(row.first.folder / runs.BEST)
            detector = checkpoint.detector(trust)
        except UserError as error:
            log.warning("No latency for %s: %s", row.name, error)
            continue
        # As for the GFLOPs, the network takes the image at once.
        detector.window = None
        runtime, size = TorchRuntime.of_detector(detector, device), checkpoint.description.image_size
        batch = np.random.default_rng(0).integers(0, 256, (1, size, size, 3), np.uint8)
        times: list[float] = []
        while len(times) < WARM_UP + FEWEST or (len(times) < MOST and sum(times[WARM_UP:]) < SECONDS_A_ROW):
            start = time.perf_counter()
            runtime(batch, 1000)
            times.append(time.perf_counter() - start)
        row.latency = Latency(*(1000 * np.percentile(times[WARM_UP:], [25, 50, 75])).tolist())
    machine = machine_of(device)
    return f"{hardware_name(machine)}, {machine.inference_precision}"
