"""Objects from plain config values, limited to trusted modules because a config may come from a file."""

import importlib
import inspect
from collections.abc import Collection, Iterator, Mapping
from functools import partial
from typing import Any

from lightning_det.errors import UserError, suggestion

OWN_MODULES = ("lightning_det.models", "lightning_det.losses")
STAGES = ("backbone", "context", "after_context", "neck", "after_neck", "dyhead", "head")


def targets_in(config: Any) -> Iterator[str]:
    if isinstance(config, Mapping):
        if "_target_" in config:
            yield str(config["_target_"])
        config = list(config.values())
    if isinstance(config, list):
        for item in config:
            yield from targets_in(item)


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
    module_name, _, name = target.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        raise UserError(
            f"Can't import '{target}': {error}. Is its folder the current one, or on PYTHONPATH?"
        ) from error
    known = module.__all__ if module_name in OWN_MODULES else dir(module)
    if name not in known:
        raise UserError(f"{module_name} has no '{name}'.{suggestion(name, known)}")
    return getattr(module, name)


def build(config: Any) -> Any:
    """Hydra's `_target_` and `_partial_` on plain values. Strings are never interpolated."""
    if isinstance(config, list):
        return [build(item) for item in config]
    if not isinstance(config, Mapping):
        return config
    arguments = {key: build(value) for key, value in config.items() if key not in ("_target_", "_partial_")}
    if "_target_" not in config:
        return arguments
    target = _resolve(str(config["_target_"]))
    check_arguments(config["_target_"], target, arguments)
    return partial(target, **arguments) if config.get("_partial_") else target(**arguments)


def check_arguments(name: str, function: Any, arguments: Collection[str]) -> None:
    parameters = inspect.signature(function).parameters
    if not any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        for key in arguments:
            if key not in parameters:
                raise UserError(f"{name} has no setting '{key}'.{suggestion(str(key), parameters)}")


def build_detector(model: Mapping[str, Any], num_classes: int) -> Any:
    from lightning_det.models import Detector

    stages: dict[str, Any] = {stage: build(model.get(stage)) or None for stage in STAGES}
    return Detector(num_classes, model["levels"], **stages)
