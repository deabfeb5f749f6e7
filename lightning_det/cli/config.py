"""From command-line words to plain settings, through Hydra, with mistakes explained."""

import re
import sys
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.core.global_hydra import GlobalHydra
from hydra.core.override_parser.types import Quote, QuotedString
from hydra.errors import HydraException, MissingConfigException
from omegaconf import OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_det import runs
from lightning_det.cli.help import CONF, options_of
from lightning_det.errors import UserError, require_choice, suggestion

PATH_KEYS = ("data.root", "output_dir", "checkpoint", "results", "source", "runs", "resume", "weights", "name")
# Sections whose keys are a constructor's arguments, which are checked when it is built.
OPEN_SECTIONS = ("trainer.", "loss.", "anchors.sizes", "augment.transforms", "hydra")
OPEN_STAGES = re.compile(r"model\.(backbone|context|after_context|neck|after_neck|dyhead|head)\.")
SCALES = {"n": (0.25, 0.33), "s": (0.5, 0.33), "m": (0.75, 0.67), "l": (1.0, 1.0), "x": (1.25, 1.33)}


def _scale(name: str, index: int) -> float:
    require_choice("model.scale", name, SCALES)
    return SCALES[name][index]


OmegaConf.register_new_resolver("scale_width", lambda name: _scale(name, 0), replace=True)
OmegaConf.register_new_resolver("scale_depth", lambda name: _scale(name, 1), replace=True)


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def quoted(text: str) -> str:
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def normalised(override: str, multirun: bool = False) -> str:
    """What the user meant, in Hydra's grammar."""
    key, (written, _, value) = key_of(override), override.partition("=")
    if override.startswith("~"):
        return override
    if "=" not in override:
        raise UserError(f"'{override}' is not of the form key=value. See --help.")
    if key in ("experiment", "sweep"):
        return f"+{'sweeps' if key == 'sweep' else key}={value}"
    if key == "tiling":
        return f"tiling={ {'true': 'on', 'false': 'off'}.get(value.lower(), value) }"
    if key.startswith("trainer."):
        return f"++{key}={value}"
    # Paths hold spaces, brackets and accents, none of which Hydra takes unquoted.
    is_list = re.fullmatch(r"\[.*\]", value) and key in ("checkpoint", "runs")
    if key in PATH_KEYS and is_list and not re.search("['\"]", value):
        return f"{written}=[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]"
    swept = multirun and "," in value and key != "output_dir"
    if key in PATH_KEYS and not (is_list or swept or value in ("null", "") or value[0] in "'\""):
        return f"{written}={quoted(value)}"
    return override


@dataclass
class Arguments:
    overrides: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)
    multirun: bool = False
    show: bool = False

    @classmethod
    def parse(cls, words: Sequence[str]) -> "Arguments":
        parsed, rest = cls(multirun=bool({"-m", "--multirun"} & set(words))), list(words)
        while rest:
            word = rest.pop(0)
            flag, _, value = word.partition("=")
            if flag in ("--config-dir", "-cd"):
                folder = Path(value or (rest.pop(0) if rest else "?")).expanduser()
                if not folder.is_dir():
                    raise UserError(f"--config-dir: {folder} is not a folder.")
                parsed.folders.append(str(folder.resolve()))
            elif flag in ("--cfg", "-c"):
                parsed.show, rest = True, rest[rest[:1] == ["job"] :]
            elif word.startswith("-") and word not in ("-m", "--multirun"):
                raise UserError(f"'{word}' is not an option. Settings are given as key=value; see --help.")
            elif not word.startswith("-"):
                parsed.overrides.append(normalised(word, parsed.multirun))
        return parsed

    @property
    def search_path(self) -> str:
        return f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in self.folders)}]"


def dotted_keys(config: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        yield f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from dotted_keys(value, f"{prefix}{key}.")


def is_group(override: str, folders: Sequence[str] = ()) -> bool:
    group = key_of(override).partition("@")[0]
    return (
        group == "sweeps"
        or group.startswith("hydra/")
        or any(Path(folder, group).is_dir() for folder in [str(CONF), *folders])
    )


def _compose(name: str, overrides: Sequence[str], arguments: Arguments) -> Any:
    # Inside a multirun, Hydra is set up already.
    outer = GlobalHydra.instance().hydra
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(str(CONF), version_base="1.3"):
            return hydra.compose(name, [*overrides, arguments.search_path])
    finally:
        GlobalHydra.instance().hydra = outer


def check_choices(arguments: Arguments) -> None:
    for override in arguments.overrides:
        group, value = key_of(override).partition("@")[0], override.partition("=")[2]
        if is_group(override, arguments.folders) and not group.startswith("hydra") and re.fullmatch(r"[\w.,-]+", value):
            known = sorted(
                {name for folder in [str(CONF), *arguments.folders] for name in options_of(Path(folder, group))}
            )
            for choice in value.split(",") if arguments.multirun else [value]:
                if choice != "null":
                    require_choice("sweep" if group == "sweeps" else group, choice, known)


def check_key(key: str, known: Sequence[str]) -> None:
    if key not in known:
        alike = [other for other in known if other.rpartition(".")[2] == key]
        groups = ["experiment", "sweep", "recipe", "model/backbone", "model/neck", "model/head"]
        raise UserError(f"There is no setting '{key}'.{suggestion(alike[0] if alike else key, [*known, *groups])}")


def compose(name: str, arguments: Arguments) -> dict[str, Any]:
    check_choices(arguments)
    groups = [override for override in arguments.overrides if is_group(override, arguments.folders)]
    try:
        known = list(dotted_keys(OmegaConf.to_container(_compose(name, groups, arguments))))  # type: ignore[arg-type]
        overrides = []
        for override in arguments.overrides:
            is_open = key_of(override).startswith(OPEN_SECTIONS) or OPEN_STAGES.match(key_of(override))
            if override not in groups and not is_open:
                check_key(key_of(override), known)
            overrides.append(override if override in groups or override[0] == "~" else f"++{override.lstrip('+')}")
        config: Any = OmegaConf.to_container(_compose(name, overrides, arguments), resolve=True)
    except MissingConfigException as error:
        raise UserError(str(error).split("\n\n")[0]) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        raise UserError(
            re.sub(r"\n(See https|\s+full_key).*", "", str(error.__cause__ or error) or str(error), flags=re.S)
        ) from error
    return config


def show_and_stop_if_asked(config: Mapping[str, Any], arguments: Arguments) -> None:
    if arguments.show:
        print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), end="")
        sys.exit(0)


def settings(name: str, words: Sequence[str], *required: str) -> dict[str, Any]:
    """The settings of a command that runs once."""
    arguments = Arguments.parse(words)
    if arguments.multirun:
        raise UserError("Only `train` takes -m.")
    config = compose(name, arguments)
    show_and_stop_if_asked(config, arguments)
    for key in required:
        if not config[key]:
            raise UserError(f"{key}= is needed. See --help.")
    return config


def output_folder(config: Mapping[str, Any], command: str) -> Path:
    if not config["output_dir"]:
        return runs.fresh_folder(command)
    folder = Path(config["output_dir"]).expanduser()
    if command in ("eval", "info") and (folder / runs.RECORD).exists():
        raise UserError(
            f"{folder} is a training run, whose files `{command}` would overwrite. Choose another output_dir."
        )
    folder.mkdir(parents=True, exist_ok=True)
    return folder


def predictor_options(config: Mapping[str, Any]) -> dict[str, Any]:
    """The settings of conf/inference.yaml, as `Predictor.load` takes them."""
    tiling = dict(config["tiling"])
    enabled = tiling.pop("enabled")
    options = {
        key: config[key] for key in ("device", "precision", "iou", "nms", "classes", "max_candidates", "max_detections")
    }
    options |= {key: config["data"][key] for key in ("image_size", "batch_size")} | dict(config["tta"])
    tiled = enabled or (enabled is None and any(value is not None for value in tiling.values()))
    return options | {"trust": as_list(config["trust"]), "tiling": tiling if tiled else enabled}


def as_list(value: Any) -> list[Any]:
    return value if isinstance(value, list) else [] if value is None else [value]
