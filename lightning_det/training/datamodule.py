"""The LightningDataModule."""

import logging
import math
import os
from collections.abc import Sequence
from contextlib import suppress
from typing import Any

import lightning
from torch.utils.data import DataLoader

from lightning_det.data.frames import Frames
from lightning_det.data.images import read_image
from lightning_det.data.loading import require_labels, undecodable
from lightning_det.data.records import Dataset, Split
from lightning_det.data.sampler import EpochSampler, recent_frames_needed
from lightning_det.data.samples import CropSamples, FrameSamples
from lightning_det.errors import UserError
from lightning_det.files import cache_folder
from lightning_det.host import available_memory, usable_cores
from lightning_det.inference.settings import Settings
from lightning_det.inference.views import Prepared, prepare
from lightning_det.machine import Machine, machine_of, to_device
from lightning_det.settings.data import DataSettings
from lightning_det.settings.training import AugmentSettings
from lightning_det.training.workers import worker_options

log = logging.getLogger(__name__)
CACHE_SHARE_OF_FREE_MEMORY = 0.3


class ValidationBatches:
    """Every rank gets the same number of batches, some perhaps empty, so no image is repeated and no rank waits."""

    def __init__(self, split: Split, settings: Settings, batch_size: int, rank: int, ranks: int) -> None:
        self.split, self.settings, self.batch_size = split, settings, batch_size
        self.indices = range(rank, len(split), ranks)
        self.batches = math.ceil(len(split) / (ranks * batch_size))

    def __len__(self) -> int:
        return self.batches

    def __getitem__(self, batch: int) -> dict[int, Prepared]:
        indices = self.indices[batch * self.batch_size : (batch + 1) * self.batch_size]
        images = {index: read_image(self.split[index].path, deep_pixels=self.settings.deep_pixels) for index in indices}
        return {index: prepare(pixels, self.settings) for index, pixels in images.items()}


def _unchanged(batch: Any) -> Any:
    return batch


class DetectionDataModule(lightning.LightningDataModule):
    """Takes a dataset and gives a DetectionModule its batches.

    Training batches are (uint8 images, Targets), made as `settings` and `augment` say, with `transforms` from
    albumentations last. Validation batches map an image's index to its views, prepared as `validation` says.
    """

    def __init__(
        self,
        dataset: Dataset,
        settings: DataSettings,
        augment: AugmentSettings,
        validation: Settings,
        seed: int = 0,
        transforms: Sequence[Any] = (),
    ) -> None:
        super().__init__()
        self.dataset = dataset
        self.settings = settings
        self.validation = validation
        self.seed = seed
        split = require_labels(dataset, "train")
        self.frames = Frames(split, split.scales(settings.image_size, settings.frame_scale), validation.deep_pixels)
        masked = settings.ignored_regions == "mask"
        size = settings.crop_size or settings.image_size
        self.samples: FrameSamples
        if settings.crop_size or settings.frame_scale:
            self.samples = CropSamples(self.frames, size, augment, masked, settings.crops_per_image, transforms)
        else:
            self.samples = FrameSamples(self.frames, size, augment, masked, transforms)

    @property
    def _trainer(self) -> Any:
        return self.trainer

    @property
    def _machine(self) -> Machine:
        return machine_of(self._trainer.strategy.root_device)

    def _workers(self) -> int:
        if self.settings.workers != "auto":
            return self.settings.workers
        cores = usable_cores()
        # Slurm may have bound each task to its share of the node's cores already.
        own_cores = min(cores, int(os.environ.get("SLURM_CPUS_ON_NODE", cores)) // self._trainer.num_devices)
        return self._machine.loader_workers(own_cores)

    def read_images(self, checks: bool) -> None:
        """Caches the training frames on disk if it may. With `checks`, it names all images that don't decode."""
        splits = [self.dataset.splits["train"], self.dataset.splits["val"]]
        if self.settings.cache == "auto" and self.settings.cache_gb:
            # The check below names the image that stopped it, with any others.
            with suppress(UserError):
                self.frames.cache_on_disk(self.settings.cache_gb * 1e9)
        if self.frames.file:
            del splits[0]
        if checks and (problems := [problem for split in splits for problem in undecodable(split)]):
            raise UserError("\n".join([f"Remove or replace these images ({len(problems)}):", *problems[:20]]))

    def setup(self, stage: str) -> None:
        if self.frames.memory is not None:
            return
        wanted = self.settings.cache
        if wanted == "auto":
            # Spawned workers would each get a copy.
            is_shared = self._machine.start_method == "fork" or not self._workers()
            needed = self.frames.bytes_needed * self._trainer.num_devices
            wanted = is_shared and needed < CACHE_SHARE_OF_FREE_MEMORY * available_memory()
        if wanted:
            log.info("Caching the training images in %.2f GiB of memory.", self.frames.bytes_needed / 2**30)
            self.frames.cache()

    def remedy_for_waiting(self) -> str:
        """What would make batches come faster."""
        if self.frames.memory is None:
            needed = math.ceil(self.frames.bytes_needed / 1e9)
            return (
                f"Each sample decodes its frames. To cache them, set data.cache=auto data.cache_gb={needed}, with "
                f"{2 * needed} GB free in {cache_folder()} or in the folder that LIGHTNING_DET_CACHE names."
            )
        remedy = f"Raise data.workers, now {self._workers()}, or give the run more cores."
        if self.frames.file:
            remedy += f" If {cache_folder()} is on a slow disk, have LIGHTNING_DET_CACHE name a local SSD."
        return remedy

    def _position(self) -> tuple[int, int, bool]:
        """The epoch, the samples of it that were seen, and whether mosaics are still on."""
        module = self._trainer.lightning_module
        mosaic = module.clock.epochs_left(module.schedule.length) > self.samples.augment.close_mosaic
        return module.clock.epochs, module.clock.batches * self.settings.batch_size, mosaic

    def train_dataloader(self) -> DataLoader[Any]:
        trainer, batch_size = self._trainer, self.settings.batch_size
        nearby = batch_size if self.samples.augment.nearby_partners else None
        if nearby:
            self.frames.recent_limit = recent_frames_needed(batch_size, self._workers())
        sampler = EpochSampler(
            len(self.samples), self.seed, self._position, trainer.global_rank, trainer.world_size, nearby
        )
        return DataLoader(
            self.samples,
            batch_size,
            sampler=sampler,
            collate_fn=self.samples.collate,
            pin_memory=self._machine.pins_memory,
            **worker_options(self._workers(), self._machine),
        )

    def val_dataloader(self) -> DataLoader[Any]:
        batch_size = 1 if self.validation.tiling else self.settings.batch_size
        batches: Any = ValidationBatches(
            self.dataset.splits["val"], self.validation, batch_size, self._trainer.global_rank, self._trainer.world_size
        )
        options = worker_options(self._workers(), self._machine)
        return DataLoader(batches, batch_size=None, collate_fn=_unchanged, **options)

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """Targets stay on the host: the loss reads their sizes there before it copies them."""
        if isinstance(batch, dict):
            return batch
        images, targets = batch
        return to_device(images, device), targets
