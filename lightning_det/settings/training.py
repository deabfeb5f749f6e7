"""The settings of `train`. conf/train.yaml and conf/recipe/paper.yaml explain them.

A default here is what a stored run that lacks the key was made with.
"""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, replace
from typing import Annotated, Any, Literal

from lightning_det.errors import UserError, require_range
from lightning_det.settings.commands import Nms, Precision
from lightning_det.settings.data import AnchorSettings, DataSettings, ImageSize
from lightning_det.settings.parsing import Amount, Component, Count, Fraction, Range, Whole, parse

Stage = Literal["backbone", "context", "after_context", "neck", "after_neck", "dyhead", "head"]
Momentum = Annotated[float, Range(0, 0.9999)]


@dataclass(frozen=True, kw_only=True)
class ModelSettings:
    scale: str
    width: Amount
    depth: Amount
    levels: list[int]
    backbone: Component
    neck: Component
    head: Component
    context: Component | None = None
    after_context: Component | None = None
    after_neck: Component | None = None
    dyhead: Component | None = None
    half_pass: bool = False
    window: Literal["auto"] | ImageSize | None = None


@dataclass(frozen=True, kw_only=True)
class OptimizerSettings:
    name: str
    lr: Amount
    momentum: Momentum = 0.9
    weight_decay: Amount = 0.0
    backbone_lr_factor: Amount = 1.0
    options: dict[str, Any] = field(default_factory=dict)


@dataclass(frozen=True, kw_only=True)
class ScheduleSettings:
    warmup_epochs: Amount = 0.0
    warmup_steps: Whole = 0
    warmup_bias_lr: Amount | None = None
    warmup_momentum: Momentum | None = None
    hold: Annotated[float, Range(0, 0.99)] = 0.0
    decay: str = "linear"
    final_lr_fraction: Amount = 0.0
    per_epoch: bool = False
    nominal_batch: Whole | None = None
    ema_decay: Fraction | None = None
    ema_ramp: Amount = 2000


@dataclass(frozen=True, kw_only=True)
class AugmentSettings:
    mosaic: Fraction = 0.0
    close_mosaic: Whole = 0
    nearby_partners: bool = False
    mixup: Fraction = 0.0
    scale: Annotated[float, Range(0, 0.95)] = 0.0
    translate: Fraction = 0.0
    degrees: float = 0.0
    shear: float = 0.0
    flip_horizontal: Fraction = 0.0
    flip_vertical: Fraction = 0.0
    hsv: list[Fraction] = field(default_factory=lambda: [0.0, 0.0, 0.0])
    min_side: Amount = 2.0
    min_visible: Fraction = 0.1
    class_balance: Fraction = 0.5
    transforms: list[Component] = field(default_factory=list)

    def __post_init__(self) -> None:
        if len(self.hsv) != 3:
            raise UserError("augment.hsv must be three gains, as in [0.015,0.7,0.4].")
        require_range("The hue gain in augment.hsv", self.hsv[0], 0, 0.4)


@dataclass(frozen=True, kw_only=True)
class PostprocessSettings:
    nms: Nms
    iou: Fraction
    max_detections: Count | None


@dataclass(frozen=True, kw_only=True)
class SizingSettings:
    object_size: Annotated[float, Range(1)] = 24
    largest_image: ImageSize = 1344
    least_crop: ImageSize | None = None
    crop: Literal["auto"] | ImageSize | None = None  # what a recipe with crops gives data.crop_size
    reasons: list[str] = field(default_factory=list)  # filled in by the run


@dataclass(frozen=True, kw_only=True)
class SpotCheckSettings:
    count: Whole = 0
    images: Count = 24


@dataclass(frozen=True, kw_only=True)
class LoggerSettings:
    """conf/logger/wandb.yaml explains all but the name."""

    name: Literal["csv", "tensorboard", "wandb"] = "csv"
    project: str = "lightning-det"
    entity: str | None = None
    group: str | None = None
    offline: bool = False
    checkpoint: bool = False


def _with_automatic_apart(config: dict[str, Any]) -> dict[str, Any]:
    """Each size that is `auto` gets a number, and its key goes into `automatic`."""
    sizing: SizingSettings = parse(SizingSettings, config.get("sizing", {}), "sizing")
    meanwhile = {
        "data.image_size": sizing.largest_image,
        "data.frame_scale": None,
        "data.crop_size": sizing.least_crop,
        "model.levels": [3, 4],
    }
    config = config | {"automatic": []}
    for key, value in meanwhile.items():
        section, name = key.split(".")
        if isinstance(config.get(section), dict) and config[section].get(name) == "auto":
            config[section] = config[section] | {name: value}
            config["automatic"].append(key)
    return config


@dataclass(frozen=True, kw_only=True)
class TrainSettings:
    name: str | None
    output_dir: str | None
    seed: Annotated[int, Range(0, 2**32 - 1)]
    resume: str | None
    weights: str | None
    freeze: list[Stage] = field(default_factory=list)
    trust: list[str]
    precision: Precision
    compile: bool
    plots: bool
    score_test: bool
    save_minutes: Amount | None = 5
    dry_run: bool
    retrain: bool = False
    data: DataSettings
    model: ModelSettings
    anchors: AnchorSettings
    loss: Component
    optimizer: OptimizerSettings
    schedule: ScheduleSettings
    augment: AugmentSettings
    postprocess: PostprocessSettings
    sizing: SizingSettings = field(default_factory=SizingSettings)
    spot_checks: SpotCheckSettings = SpotCheckSettings()
    module: str | Component | None = None
    logger: LoggerSettings
    callbacks: dict[str, Any] | list[Component] | None = None
    trainer: dict[str, Any]  # checked against Lightning's Trainer
    # The rest is filled in, not typed.
    sweep: dict[str, Any] | None  # this run's place in its sweep
    choices: list[str] = field(default_factory=list)  # the overrides that chose config files
    own: dict[str, Any] = field(default_factory=dict)  # the user's own top-level keys
    # The sizes that the data will choose. Until then each holds what suits VisDrone.
    automatic: list[str] = field(default_factory=list)

    @classmethod
    def from_config(cls, config: Mapping[str, Any]) -> TrainSettings:
        """From plain values, each checked."""
        known = {field.name for field in fields(cls)} - {"own", "automatic"}
        ours = {key: value for key, value in config.items() if key in known}
        if isinstance(logger := ours.get("logger"), dict) and "_target_" in logger:
            ours |= {"logger": {}, "trainer": ours["trainer"] | {"logger": logger}}
        own = {key: value for key, value in config.items() if key not in known}
        return parse(cls, _with_automatic_apart(ours) | {"own": own})

    def without_automatic(self) -> TrainSettings:
        """With the sizes that it holds now as final."""
        backbone = self.model.backbone
        if backbone.get("pooling_window") == "auto":
            backbone = backbone | {"pooling_window": self.data.crop_size}
        window = self.data.crop_size if self.model.window == "auto" else self.model.window
        return replace(self, model=replace(self.model, backbone=backbone, window=window), automatic=[])

    def as_config(self) -> dict[str, Any]:
        """Plain values, as run folders and checkpoints store them."""
        config = asdict(self)
        own = config.pop("own")
        for key in config.pop("automatic"):
            section, name = key.split(".")
            config[section][name] = "auto"
        return config | own
