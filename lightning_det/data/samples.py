"""Augmented training samples. Each is a function of its request alone, whichever worker makes it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

from lightning_det.data.colour import Transforms
from lightning_det.data.frames import Frames
from lightning_det.data.geometry import (
    Placement,
    Sample,
    compose,
    rotation_and_shear,
    rows_in_view,
    scaling,
    translation,
)
from lightning_det.data.sampler import SampleRequest
from lightning_det.settings.training import AugmentSettings
from lightning_det.structures import IGNORE_MASK_STRIDE, Targets


class _Plan(NamedTuple):
    """Where a sample's frames go, which is known before any pixel is read."""

    placements: list[Placement]
    mixed_in: list[Placement]  # mixup's second picture, or empty
    rng: np.random.Generator  # for the draws that remain


class FrameSamples(torch.utils.data.Dataset[Sample]):
    """Takes a SampleRequest and gives a square Sample of `size` pixels: a whole frame, or four in a mosaic."""

    def __init__(
        self,
        frames: Frames,
        size: int,
        augment: AugmentSettings,
        mask_ignored: bool = False,
        transforms: Sequence[Any] = (),
    ) -> None:
        self.frames, self.size, self.augment, self.mask_ignored = frames, size, augment, mask_ignored
        self.transforms = Transforms(augment.hsv, transforms)

    def __len__(self) -> int:
        return len(self.frames.split)

    def __getitem__(self, request: SampleRequest) -> Sample:
        return self._draw(self._plan(request))

    def __getitems__(self, requests: Sequence[SampleRequest]) -> list[Sample]:
        """A DataLoader's batch. The disk fetches the later samples' pixels while the earlier ones are drawn."""
        plans = [self._plan(request) for request in requests]
        if self.frames.file:
            for plan in plans:
                for placement in [*plan.placements, *plan.mixed_in]:
                    self.frames.read_ahead(placement.frame, *rows_in_view(placement, self.size))
        return [self._draw(plan) for plan in plans]

    def _plan(self, request: SampleRequest) -> _Plan:
        rng = np.random.default_rng([request.seed, request.epoch, request.sample])
        placements, mixed_in = self._lay_out(request, rng), []
        if request.mosaic and rng.random() < self.augment.mixup:
            mixed_in = self._lay_out(request._replace(sample=self._partners(request, 1, rng)[0]), rng)
        return _Plan(placements, mixed_in, rng)

    def _draw(self, plan: _Plan) -> Sample:
        sample = self._compose(plan.placements)
        if plan.mixed_in:
            other, share = self._compose(plan.mixed_in), plan.rng.beta(32, 32)
            blend = (sample.image * np.float32(share) + other.image * np.float32(1 - share)).round().astype(np.uint8)
            sample = Sample(blend, *(np.concatenate(pair) for pair in zip(sample[1:], other[1:], strict=True)))
        return self.transforms(sample, plan.rng)

    def _partners(self, request: SampleRequest, count: int, rng: np.random.Generator) -> list[int]:
        return rng.choice(len(self) if request.partners is None else request.partners, count).tolist()

    def _lay_out(self, request: SampleRequest, rng: np.random.Generator) -> list[Placement]:
        mosaic = request.mosaic and rng.random() < self.augment.mosaic
        return self._place([request.sample, *self._partners(request, 3 if mosaic else 0, rng)], rng)

    def _compose(self, placements: list[Placement]) -> Sample:
        return compose(self.frames, placements, self.size, self.augment.min_side, self.augment.min_visible)

    def _turn(self, rng: np.random.Generator) -> np.ndarray:
        augment = self.augment
        flips = np.where(rng.random(2) < (augment.flip_horizontal, augment.flip_vertical), -1, 1)
        return scaling(*flips) @ rotation_and_shear(
            *rng.uniform(-1, 1, 3) * (augment.degrees, augment.shear, augment.shear)
        )

    def _place(self, frames: list[int], rng: np.random.Generator) -> list[Placement]:
        """Frames are laid out around the origin, which then goes to about the middle of the sample."""
        zoom = 1 + rng.uniform(-1, 1) * self.augment.scale
        middle = (0.5 + rng.uniform(-1, 1, 2) * self.augment.translate) * self.size
        view = translation(*middle) @ self._turn(rng) @ scaling(zoom, zoom)
        if len(frames) == 1:
            size = self.frames.sizes[frames[0]]
            return [Placement(frames[0], view @ translation(*-(size // 2)), np.r_[0, 0, size])]
        meeting = rng.integers(-self.size // 2, self.size // 2, 2)
        placements = []
        for frame, side in zip(rng.permutation(frames), np.ndindex(2, 2), strict=True):
            size = self.frames.sizes[frame]
            corner = meeting - size * side
            window = np.concatenate([np.maximum(0, -self.size - corner), np.minimum(size, self.size - corner)])
            placements.append(Placement(frame, view @ translation(*corner), window))
        return placements

    def collate(self, samples: list[Sample]) -> tuple[torch.Tensor, Targets]:
        """uint8 images, [B, 3, H, W] in channels-last memory, and their targets."""
        images = torch.from_numpy(np.stack([sample.image for sample in samples])).permute(0, 3, 1, 2)
        boxes, labels, ignored = (np.concatenate(column) for column in list(zip(*samples, strict=True))[1:])
        owners = np.repeat(np.arange(len(samples)), [len(sample.labels) for sample in samples])
        targets = Targets(
            *(torch.from_numpy(column[~ignored]) for column in (boxes.astype(np.float32), labels, owners))
        )
        if self.mask_ignored:
            side = self.size // IGNORE_MASK_STRIDE
            mask = np.zeros((len(samples), side, side), bool)
            for owner, (x1, y1, x2, y2) in zip(
                owners[ignored], (boxes[ignored] / IGNORE_MASK_STRIDE).round().astype(int), strict=True
            ):
                mask[owner, y1:y2, x1:x2] = True
            targets.ignored = torch.from_numpy(mask)
        return images, targets


class CropSamples(FrameSamples):
    """Crops around objects, each drawn with weight 1 / (its class's count) ** `class_balance`."""

    def __init__(
        self,
        frames: Frames,
        size: int,
        augment: AugmentSettings,
        mask_ignored: bool,
        per_image: int,
        transforms: Sequence[Any] = (),
    ) -> None:
        super().__init__(frames, size, augment, mask_ignored, transforms)
        split, self.per_image = frames.split, per_image
        labels, owners = split.labels[~split.ignored], split.image_of_row[~split.ignored]
        weights = np.bincount(labels)[labels].astype(np.float64) ** -augment.class_balance
        boxes = split.boxes[~split.ignored]
        centres = (boxes[:, :2] + boxes[:, 2:]) / 2 / split.sizes[owners]
        # An image with no objects gets an average image's share, anywhere in it: users add those to teach background.
        empty = np.setdiff1d(np.arange(len(split)), owners)
        self.owners, self.centres = np.r_[owners, empty], np.r_[centres, np.full((len(empty), 2), np.nan)]
        self.odds = np.cumsum(np.r_[weights, np.full(len(empty), weights.sum() / (len(split) - len(empty)))])

    def __len__(self) -> int:
        return len(self.frames.split) * self.per_image

    def _place(self, frames: list[int], rng: np.random.Generator) -> list[Placement]:
        drawn = np.searchsorted(self.odds, rng.random() * self.odds[-1])
        frame = self.owners[drawn]
        size = self.frames.sizes[frame]
        zoom = np.exp(rng.uniform(-1, 1) * self.augment.scale)
        half = np.minimum(self.size / zoom, size) / 2
        target = np.where(np.isnan(self.centres[drawn]), rng.random(2), self.centres[drawn]) * size
        middle = (target + rng.uniform(-0.9, 0.9, 2) * half).clip(half, size - half)
        matrix = (
            translation(self.size / 2, self.size / 2) @ self._turn(rng) @ scaling(zoom, zoom) @ translation(*-middle)
        )
        return [Placement(frame, matrix, np.r_[0, 0, size])]
