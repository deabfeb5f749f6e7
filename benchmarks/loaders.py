"""This project's side of the benchmarks that time the making of training samples."""

import itertools
import math
import os
from collections.abc import Callable
from dataclasses import asdict
from typing import Any

import cv2
import torch

from benchmarks.inputs import settings_of
from benchmarks.measuring import BATCH, IMAGE_SIZE, LOADER_BATCHES, seconds_of
from lightning_det.building import build_detector
from lightning_det.configuration.instantiating import make_loss
from lightning_det.data.frames import Frames
from lightning_det.data.loading import load_dataset
from lightning_det.data.sampler import EpochSampler, recent_frames_needed
from lightning_det.data.samples import CropSamples, FrameSamples
from lightning_det.host import keep_freed_memory
from lightning_det.inference.torch_runtime import DTYPES
from lightning_det.machine import machine_of
from lightning_det.structures import Targets
from lightning_det.training.optimizers import GroupedOptimizer


def _frames(size: int) -> Frames:
    keep_freed_memory()
    split = load_dataset({"format": "yolo", "root": "many"}, ["train"]).splits["train"]
    return Frames(split, split.scales(size))


def _batches(samples: FrameSamples, size: int, nearby: bool = False) -> Callable[[], tuple[torch.Tensor, Targets]]:
    requests = itertools.cycle(EpochSampler(len(samples), 0, lambda: (0, 0, True), nearby_batch_size=size * nearby))
    return lambda: samples.collate(samples.__getitems__([next(requests) for _ in range(size)]))


def _mosaics_on_one_core(frames: Frames, nearby: bool = False) -> Callable[[], Any]:
    cv2.setNumThreads(0)
    torch.set_num_threads(1)
    return _batches(FrameSamples(frames, IMAGE_SIZE, settings_of().augment), BATCH, nearby)


def _forget_pages(frames: Frames) -> None:
    """As if the file were far larger than the memory: none of it is in the page cache (Linux)."""
    assert frames.file
    frames.memory = frames.mapping = None
    with frames.file.open("rb") as file:
        os.posix_fadvise(file.fileno(), 0, 0, os.POSIX_FADV_DONTNEED)
    frames.cache_on_disk(math.inf)


def _timed(work: Callable[[], Any], frames: Frames, repeats: int) -> dict[str, Any]:
    """Frames that are in a file are read from the disk for every batch."""

    def one_batch() -> float:
        if frames.file:
            _forget_pages(frames)
        return seconds_of(work, 1, lambda: None)[0]

    one_batch()
    return {"seconds": [sum(one_batch() for _ in range(LOADER_BATCHES)) for _ in range(repeats)]}


def loader(repeats: int, cache: bool, nearby: bool = False) -> dict[str, Any]:
    frames = _frames(IMAGE_SIZE)
    if cache:
        frames.cache()
    frames.recent_limit = recent_frames_needed(BATCH, 0) * nearby
    return _timed(_mosaics_on_one_core(frames, nearby), frames, repeats)


def loader_on_disk(repeats: int) -> dict[str, Any]:
    frames = _frames(IMAGE_SIZE)
    frames.cache_on_disk(math.inf)
    return _timed(_mosaics_on_one_core(frames), frames, repeats)


def quick_steps(repeats: int, on_disk: bool) -> dict[str, Any]:
    """Training steps of `aerial_n` under the quick recipe, with the making of their crops."""
    settings = settings_of("+experiment=aerial_n", "recipe=quick", "model.levels=[3,4]")
    frames, crop_size = _frames(settings.sizing.largest_image), settings.sizing.least_crop
    if on_disk:
        frames.cache_on_disk(math.inf)
    else:
        frames.cache()
    assert crop_size
    crops = CropSamples(frames, crop_size, settings.augment, False, settings.data.crops_per_image)
    next_batch, precision = _batches(crops, settings.data.batch_size), machine_of("cpu").training_precision
    detector = build_detector(asdict(settings.model), 10).to(memory_format=torch.channels_last)
    loss = make_loss(settings.loss, detector)
    optimizer = GroupedOptimizer(settings.optimizer, {})(detector.named_parameters())

    def step() -> None:
        images, targets = next_batch()
        with torch.autocast("cpu", DTYPES[precision], precision != "fp32"):
            prediction = detector(images)
        torch.autograd.backward(list(loss(prediction, targets).values()))
        optimizer.step()
        optimizer.zero_grad()

    return _timed(step, frames, repeats)
