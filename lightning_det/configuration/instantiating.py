"""Objects from the settings that the user typed, through Hydra. A stored model goes through `building` instead."""

import inspect
from typing import Any

import hydra
from hydra.errors import InstantiationException
from omegaconf.errors import OmegaConfBaseException

from lightning_det.building import HYDRA_KEYS, typed_arguments
from lightning_det.errors import UserError
from lightning_det.importing import locate
from lightning_det.settings.parsing import parse


def _checked(config: Any, key: str) -> Any:
    """With each object's arguments checked, and with its text, which is resolved already, safe from a second time."""
    if isinstance(config, str):
        return config.replace("${", "\\${")
    if isinstance(config, list):
        return [_checked(item, key) for item in config]
    if not isinstance(config, dict):
        return config
    if "_target_" in config:
        arguments = {name: value for name, value in config.items() if name not in HYDRA_KEYS}
        target = locate(parse(str, config["_target_"], f"{key}._target_"))
        config = config | typed_arguments(key, target, arguments)
    return {name: _checked(value, f"{key}.{name}") for name, value in config.items()}


def instantiate(config: Any, key: str) -> Any:
    """Plain values, with each `_target_` in them built. `key` is their dotted name, for messages."""
    try:
        return hydra.utils.instantiate({key: _checked(config, key)}, _convert_="all")[key]
    except (InstantiationException, OmegaConfBaseException) as error:
        if isinstance(error.__cause__, UserError):
            raise error.__cause__ from None
        raise UserError(f"{key}: {str(error).partition('full_key')[0].strip()}") from error


def make_loss(config: dict[str, Any], detector: Any) -> Any:
    """The loss that the `loss` settings describe, for this detector."""
    from torch import nn

    if "_target_" not in config:
        raise UserError("loss needs a _target_.")
    given = {}
    if isinstance(iou := config.get("iou"), str) and "." in iou:
        box_loss = locate(iou)
        given["iou"] = box_loss() if inspect.isclass(box_loss) else box_loss
    loss = instantiate(config | {"_partial_": True}, "loss")(detector, **given)
    if not isinstance(loss, nn.Module):
        held = nn.ParameterList([part for part in vars(loss).values() if isinstance(part, nn.Parameter | nn.Module)])
        if set(held.parameters()) - set(detector.parameters()):
            raise UserError(f"{config['_target_']} has parameters, which are trained only if it is an nn.Module.")
    return loss
