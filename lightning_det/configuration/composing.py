"""From arguments to plain values and typed settings, through Hydra, with mistakes explained."""

import difflib
import re
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from dataclasses import fields
from pathlib import Path
from typing import Any

import hydra
import yaml
from hydra.conf import HydraConf
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.utils import setup_globals
from hydra.errors import HydraException, MissingConfigException
from omegaconf import DictConfig, OmegaConf
from omegaconf.errors import OmegaConfBaseException

from lightning_det.configuration.arguments import Arguments, key_of, parsed, quoted, value_of
from lightning_det.configuration.files import CONF, options_of
from lightning_det.errors import UserError, require_choice, suggestion
from lightning_det.settings.parsing import parse

SCALES = {"n": (0.25, 0.33), "s": (0.5, 0.33), "m": (0.75, 0.67), "l": (1.0, 1.0), "x": (1.25, 1.33)}
GROUPS = ("experiment", "sweep", "recipe", "model/backbone", "model/neck", "model/head")
# A key of the user's own that is this like one of ours is taken for a mistake.
MISTAKEN_LIKENESS = 0.75


def _scale(name: str, index: int) -> float:
    require_choice("model.scale", name, SCALES)
    return SCALES[name][index]


OmegaConf.register_new_resolver("scale_width", lambda name: _scale(name, 0), replace=True)
OmegaConf.register_new_resolver("scale_depth", lambda name: _scale(name, 1), replace=True)


def dotted_keys(config: Mapping[str, Any], prefix: str = "") -> Iterator[str]:
    for key, value in config.items():
        yield f"{prefix}{key}"
        if isinstance(value, Mapping):
            yield from dotted_keys(value, f"{prefix}{key}.")


@contextmanager
def hydra_reading(folder: str) -> Iterator[None]:
    """Hydra set up on a folder. A program that uses Hydra itself gets its own state back."""
    host_hydra, host_config = GlobalHydra.instance().hydra, HydraConfig.instance().cfg
    GlobalHydra.instance().clear()
    try:
        with hydra.initialize_config_dir(folder, version_base="1.3"):
            setup_globals()
            yield
    except MissingConfigException as error:
        raise UserError(str(error).split("\n\n")[0]) from error
    except (HydraException, OmegaConfBaseException, yaml.YAMLError) as error:
        message = str(error.__cause__ or error) or str(error)
        if override := re.match(r"Error merging override [+~]*(.*)", str(error)):
            message = f"{override[1]} doesn't fit that setting: {message}"
        raise UserError(re.sub(r"\n(See https|\s+full_key).*", "", message, flags=re.S)) from error
    finally:
        GlobalHydra.instance().hydra = host_hydra
        HydraConfig.instance().cfg = host_config


def search_path(folders: Sequence[str]) -> str:
    return f"hydra.searchpath=[{','.join(quoted(f'file://{folder}') for folder in folders)}]"


def check_choices(arguments: Arguments) -> None:
    for override in filter(arguments.is_group, arguments.overrides):
        group, value = key_of(override).partition("@")[0], value_of(override)
        if re.search(r"[{:]|.\[", value):
            raise UserError(f"{group}= takes the name of a file of that config group, not '{value}'.")
        if group.startswith("hydra") or not re.fullmatch(r"[\w.,-]+", value):
            continue
        known = sorted({name for folder in arguments.config_folders for name in options_of(Path(folder, group))})
        for choice in value.split(",") if arguments.multirun else [value]:
            if choice != "null":
                require_choice("sweep" if group == "sweeps" else group, choice, known)


def unknown_key(key: str, known: Sequence[str]) -> UserError:
    nested = [other for other in known if other.rpartition(".")[2] == key]
    hint = suggestion(nested[0] if nested else key, [*known, *GROUPS])
    return UserError(f"There is no setting '{key}'.{hint}")


def _primary_folder(arguments: Arguments) -> str:
    if arguments.config_name is None:
        return str(CONF)
    for folder in reversed(arguments.config_folders):
        if Path(folder, f"{arguments.config_name}.yaml").is_file():
            return folder
    raise UserError(f"--config-name: there is no {arguments.config_name}.yaml. Give its folder with --config-dir.")


def _take_hydras_folder(config: DictConfig, is_interpolated: bool) -> None:
    """`hydra.run.dir` stands for `output_dir` if the user sets it, or refers to Hydra's folder."""
    if config.hydra.job.chdir:
        raise UserError("hydra.job.chdir is not supported: paths are always relative to where the command starts.")
    is_set = OmegaConf.to_container(config.hydra.run)["dir"] != "outputs/${now:%Y-%m-%d}/${now:%H-%M-%S}"  # type: ignore[index, call-overload]
    written: Any = OmegaConf.to_container(config)
    if "${hydra:" in str(written.get("output_dir")) or (
        written.get("output_dir", "") is None and (is_set or is_interpolated)
    ):
        config.hydra.runtime.output_dir = str(Path(config.hydra.run.dir).absolute())
        config.output_dir = written["output_dir"] or config.hydra.run.dir
    elif written.get("output_dir"):
        config.hydra.runtime.output_dir = "${output_dir}"
    assert OmegaConf.get_type(config.hydra) is HydraConf
    HydraConfig.instance().set_config(config)


def _check_own_keys(written: dict[str, Any], own_keys: set[str], arguments: Arguments) -> None:
    """A top-level key of the user's own is theirs to keep, unless nothing uses it and it looks like one of ours."""
    known = list(dotted_keys({key: value for key, value in written.items() if key not in own_keys}))
    names = {key.rpartition(".")[2]: key for key in reversed([*known, *GROUPS])}
    for key in own_keys:
        is_used = re.search(rf"[{{:,]{re.escape(key)}[.,}}\[]", str(written)) or arguments.is_group(key)
        alike = difflib.get_close_matches(key, names, 1, MISTAKEN_LIKENESS)
        if alike and not is_used:
            raise UserError(f"There is no setting '{key}'. Did you mean '{names[alike[0]]}'?")


def compose(name: str, arguments: Arguments, schema: Any = None) -> dict[str, Any]:
    """The resolved config `name` as plain values. `schema` is the dataclass that says which keys are ours."""
    check_choices(arguments)
    for override in arguments.overrides:
        if parsed(override).is_sweep_override():
            raise UserError(
                f"{key_of(override)} has several values. Write a list in square brackets, or sweep with -m."
            )
    groups = list(filter(arguments.is_group, arguments.overrides))
    values = [override for override in arguments.overrides if override not in groups]
    primary = _primary_folder(arguments)
    others = search_path([folder for folder in arguments.config_folders if folder != primary])
    name = arguments.config_name or name
    # Whether a key exists is for the schema to say, with a better message than Hydra's.
    forced = [override if override[0] == "~" else f"++{override.lstrip('+')}" for override in values]
    with hydra_reading(primary):
        config = hydra.compose(name, [*groups, *forced, others], return_hydra_config=True)
        written: Any = OmegaConf.to_container(config)
        del written["hydra"]
        own_keys = set(written) - {field.name for field in fields(schema)} if schema else set()
        for override in values:
            if (key := key_of(override)).partition(".")[0] in own_keys and override[0] not in "+~":
                defaults: Any = OmegaConf.to_container(hydra.compose(name, [*groups, others]))
                if key not in (known := list(dotted_keys(defaults))):
                    raise unknown_key(key, known)
        _check_own_keys(written, own_keys, arguments)
        _take_hydras_folder(config, "${hydra:" in str(written))
        resolved: Any = OmegaConf.masked_copy(config, list(written))
        return OmegaConf.to_container(resolved, resolve=True, throw_on_missing=True)  # type: ignore[return-value]


def command_settings[Settings](schema: type[Settings], name: str, arguments: Arguments) -> Settings:
    """The typed settings of a command that runs once, from conf/`name`.yaml."""
    if arguments.multirun:
        raise UserError("Only `train` takes -m.")
    config = compose(name, arguments, schema)
    known = {field.name for field in fields(schema)}  # type: ignore[arg-type]
    return parse(schema, {key: value for key, value in config.items() if key in known})
