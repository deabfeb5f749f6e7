"""Augmented training samples. Each is a function of its ticket alone, whichever worker makes it."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import torch

from lightning_det.data.colour import Transforms
from lightning_det.data.frames import Frames
from lightning_det.data.geometry import Placement, Sample, compose, rotation_and_shear, scaling, translation
from lightning_det.data.tickets import Ticket
from lightning_det.errors import UserError, require_range
from lightning_det.structures import IGNORE_MASK_STRIDE, Targets


@dataclass(frozen=True)
class Augmentation:
    """The `augment` settings; conf/recipe/paper.yaml explains them."""

    mosaic: float = 0.0
    close_mosaic: int = 0
    nearby_partners: bool = False
    mixup: float = 0.0
    scale: float = 0.0
    translate: float = 0.0
    degrees: float = 0.0
    shear: float = 0.0
    flip_horizontal: float = 0.0
    flip_vertical: float = 0.0
    hsv: Sequence[float] = (0.0, 0.0, 0.0)
    min_side: float = 2.0
    min_visible: float = 0.1
    class_balance: float = 0.5
    transforms: Sequence[Any] = field(default_factory=list)

    def __post_init__(self) -> None:
        for name in (
            "mosaic",
            "mixup",
            "flip_horizontal",
            "flip_vertical",
            "translate",
            "min_visible",
            "class_balance",
        ):
            require_range(f"augment.{name}", getattr(self, name), 0, 1)
        require_range("augment.scale", self.scale, 0, 0.95)
        require_range("augment.close_mosaic", self.close_mosaic, 0, whole=True)
        if not isinstance(self.hsv, Sequence) or len(self.hsv) != 3:
            raise UserError("augment.hsv must be three gains, as in [0.015,0.7,0.4].")
        for gain, most in zip(self.hsv, (0.4, 1, 1), strict=True):
            require_range("A gain in augment.hsv", gain, 0, most)


class FrameSamples(torch.utils.data.Dataset[Sample]):
    """Whole frames, alone or four to a mosaic."""

    def __init__(self, frames: Frames, size: int, augment: Augmentation, mask_ignored: bool = False) -> None:
        self.frames, self.size, self.augment, self.mask_ignored = frames, size, augment, mask_ignored
        self.transforms = Transforms(augment.hsv, augment.transforms)

    def __len__(self) -> int:
        return len(self.frames.split)

    def __getitem__(self, ticket: Ticket) -> Sample:
        rng = np.random.default_rng([ticket.seed, ticket.epoch, ticket.sample])
        sample = self._compose(ticket, rng)
        if ticket.mosaic and rng.random() < self.augment.mixup:
            other, share = (
                self._compose(ticket._replace(sample=self._partners(ticket, 1, rng)[0]), rng),
                rng.beta(32, 32),
            )
            blend = (sample.image * np.float32(share) + other.image * np.float32(1 - share)).round().astype(np.uint8)
            sample = Sample(blend, *(np.concatenate(pair) for pair in zip(sample[1:], other[1:], strict=True)))
        return self.transforms(sample, rng)

    def _partners(self, ticket: Ticket, count: int, rng: np.random.Generator) -> list[int]:
        return rng.choice(len(self) if ticket.partners is None else ticket.partners, count).tolist()

    def _compose(self, ticket: Ticket, rng: np.random.Generator) -> Sample:
        mosaic = ticket.mosaic and rng.random() < self.augment.mosaic
        placements = self._place([ticket.sample, *self._partners(ticket, 3 * mosaic, rng)], rng)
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
            mask = np.zeros((len(samples), *(self.size // IGNORE_MASK_STRIDE,) * 2), bool)
            for owner, (x1, y1, x2, y2) in zip(
                owners[ignored], (boxes[ignored] / IGNORE_MASK_STRIDE).round().astype(int), strict=True
            ):
                mask[owner, y1:y2, x1:x2] = True
            targets.ignored = torch.from_numpy(mask)
        return images, targets


class CropSamples(FrameSamples):
    """Crops around objects, each drawn with weight 1 / (its class's count) ** `class_balance`."""

    def __init__(self, frames: Frames, size: int, augment: Augmentation, mask_ignored: bool, per_image: int) -> None:
        super().__init__(frames, size, augment, mask_ignored)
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
