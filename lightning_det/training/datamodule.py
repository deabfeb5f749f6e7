"""The LightningDataModule."""

import logging
import multiprocessing
import signal
from collections.abc import Mapping
from typing import Any

import cv2
import lightning
from torch.utils.data import DataLoader

from lightning_det.data.frames import Frames
from lightning_det.data.images import read_image
from lightning_det.data.loading import require_labels
from lightning_det.data.records import Dataset, Split
from lightning_det.data.samples import Augmentation, CropSamples, FrameSamples
from lightning_det.data.tickets import TicketSampler, recent_frames_needed
from lightning_det.errors import require_choice, require_range
from lightning_det.host import available_memory, usable_cores
from lightning_det.inference.settings import Settings
from lightning_det.inference.views import Prepared, prepare

log = logging.getLogger(__name__)
CACHE_SHARE_OF_FREE_MEMORY = 0.3


class ValidationBatches:
    """Every rank gets the same number of batches, some perhaps empty, so no image is repeated and no rank waits."""

    def __init__(self, split: Split, settings: Settings, batch_size: int, rank: int, ranks: int) -> None:
        self.split, self.settings, self.batch_size = split, settings, batch_size
        self.indices, self.batches = range(rank, len(split), ranks), -(-len(split) // (ranks * batch_size))

    def __len__(self) -> int:
        return self.batches

    def __getitem__(self, batch: int) -> dict[int, Prepared]:
        indices = self.indices[batch * self.batch_size : (batch + 1) * self.batch_size]
        return {index: prepare(read_image(self.split[index].path), self.settings) for index in indices}


def _start_worker(_: int) -> None:
    cv2.setNumThreads(0)
    # Terminals and schedulers signal every process. The trainer saves first, and then ends its workers.
    for number in (signal.SIGINT, signal.SIGTERM):
        signal.signal(number, signal.SIG_IGN)


def _unchanged(batch: Any) -> Any:
    return batch


class DetectionDataModule(lightning.LightningDataModule):
    def __init__(
        self, dataset: Dataset, settings: Mapping[str, Any], augment: Augmentation, validation: Settings, seed: int
    ) -> None:
        super().__init__()
        require_range("data.batch_size", settings["batch_size"], 1, whole=True)
        require_choice("data.ignored_regions", settings["ignored_regions"], ("background", "mask"))
        require_choice("data.cache", str(settings["cache"]).lower(), ("auto", "true", "false"))
        if settings["workers"] != "auto":
            require_range("data.workers", settings["workers"], 0, whole=True)
        self.dataset, self.settings, self.validation, self.seed = dataset, settings, validation, seed
        split = require_labels(dataset, "train")
        self.frames = Frames(split, split.scales(settings["image_size"], settings["frame_scale"]))
        masked = settings["ignored_regions"] == "mask"
        if settings["crop_size"] or settings["frame_scale"]:
            require_range("data.crops_per_image", settings["crops_per_image"], 1, whole=True)
            size = settings["crop_size"] or settings["image_size"]
            self.samples: FrameSamples = CropSamples(self.frames, size, augment, masked, settings["crops_per_image"])
        else:
            self.samples = FrameSamples(self.frames, settings["image_size"], augment, masked)

    @property
    def _trainer(self) -> Any:
        return self.trainer

    def _loader_options(self) -> dict[str, Any]:
        workers, on_cpu = self.settings["workers"], self._trainer.strategy.root_device.type == "cpu"
        if workers == "auto":
            # On a CPU, workers would take their cores from the model.
            cores = usable_cores() // self._trainer.num_devices
            workers = cores // 8 if on_cpu else min(8, max(1, cores - 1))
        return {"num_workers": workers, "persistent_workers": workers > 0, "worker_init_fn": _start_worker}

    def setup(self, stage: str) -> None:
        wanted = self.settings["cache"]
        if wanted == "auto":
            shared = multiprocessing.get_start_method() == "fork" or not self._loader_options()["num_workers"]
            needed = self.frames.bytes_needed * self._trainer.num_devices
            wanted = shared and needed < CACHE_SHARE_OF_FREE_MEMORY * available_memory()
        if wanted and self.frames.memory is None:
            log.info("Caching the training images in %.2f GiB of memory.", self.frames.bytes_needed / 2**30)
            self.frames.cache()

    def _position(self) -> tuple[int, int, bool]:
        epoch, batches, epochs_left = self._trainer.lightning_module.position()
        return epoch, batches * self.settings["batch_size"], epochs_left > self.samples.augment.close_mosaic

    def train_dataloader(self) -> DataLoader[Any]:
        trainer, batch_size = self._trainer, self.settings["batch_size"]
        nearby = batch_size if self.samples.augment.nearby_partners else None
        if nearby:
            self.frames.recent_limit = recent_frames_needed(batch_size, self._loader_options()["num_workers"])
        sampler = TicketSampler(
            len(self.samples), self.seed, self._position, trainer.global_rank, trainer.world_size, nearby
        )
        pinned = trainer.strategy.root_device.type == "cuda"
        return DataLoader(
            self.samples,
            batch_size,
            sampler=sampler,
            collate_fn=self.samples.collate,
            pin_memory=pinned,
            **self._loader_options(),
        )

    def val_dataloader(self) -> DataLoader[Any]:
        batch_size = 1 if self.validation.tiling else self.settings["batch_size"]
        batches: Any = ValidationBatches(
            self.dataset.splits["val"], self.validation, batch_size, self._trainer.global_rank, self._trainer.world_size
        )
        return DataLoader(batches, batch_size=None, collate_fn=_unchanged, **self._loader_options())

    def transfer_batch_to_device(self, batch: Any, device: Any, dataloader_idx: int) -> Any:
        """Targets stay on the host: the loss reads their sizes there before it copies them."""
        return batch if isinstance(batch, dict) else (batch[0].to(device, non_blocking=True), batch[1])
