"""The LightningModule: one optimisation step, the weight average, and validation."""

import copy
import math
import time
from collections.abc import Mapping
from typing import Any

import lightning
import torch
from torch import Tensor

from lightning_det import checkpoint
from lightning_det.building import build, build_detector
from lightning_det.data.records import Dataset
from lightning_det.description import Description
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.settings import Settings
from lightning_det.inference.torch_runtime import TorchRuntime
from lightning_det.inference.views import Prepared
from lightning_det.metrics.metric import DetectionMetric
from lightning_det.structures import Targets
from lightning_det.training.optimizers import check_optimizer, make_optimizer
from lightning_det.training.schedule import Length, Schedule


def _flat_figures(figures: dict[str, Any]) -> dict[str, float]:
    coco = dict(figures["coco"])
    per_class = {f"val/{key}/{name}": row[key] for key in ("ap50", "ap") for name, row in coco["per_class"].items()}
    others = {
        f"val/{name}_{key}": value for name in ("visdrone", "yolov5") for key, value in figures.get(name, {}).items()
    }
    flat = {f"val/{key}": value for key, value in coco.items()} | others | per_class
    return {key: value for key, value in flat.items() if isinstance(value, float)}


def _state_tensors(detector: torch.nn.Module) -> list[Tensor]:
    return [tensor for tensor in detector.state_dict().values() if tensor.is_floating_point()]


class DetectionModule(lightning.LightningModule):
    """Composes the Detector and its loss from `config`, which is a run's resolved settings as plain values."""

    def __init__(
        self,
        config: Mapping[str, Any],
        description: Description,
        dataset: Dataset,
        validation: Settings,
        weights: dict[str, Tensor] | None = None,
    ) -> None:
        super().__init__()
        check_optimizer(config["optimizer"])
        self.config, self.description, self.validation = config, description, validation
        self.schedule, self.length = Schedule(**config["schedule"]), Length.of_trainer(config["trainer"])
        self.detector = build_detector(config["model"], len(description.class_names)).to(
            memory_format=torch.channels_last
        )
        if weights:
            checkpoint.load_matching(self.detector, weights)
        self.averaged = copy.deepcopy(self.detector).requires_grad_(False) if self.schedule.ema_decay else None
        self.loss = build(config["loss"])(self.detector)
        self.metric = DetectionMetric(dataset, "val", validation.max_detections)
        self.predictor: Predictor | None = None
        self.figures: dict[str, float] = {}
        # What a resumed run must get back.
        self.clock = {"epochs": 0, "batches": 0, "steps": 0, "seconds": 0.0, "progress": 0.0, "epoch_progress": 0.0}
        self.abandon_validation = False

    def position(self) -> tuple[int, int, float]:
        """Epochs finished, batches finished in the current one, and epochs left at the pace so far."""
        epochs, progress = int(self.clock["epochs"]), self.clock["epoch_progress"]
        left = round(epochs * (1 - progress) / progress, 6) if progress else self.length.epochs
        return epochs, int(self.clock["batches"]), left

    def configure_optimizers(self) -> torch.optim.Optimizer:
        batch = self.config["data"]["batch_size"] * self.trainer.world_size
        self.full_accumulation = self.config["trainer"].get("accumulate_grad_batches") or self.schedule.accumulation(
            batch
        )
        decay_scale = batch * self.full_accumulation / self.schedule.nominal_batch if self.schedule.nominal_batch else 1
        # Lightning can't clip inside a fused optimiser when fp16 scales the gradients.
        fused = self.device.type == "cuda" and self.trainer.precision != "16-mixed"
        return make_optimizer(self.detector, self.config["optimizer"], decay_scale, fused)

    def on_train_start(self) -> None:
        if self.config["compile"]:
            # The loss stays eager, so that the number of boxes never reaches the compiler.
            self.detector.compile()
        # BatchNorm starts at variance 1, often a hundred times too much, and a short run would never forget that.
        norms = (layer for layer in self.detector.modules() if isinstance(layer, torch.nn.modules.batchnorm._BatchNorm))
        self.fresh_norms = {
            norm: norm.momentum for norm in norms if norm.running_var is not None and (norm.running_var == 1).all()
        }
        for norm in self.fresh_norms:
            norm.momentum = 1.0
        self.started = time.monotonic() - self.clock["seconds"]
        if self.averaged is not None:
            self.averaging = _state_tensors(self.averaged), _state_tensors(self.detector)

    def on_train_epoch_start(self) -> None:
        # Dropout in a user's block must repeat after a resume too.
        torch.manual_seed(hash((self.config["seed"], self.current_epoch, self.global_rank)))

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        schedule, clock = self.schedule, self.clock
        warmth = schedule.warmth(int(clock["steps"]), self.trainer.num_training_batches, clock["progress"])
        by_epoch = schedule.per_epoch and self.length.updates == self.length.seconds == math.inf
        factor = schedule.lr_factor(clock["epoch_progress" if by_epoch else "progress"])
        settings = self.config["optimizer"]
        for group in self.trainer.optimizers[0].param_groups:
            starts_hot = (
                group["role"] == "bias" and schedule.warmup_bias_lr and settings["name"] == "sgd" and settings["lr"]
            )
            start = schedule.warmup_bias_lr * group["peak_lr"] / settings["lr"] if starts_hot else 0.0
            group["lr"] = start + warmth * (group["peak_lr"] * factor - start)
            if schedule.warmup_momentum and "momentum" in group:
                group["momentum"] = schedule.warmup_momentum + warmth * (
                    settings["momentum"] - schedule.warmup_momentum
                )
        self.trainer.accumulate_grad_batches = round(1 + warmth * (self.full_accumulation - 1))

    def training_step(self, batch: tuple[Tensor, Targets], batch_idx: int) -> dict[str, Any]:
        images, targets = batch
        prediction = self.detector(images)
        with torch.autocast(self.device.type, enabled=False):
            terms = self.loss(prediction, targets)
        # The recipe sums gradients over images, ranks and accumulated batches; Lightning averages the last two.
        scale = len(images) * self.trainer.world_size * self.trainer.accumulate_grad_batches
        return {"loss": sum(terms.values()) * scale, "terms": {name: term.detach() for name, term in terms.items()}}

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        """Lightning would clear gradients by batch number, which loses some while the accumulation count changes."""

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        optimizer.step(closure=optimizer_closure)
        optimizer.zero_grad()
        if self.averaged is not None:
            torch._foreach_lerp_(*self.averaging, self.schedule.ema_weight(self.global_step))

    def count_batch(self) -> None:
        """Advance the clock. At the end of the schedule, stop after one last validation."""
        clock, trainer = self.clock, self.trainer
        while self.fresh_norms:
            norm, momentum = self.fresh_norms.popitem()
            norm.momentum = momentum
        clock["steps"] += 1
        clock["batches"] += 1
        clock["seconds"] = time.monotonic() - self.started
        if self.length.seconds < math.inf:
            clock["seconds"] = trainer.strategy.broadcast(clock["seconds"])
        epochs = clock["epochs"] + clock["batches"] / trainer.num_training_batches
        clock["progress"] = self.length.progress(epochs, self.global_step, clock["seconds"])
        if clock["progress"] >= 1:
            trainer.should_stop, trainer.check_val_every_n_epoch = True, 1

    def count_epoch(self) -> None:
        self.clock |= {"epochs": self.clock["epochs"] + 1, "batches": 0, "epoch_progress": self.clock["progress"]}

    def on_validation_start(self) -> None:
        precision = {"bf16-mixed": "bf16", "16-mixed": "fp16"}.get(self.trainer.precision, "fp32")
        # Ranks share their weights but not their BatchNorm statistics, and rank 0's are the ones that are saved.
        model = self.averaged or self.detector
        if self.trainer.world_size > 1:
            for buffer in model.buffers():
                torch.distributed.broadcast(buffer, 0)
        runtime = TorchRuntime.of_detector(model, str(self.device), precision)
        self.predictor = Predictor(runtime, self.description.class_names, self.validation)

    def validation_step(self, batch: dict[int, Prepared], batch_idx: int) -> None:
        assert self.predictor is not None
        frames = {} if self.abandon_validation else batch
        self.metric.update(list(frames), self.predictor.detect(list(frames.values())))

    def on_validation_epoch_end(self) -> None:
        abandoned = self.trainer.strategy.reduce_boolean_decision(self.abandon_validation, all=False)
        self.figures = {} if abandoned or self.trainer.sanity_checking else _flat_figures(self.metric.compute())
        self.log_dict(self.figures, logger=False, rank_zero_only=True)
        self.metric.reset()
        self.predictor = None

    def on_save_checkpoint(self, content: dict[str, Any]) -> None:
        content |= checkpoint.header(self.config["model"], self.description) | {
            "config": dict(self.config),
            "clock": self.clock,
        }

    def on_load_checkpoint(self, content: dict[str, Any]) -> None:
        self.clock = content["clock"]
