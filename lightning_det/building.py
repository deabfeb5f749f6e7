"""Objects from plain config values, limited to trusted modules because a config may come from a file."""

import annotationlib
import importlib
import inspect
import typing
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

from lightning_det.errors import UserError, suggestion
from lightning_det.importing import locate
from lightning_det.settings.parsing import parse

OWN_MODULES = ("lightning_det.models", "lightning_det.losses")
STAGES = ("backbone", "context", "after_context", "neck", "after_neck", "dyhead", "head")
HYDRA_KEYS = ("_target_", "_partial_", "_args_", "_recursive_", "_convert_")
# These take a built-in name or a dotted path.
PATH_SETTINGS = ("optimizer.name", "schedule.decay", "loss.iou", "data.format", "module")
_EXACTLY_ANNOTATED = ("lightning_det.", "lightning.")


def _components(config: Any) -> Iterator[Mapping[str, Any]]:
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield config
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from _components(item)


def targets_in(config: Any) -> Iterator[str]:
    """The dotted paths that using this config would import."""
    yield from (str(component["_target_"]) for component in _components(config))
    for key in PATH_SETTINGS:
        value = config
        for name in key.split("."):
            value = value.get(name) if isinstance(value, Mapping) else None
        if isinstance(value, str) and "." in value:
            yield value


def harmless_modules(config: Any) -> list[str]:
    """The libraries that a stored run may use without being trusted: stock callbacks only if none names a path."""
    stock = [part for part in _components(config) if str(part["_target_"]).startswith("lightning.")]
    names_a_path = any(part.keys() & {"dirpath", "filename", "_args_"} for part in stock)
    return ["albumentations", "torch.optim", *([] if names_a_path else ["lightning.pytorch.callbacks"])]


def modules_in(config: Any) -> list[str]:
    """The modules outside this package that a config names. One that the user typed is trusted with these."""
    return sorted({target.rpartition(".")[0] for target in targets_in(config)} - set(OWN_MODULES))


def check_trusted(config: Any, trust: Collection[str]) -> None:
    for module in modules_in(config):
        if module not in trust:
            target = next(target for target in targets_in(config) if target.rpartition(".")[0] == module)
            raise UserError(
                f"The checkpoint names '{target}', which is outside lightning-det, so it was refused. "
                f"If that is your own code, add trust=[{module}]."
            )


def _resolve(target: str) -> Any:
    module, _, name = target.rpartition(".")
    if module in OWN_MODULES and name not in (known := importlib.import_module(module).__all__):
        raise UserError(f"{module} has no '{name}'.{suggestion(name, known)}")
    return locate(target)


def build(config: Any, key: str = "model") -> Any:
    """Hydra's `_target_` and `_partial_` on plain values. Strings are never interpolated."""
    if isinstance(config, list):
        return [build(item, key) for item in config]
    if not isinstance(config, Mapping):
        return config
    if "_target_" not in config:
        return {name: build(value, f"{key}.{name}") for name, value in config.items()}
    target = _resolve(parse(str, config["_target_"], f"{key}._target_"))
    given = {name: value for name, value in config.items() if name not in ("_target_", "_partial_")}
    arguments = build(typed_arguments(key, target, given), key)
    return partial(target, **arguments) if config.get("_partial_") else target(**arguments)


def typed_arguments(key: str, function: Any, arguments: Mapping[str, Any]) -> dict[str, Any]:
    """The arguments, checked by name, and by type where the annotations are known to be exact."""
    if not function.__module__.startswith(_EXACTLY_ANNOTATED):
        check_arguments(f"{key}: {function.__name__}", function, arguments)
        return dict(arguments)
    check_arguments(key, function, arguments)
    try:
        hints = typing.get_type_hints(function.__init__ if inspect.isclass(function) else function, include_extras=True)
    except NameError:
        # A name that its module imports only for type checkers.
        hints = {}
    return {name: parse(hints.get(name, Any), value, f"{key}.{name}") for name, value in arguments.items()}


def parameters_of(function: Any) -> Mapping[str, inspect.Parameter]:
    """A user's annotations may hold names that are imported only for type checkers, so they stay unevaluated."""
    return inspect.signature(function, annotation_format=annotationlib.Format.FORWARDREF).parameters


def check_arguments(name: str, function: Any, arguments: Collection[str]) -> None:
    parameters = parameters_of(function)
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments:
            if key not in parameters:
                raise UserError(f"{name} has no setting '{key}'.{suggestion(str(key), parameters)}")


def build_detector(model: Mapping[str, Any], num_classes: int) -> Any:
    from lightning_det.models import Detector

    stages: dict[str, Any] = {stage: build(model.get(stage), f"model.{stage}") or None for stage in STAGES}
    for stage, factory in stages.items():
        if not isinstance(factory, partial) and (factory is not None or stage in ("backbone", "neck", "head")):
            raise UserError(f"model.{stage} needs a _target_, and `_partial_: true`.")
    half_pass, window = bool(model.get("half_pass")), model.get("window")
    return Detector(num_classes, model["levels"], half_pass=half_pass, window=window, **stages)
