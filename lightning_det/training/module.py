"""The LightningModule: one optimisation step, the weight average, and validation."""

import copy
import math
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict
from typing import Any

import lightning
import torch
from torch import Tensor, nn

from lightning_det.errors import UserError
from lightning_det.inference.predictor import Predictor
from lightning_det.inference.settings import Settings
from lightning_det.inference.torch_runtime import TorchRuntime
from lightning_det.inference.views import Prepared
from lightning_det.metrics.metric import DetectionMetric
from lightning_det.models import Detector
from lightning_det.structures import DensePrediction, Targets
from lightning_det.training.clock import Clock
from lightning_det.training.optimizers import OptimizerFactory
from lightning_det.training.plugins import SHORT_PRECISIONS
from lightning_det.training.schedule import Schedule

Loss = Callable[[DensePrediction, Targets], dict[str, Tensor]]


def _flat_figures(figures: dict[str, Any]) -> dict[str, float]:
    flat = {f"val/{key}": value for key, value in figures["coco"].items()}
    for protocol in ("visdrone", "yolov5"):
        flat |= {f"val/{protocol}_{key}": value for key, value in figures.get(protocol, {}).items()}
    for key in ("ap50", "ap"):
        flat |= {f"val/{key}/{name}": row[key] for name, row in figures["coco"]["per_class"].items()}
    flat["val/images"] = float(figures["images"])
    return {key: value for key, value in flat.items() if isinstance(value, float)}


def _float_tensors(detector: nn.Module) -> list[Tensor]:
    return [tensor for tensor in detector.state_dict().values() if tensor.is_floating_point()]


def _check_gradients(terms: Mapping[str, Tensor]) -> None:
    for name, term in terms.items():
        if not term.requires_grad and term != 0:
            raise UserError(
                f"The loss term '{name}' has no gradient, so it would train nothing. "
                "Look for a detach(), an item() or a no_grad() on its way from the prediction."
            )


class DetectionModule(lightning.LightningModule):
    """Trains a detector on batches of (images, Targets), and scores it as `eval` would.

    It logs `train/loss`, each `train/TERM`, `lr` and `epoch` as it goes, and the `val/` figures of each validation.

    Args:
        detector: The network.
        loss: Takes a DensePrediction and its Targets, and gives named terms. If it is an nn.Module, its parameters
            are trained and stored too.
        optimizer: Takes this module's named parameters, and gives the optimiser.
        schedule: The run's length, and the rates that go with it.
        metric: Scores the validation split.
        validation: How images are prepared and boxes filtered for the metric.
        header: Plain values that every checkpoint carries, which make it usable on its own.
        seed: Of whatever is random in the network.
        compile: Whether to run the detector through torch.compile.
    """

    def __init__(
        self,
        detector: Detector,
        loss: Loss,
        optimizer: OptimizerFactory,
        schedule: Schedule,
        metric: DetectionMetric,
        validation: Settings,
        header: Mapping[str, Any],
        seed: int = 0,
        compile: bool = False,
    ) -> None:
        super().__init__()
        self.detector: Detector = detector.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.averaged = copy.deepcopy(detector).requires_grad_(False) if schedule.settings.ema_decay else None
        self.loss = loss
        self.make_optimizer = optimizer
        self.schedule = schedule
        self.metric = metric
        self.validation = validation
        self.header = header
        self.seed = seed
        self.compiles = compile
        self.clock = Clock()
        self.figures: dict[str, float] = {}  # of this epoch's latest validation
        self.abandon_validation = False  # set to pass over the rest of a validation, which then has no figures
        self._predictor: Predictor | None = None

    @property
    def class_names(self) -> list[str]:
        return self.metric.dataset.class_names

    @property
    def epochs_done(self) -> float:
        return self.clock.epochs + self.clock.batches / self.trainer.num_training_batches

    @property
    def progress(self) -> float:
        """From 0 at the start of the run to 1 at its end."""
        return self.schedule.length.progress(self.epochs_done, self.global_step, self.clock.seconds)

    @property
    def is_at_epoch_end(self) -> bool:
        """Whether the latest batch was its epoch's last."""
        is_last = self.trainer.is_last_batch or self.clock.batches >= self.trainer.num_training_batches
        return is_last or self.trainer.should_stop or self.progress >= 1

    def configure_optimizers(self) -> Any:
        optimizer = self.make_optimizer(self.named_parameters())
        for group in optimizer.param_groups:
            if "weight_decay" in group:
                group["weight_decay"] *= self.schedule.weight_decay_factor(self.trainer.world_size)
        return optimizer

    def on_train_start(self) -> None:
        self._is_first_batch = True
        # BatchNorm starts at variance 1, often a hundred times too much, and a short run would never forget that.
        self._fresh_norms = {}
        for layer in self.detector.modules():
            variances = layer.running_var if isinstance(layer, nn.modules.batchnorm._BatchNorm) else None
            if variances is not None and (variances == 1).all():
                self._fresh_norms[layer] = layer.momentum
                layer.momentum = 1.0  # type: ignore[assignment]
        if self.averaged is not None:
            self._averaging = _float_tensors(self.averaged), _float_tensors(self.detector)
        self._started = time.monotonic() - self.clock.seconds
        self._accumulation = self.trainer.accumulate_grad_batches
        self._follow_schedule()

    def _follow_schedule(self) -> None:
        """Runs after a batch, for the next one, so that a callback that reads the rate before a batch sees its own."""
        schedule, trainer, progress = self.schedule, self.trainer, self.progress
        warmup = schedule.warmup_progress(self.clock.steps, trainer.num_training_batches, progress)
        for optimizer in trainer.optimizers:
            schedule.steer(optimizer, warmup, schedule.decay_progress(self.clock, progress))
        # A callback that sets the accumulation keeps it.
        if trainer.accumulate_grad_batches == self._accumulation:
            trainer.accumulate_grad_batches = self._accumulation = schedule.accumulation(trainer.world_size, warmup)
        if progress >= 1:
            trainer.should_stop = True
            # The last epoch is validated, whichever its number.
            trainer.check_val_every_n_epoch = 1

    def on_train_epoch_start(self) -> None:
        self.figures = {}
        torch.manual_seed(hash((self.seed, self.clock.epochs, self.global_rank)))

    def on_train_batch_start(self, batch: Any, batch_idx: int) -> None:
        # Dropout in a user's block must repeat after a resume from within an epoch too.
        torch.default_generator.manual_seed(hash((self.seed, self.clock.steps, self.global_rank)))
        self.clock.count_batch()

    def loss_terms(self, images: Tensor, targets: Targets) -> dict[str, Tensor]:
        """The named terms of one batch, each a mean over its images. A subclass can add to them."""
        prediction = self.detector(images)
        with torch.autocast(self.device.type, enabled=False):
            return self.loss(prediction, targets)

    def training_step(self, batch: tuple[Tensor, Targets], batch_idx: int) -> Tensor:
        images, targets = batch
        terms = self.loss_terms(images, targets)
        _check_gradients(terms)
        total = torch.stack(list(terms.values())).sum()
        logged = {f"train/{name}": term for name, term in {"loss": total, **terms}.items()}
        # As tensors on the host, which Lightning would otherwise copy to the device and wait.
        logged["lr"] = torch.as_tensor(self.trainer.optimizers[0].param_groups[0]["lr"], dtype=torch.float32)
        logged["epoch"] = torch.tensor(self.epochs_done)
        self.log_dict(logged, batch_size=len(images))
        # The recipe sums gradients over images, ranks and accumulated batches; Lightning averages the last two.
        return total * (len(images) * self.trainer.world_size * self.trainer.accumulate_grad_batches)

    def on_after_backward(self) -> None:
        self.clock.seconds = time.monotonic() - self._started
        if self.schedule.length.seconds < math.inf:
            self.clock.seconds = self.trainer.strategy.broadcast(self.clock.seconds)

    def optimizer_zero_grad(self, epoch: int, batch_idx: int, optimizer: torch.optim.Optimizer) -> None:
        """Lightning would clear gradients by batch number, which loses some while the accumulation count changes."""

    def optimizer_step(self, epoch: int, batch_idx: int, optimizer: Any, optimizer_closure: Any = None) -> None:
        optimizer.step(closure=optimizer_closure)
        optimizer.zero_grad()
        if self.averaged is not None:
            torch._foreach_lerp_(*self._averaging, self.schedule.ema_weight(self.global_step))

    def on_train_batch_end(self, outputs: Any, batch: Any, batch_idx: int) -> None:
        if self._is_first_batch:
            self._is_first_batch = False
            for layer, momentum in self._fresh_norms.items():
                layer.momentum = momentum
            # Only now, as the other momentum would compile it twice. The loss stays eager, so that the number of
            # boxes never reaches the compiler.
            if self.compiles:
                self.detector.compile()
        self._follow_schedule()

    def on_train_epoch_end(self) -> None:
        if self.clock.batches:
            self.clock.count_epoch(self.global_step)
            self._follow_schedule()

    def predictor(self) -> Predictor:
        """A copy of the weights that a checkpoint would predict with now, set up as for validation."""
        precision = SHORT_PRECISIONS.get(self.trainer.precision, "fp32")
        runtime = TorchRuntime.of_detector(self.averaged or self.detector, str(self.device), precision)
        return Predictor(runtime, self.class_names, self.validation)

    def on_validation_start(self) -> None:
        # Ranks share their weights but not their BatchNorm statistics, and rank 0's are the ones that are saved.
        if self.trainer.world_size > 1:
            for buffer in (self.averaged or self.detector).buffers():
                torch.distributed.broadcast(buffer, 0)
        self._predictor = self.predictor()

    def validation_step(self, batch: dict[int, Prepared], batch_idx: int) -> None:
        assert self._predictor is not None
        frames = {} if self.abandon_validation else batch
        self.metric.update(list(frames), self._predictor.detect(list(frames.values())))

    def on_validation_epoch_end(self) -> None:
        abandoned = self.trainer.strategy.reduce_boolean_decision(self.abandon_validation, all=False)
        self.figures = {} if abandoned or self.trainer.sanity_checking else _flat_figures(self.metric.compute())
        if self.figures:
            # The metric has gathered all ranks' images, so every rank logs the same figures.
            self.log_dict({**self.figures, "epoch": self.epochs_done}, rank_zero_only=True)
        self.metric.reset()
        self._predictor = None

    def on_save_checkpoint(self, content: dict[str, Any]) -> None:
        content |= {**self.header, "clock": asdict(self.clock)}

    def on_load_checkpoint(self, content: dict[str, Any]) -> None:
        self.clock = Clock(**content["clock"])
        if "loops" in content:
            self._align_batch_count(content["loops"]["fit_loop"]["epoch_loop.batch_progress"])

    def _align_batch_count(self, batches: dict[str, Any]) -> None:
        """Makes Lightning's stored count agree with the clock about where the run goes on."""
        if not self.clock.batches:
            # A run that ended within an epoch and is made longer starts a whole new one.
            batches["current"] = dict.fromkeys(batches["current"], 0)
            batches["is_last_batch"] = False
        elif batches["is_last_batch"]:
            # Saved at the end of an epoch's last batch, a run would pass over that epoch's validation and end.
            for counts in (batches["current"], batches["total"]):
                counts["completed"] = counts["processed"]
