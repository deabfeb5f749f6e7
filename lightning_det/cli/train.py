"""`lightning-det train`."""

from collections.abc import Sequence
from typing import Any

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.errors import HydraException

from lightning_det.building import check_trusted, modules_in
from lightning_det.cli.options import show_and_stop
from lightning_det.cli.startup import loading_libraries
from lightning_det.configuration.arguments import Arguments, key_of
from lightning_det.configuration.composing import compose, dotted_keys, unknown_key
from lightning_det.errors import UserError
from lightning_det.settings.training import TrainSettings

# The checkpoint's tensors and optimiser state were made under these.
FIXED_ON_RESUME = ("model", "anchors", "optimizer", "seed")


def _resumed(arguments: Arguments) -> dict[str, Any]:
    """The checkpoint's own settings, changed by the values given now."""
    from lightning_det.checkpoint import load_checkpoint

    try:
        typed: dict[str, Any] = {
            item.key_or_group: item.value() for item in OverridesParser.create().parse_overrides(arguments.overrides)
        }
    except HydraException as error:
        raise UserError(str(error).partition("\n")[0]) from error
    stored = load_checkpoint(str(typed["resume"])).rest
    if "optimizer_states" not in stored:
        raise UserError(
            f"{typed['resume']} holds no optimiser state. Resume from last.ckpt, or start from it with weights=."
        )
    config = stored["config"] | {"output_dir": None}
    check_trusted(config, [*(typed.get("trust") or []), *modules_in(typed), "albumentations"])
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
        key = key_of(override)
        if not key.startswith(("trainer.", "loss.")) and key not in dotted_keys(config):
            raise unknown_key(key, list(dotted_keys(config)))
        *sections, last = key.split(".")
        section = config
        for name in sections:
            section[name] = section.get(name) or {}
            section = section[name]
        if key.startswith(FIXED_ON_RESUME) and section[last] != typed[key] and last != "pretrained":
            raise UserError(f"A resumed run keeps its {key}. To change it, start a new run with weights=.")
        section[last] = typed[key]
    return config


def training_config(arguments: Arguments) -> dict[str, Any]:
    if any(key_of(override) == "resume" and not override.endswith(("=null", "=")) for override in arguments.overrides):
        return _resumed(arguments)
    choices = [override for override in arguments.overrides if arguments.is_group(override)]
    config = compose("train", arguments, TrainSettings) | {"choices": choices}
    experiments = [override.partition("=")[2] for override in choices if key_of(override) == "experiment"]
    config["name"] = str(config["name"] or (experiments[0] if experiments else "train"))
    return config


def run(words: Sequence[str]) -> None:
    arguments = Arguments.parse(words)
    if arguments.multirun or any(key_of(override) == "sweeps" for override in arguments.overrides):
        from lightning_det.cli.multirun import run_many

        run_many(Arguments.parse([*words, "-m"]))
        return
    with loading_libraries():
        config = training_config(arguments)
        if arguments.show or config["dry_run"]:
            show_and_stop(config)
        from lightning_det.training.run import train

    if folder := train(config):
        print(f"The run is in {folder}")
