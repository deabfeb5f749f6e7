"""Command-line words as people type them, rewritten in Hydra's grammar."""

import os
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hydra.core.override_parser.overrides_parser import OverridesParser
from hydra.core.override_parser.types import Override, Quote, QuotedString
from hydra.errors import HydraException

from lightning_det.configuration.files import CONF
from lightning_det.errors import UserError

# These hold spaces, brackets and accents, none of which Hydra takes unquoted.
PATH_KEYS = ("data.root", "output_dir", "checkpoint", "results", "source", "runs", "resume", "weights")
TEXT_KEYS = (*PATH_KEYS, "name", "baseline")
PATH_LIST_KEYS = ("checkpoint", "runs")
NAME_LIST_KEYS = ("classes", "data.classes", "formats", "trust", "freeze")
FOLDER_FLAGS = ("--config-dir", "-cd", "--config-path", "-cp")
NAME_FLAGS = ("--config-name", "-cn")
MULTIRUN_FLAGS = ("-m", "--multirun")


def key_of(override: str) -> str:
    return override.partition("=")[0].lstrip("+~")


def value_of(override: str) -> str:
    return override.partition("=")[2]


def quoted(text: str) -> str:
    return QuotedString(text.replace("${", "\\${"), Quote.single).with_quotes()


def _quoted_name(name: str) -> str:
    return name if name.isascii() and name.isdigit() else quoted(name)


def _names(value: str, multirun: bool) -> str:
    """`car,truck`, `[car, Lastkraftwägen]` or `{vehicle: [car, van]}`, with each name quoted."""
    if value[0] not in "[{":
        if multirun:
            return value
        value = f"[{value}]"
    if value[0] == "[":
        return re.sub(r"[^\s\[\],](?:[^\[\],]*[^\s\[\],])?", lambda name: _quoted_name(name[0]), value)
    # Hydra's grammar has no quoted keys, so a mapping's stay as they are.
    return re.sub(r"(?<=[:\[,])\s*([^\s\[\]{}:,][^\[\]{}:,]*?)\s*(?=[,\]}])", _quoted_mapping_value, value)


def _quoted_mapping_value(name: re.Match[str]) -> str:
    return name[1] if name[1] == "null" else _quoted_name(name[1])


def _text(key: str, value: str, multirun: bool) -> str:
    if key in PATH_LIST_KEYS and re.fullmatch(r"\[.*\]", value):
        if re.search("['\"]", value):
            return value
        return f"[{','.join(quoted(item.strip()) for item in value[1:-1].split(','))}]"
    if multirun and key != "output_dir" and not os.path.exists(os.path.expanduser(value)):
        return ",".join(item if item == "null" else quoted(item) for item in value.split(","))
    return quoted(value)


def normalised(override: str, multirun: bool = False) -> str:
    """What the user meant, in Hydra's grammar."""
    if override.startswith("~"):
        return override
    if "=" not in override:
        raise UserError(f"'{override}' is not of the form key=value. See --help.")
    written, _, value = override.partition("=")
    key = key_of(override)
    if key == "experiment":
        return f"+experiment={value}"
    if key == "sweep":
        return f"+sweeps={value}"
    if key == "tiling":
        switches = {"true": "on", "yes": "on", "false": "off", "no": "off"}
        return f"tiling={switches.get(value.lower(), value)}"
    if key == "callbacks":
        return f"++trainer.callbacks={value}" if "_target_" in value else f"callbacks={value}"
    if key.startswith("trainer."):
        return f"++{key}={value}"
    if value in ("null", "") or value[0] in "'\"":
        return override
    if key in TEXT_KEYS:
        return f"{written}={_text(key, value, multirun)}"
    if key in NAME_LIST_KEYS and not re.search(r"[\[{:,]\s*['\"]", value):
        return f"{written}={_names(value, multirun)}"
    return override


def parsed(override: str) -> Override:
    try:
        return OverridesParser.create().parse_overrides([override])[0]
    except HydraException as error:
        cause = str(error).partition("\n")[0]
        raise UserError(
            f"The value of {key_of(override)} can't be read ({cause}). "
            f"Text with spaces or signs needs quotes that reach the program: \"{key_of(override)}='...'\"."
        ) from error


@dataclass
class Arguments:
    """A command's words: the overrides in Hydra's grammar, and its flags."""

    overrides: list[str] = field(default_factory=list)
    folders: list[str] = field(default_factory=list)  # the user's own config folders
    config_name: str | None = None  # in place of the command's own file
    multirun: bool = False
    show: bool = False

    @classmethod
    def parse(cls, words: Sequence[str]) -> Arguments:
        arguments = cls(multirun=any(word in MULTIRUN_FLAGS for word in words))
        remaining = list(words)
        while remaining:
            word = remaining.pop(0)
            flag, _, value = word.partition("=")
            if flag in (*FOLDER_FLAGS, *NAME_FLAGS) and not value:
                if not remaining:
                    raise UserError(f"{flag} needs a value.")
                value = remaining.pop(0)
            if flag in FOLDER_FLAGS:
                folder = Path(value).expanduser()
                if not folder.is_dir():
                    raise UserError(f"{flag}: {folder} is not a folder.")
                arguments.folders.append(str(folder.resolve()))
            elif flag in NAME_FLAGS:
                arguments.config_name = value.removesuffix(".yaml")
            elif flag in ("--cfg", "-c"):
                arguments.show = True
                if remaining[:1] == ["job"]:
                    remaining.pop(0)
            elif not word.startswith("-"):
                arguments.overrides.append(normalised(word, arguments.multirun))
            elif word not in (*MULTIRUN_FLAGS, "--resolve"):
                raise UserError(f"'{word}' is not an option. Settings are given as key=value; see --help.")
        return arguments

    @property
    def config_folders(self) -> list[str]:
        return [str(CONF), *self.folders]

    @property
    def asks_for_sweep(self) -> bool:
        return self.multirun or any(key_of(override) == "sweeps" for override in self.overrides)

    def is_group(self, override: str) -> bool:
        """Whether the override chooses a file of a config group, rather than a value."""
        group = key_of(override).partition("@")[0]
        if group == "sweeps" or group.startswith("hydra/"):
            return True
        # A group's folder holds YAML files; `runs/` or `weights/` beside the user's config doesn't.
        return any(next(Path(folder, group).glob("*.yaml"), None) for folder in self.config_folders)

    def value(self, key: str) -> object:
        """What the last override of this key says, or None."""
        overrides = [override for override in self.overrides if key_of(override) == key]
        return parsed(overrides[-1]).value() if overrides else None
