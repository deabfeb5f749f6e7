"""A run's LightningModule and DataModule, from its settings."""

import inspect
from collections.abc import Callable
from functools import partial
from typing import Any

from lightning_det import checkpoint
from lightning_det.building import build_detector
from lightning_det.configuration.instantiating import instantiate, make_loss
from lightning_det.data.records import Dataset
from lightning_det.description import Description
from lightning_det.errors import UserError
from lightning_det.inference.predictor import scoring_settings
from lightning_det.metrics.metric import DetectionMetric
from lightning_det.settings.training import TrainSettings
from lightning_det.training.clock import Length
from lightning_det.training.datamodule import DetectionDataModule
from lightning_det.training.module import DetectionModule
from lightning_det.training.optimizers import GroupedOptimizer
from lightning_det.training.schedule import Schedule
from lightning_det.training.starting_weights import holds_backbone, load_starting_weights
from lightning_det.training.trainer import TrainerPlan


def _module_class(choice: str | dict[str, Any] | None) -> Callable[..., DetectionModule]:
    if choice is None:
        return DetectionModule
    config = {"_target_": choice} if isinstance(choice, str) else choice
    make = instantiate(config | {"_partial_": True}, "module")
    if not (isinstance(make, partial) and inspect.isclass(make.func) and issubclass(make.func, DetectionModule)):
        raise UserError("module must name a subclass of lightning_det.training.module.DetectionModule.")
    return make


class Assembly:
    """Builds what needs no data at once, so that a mistake in the settings shows before the data is read."""

    def __init__(self, settings: TrainSettings, plan: TrainerPlan) -> None:
        length = Length.of_trainer(settings.trainer)
        self.schedule = Schedule(settings.schedule, length, settings.data.batch_size, plan.accumulation)
        self.optimizer = GroupedOptimizer(settings.optimizer, plan.machine.optimizer_options(plan.precision))
        self.transforms = instantiate(settings.augment.transforms, "augment.transforms")
        self.module_class = _module_class(settings.module)

    def modules(
        self, settings: TrainSettings, description: Description, dataset: Dataset, start: checkpoint.Checkpoint | None
    ) -> tuple[DetectionModule, DetectionDataModule]:
        """`settings` are the settled ones, with the anchors. `start` holds the starting weights."""
        config = settings.as_config()
        model = config["model"]
        if start and holds_backbone(start, model):
            model = checkpoint.without_downloads(model)
        detector = build_detector(model, len(description.class_names))
        if start:
            load_starting_weights(detector, start, description.class_names)
        detector.freeze(settings.freeze)
        if not any(parameter.requires_grad for parameter in detector.parameters()):
            raise UserError(f"freeze=[{','.join(settings.freeze)}] leaves nothing to train.")
        validation = scoring_settings(description, dataset, "val", settings.postprocess.max_detections)
        module = self.module_class(
            detector=detector,
            loss=make_loss(settings.loss, detector),
            optimizer=self.optimizer,
            schedule=self.schedule,
            metric=DetectionMetric(dataset, "val", validation.max_detections),
            validation=validation,
            header=checkpoint.header(config["model"], description) | {"config": config},
            seed=settings.seed,
            compile=settings.compile,
        )
        data = DetectionDataModule(dataset, settings.data, settings.augment, validation, settings.seed, self.transforms)
        return module, data
