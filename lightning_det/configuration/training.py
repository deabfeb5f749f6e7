"""The settings of a training run: composed anew, or a checkpoint's own."""

import re
import shlex
import sys
from dataclasses import fields, is_dataclass
from pathlib import Path
from typing import Any, get_type_hints

from lightning_det.building import check_trusted, harmless_modules, modules_in
from lightning_det.configuration.arguments import Arguments, key_of, parsed, value_of
from lightning_det.configuration.composing import compose, dotted_keys, unknown_key
from lightning_det.errors import UserError
from lightning_det.settings.parsing import parse
from lightning_det.settings.training import TrainSettings

# The checkpoint's tensors and optimiser state were made under these.
FIXED_ON_RESUME = ("model", "anchors", "optimizer", "seed", "freeze")
# Their keys are those of Lightning, or of an object that the user chose.
OPEN_SECTIONS = ("trainer", "loss", "callbacks", "module")


def _stored_config(path: str) -> dict[str, Any]:
    from lightning_det.checkpoint import load_checkpoint

    stored = load_checkpoint(path).rest
    if "optimizer_states" not in stored:
        raise UserError(f"{path} holds no optimiser state. Resume from last.ckpt, or start from it with weights=.")
    config = stored["config"] | {"output_dir": None}
    # A run of format version 1 could hold keys that nothing read.
    for name, section in get_type_hints(TrainSettings).items():
        if is_dataclass(section) and name in config:
            known = {field.name for field in fields(section)}
            config[name] = {key: value for key, value in config[name].items() if key in known}
    return TrainSettings.from_config(config).as_config()


def _set(config: dict[str, Any], key: str, value: Any) -> None:
    *sections, last = key.split(".")
    for name in sections:
        if not isinstance(config.get(name), dict):
            config[name] = {}
        config = config[name]
    config[last] = value


def _value(config: dict[str, Any], key: str) -> Any:
    for name in key.split("."):
        config = config[name]
    return config


def _resumed(arguments: Arguments, path: str) -> dict[str, Any]:
    """The checkpoint's own settings, changed by the values given now."""
    config = _stored_config(path)
    typed: dict[str, Any] = {}
    for override in arguments.overrides:
        _set(typed, key_of(override), parsed(override).value())
    trust: list[str] = parse(list[str], typed.get("trust") or [], "trust")
    check_trusted(config, [*trust, *modules_in(typed), *harmless_modules(config)])
    # Nothing leaves the machine on a checkpoint's word alone.
    loggers = [override for override in arguments.overrides if key_of(override).partition(".")[0] == "logger"]
    if loggers or config["logger"]["name"] == "wandb":
        config["logger"] = compose("train", Arguments(loggers, arguments.folders))["logger"]
    for override in arguments.overrides:
        if override in loggers or override in config["choices"]:
            continue
        if arguments.is_group(override):
            raise UserError(
                f"A resumed run keeps its settings, and this one had no {override}. To change them, use weights=."
            )
        key, value = key_of(override), parsed(override).value()
        section = key.partition(".")[0]
        if section not in OPEN_SECTIONS and key not in (known := list(dotted_keys(config))):
            raise unknown_key(key, known)
        if section in FIXED_ON_RESUME and _value(config, key) != value and not key.endswith(".pretrained"):
            raise UserError(f"A resumed run keeps its {key}. To change it, start a new run with weights=.")
        _set(config, key, value)
    return config


def training_settings(arguments: Arguments) -> TrainSettings:
    if path := arguments.value("resume"):
        return TrainSettings.from_config(_resumed(arguments, parse(str, path, "resume")))
    choices = list(filter(arguments.is_group, arguments.overrides))
    config = compose("train", arguments, TrainSettings) | {"choices": choices}
    if config.get("name") in (None, ""):
        experiments = [value_of(override) for override in choices if key_of(override) == "experiment"]
        config["name"] = next(iter(experiments), arguments.config_name or "train")
    return TrainSettings.from_config(config)


def command_line(words: list[str], windows: bool) -> str:
    """The training command with these words, quoted for the system's shell."""
    program = "python train.py" if Path(sys.argv[0]).name == "train.py" else "lightning-det train"
    if not windows:
        return f"{program} {shlex.join(words)}"
    # Double quotes are the only ones that both cmd.exe and PowerShell remove.
    return " ".join([program, *(word if re.fullmatch(r"[\w=+.:/\\-]+", word) else f'"{word}"' for word in words)])


def resume_command(settings: TrainSettings, checkpoint: Path, windows: bool) -> str:
    config = settings.as_config()
    words = [f"resume={checkpoint}"]
    if trust := [module for module in modules_in(config) if module not in harmless_modules(config)]:
        words.append(f"trust=[{','.join(trust)}]")
    return command_line(words, windows)
