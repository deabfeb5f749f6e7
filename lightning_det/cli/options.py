"""What the commands share: reading their settings, and `--cfg`."""

import sys
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from typing import Any, NoReturn

import yaml

from lightning_det.configuration.arguments import Arguments
from lightning_det.configuration.composing import command_settings
from lightning_det.errors import UserError


def show_and_stop(config: Mapping[str, Any]) -> NoReturn:
    print(yaml.safe_dump(config, sort_keys=False, allow_unicode=True), end="")
    sys.exit(0)


def read_settings[Settings](schema: type[Settings], name: str, words: Sequence[str]) -> Settings:
    arguments = Arguments.parse(words)
    settings = command_settings(schema, name, arguments)
    if arguments.show:
        show_and_stop(asdict(settings))  # type: ignore[call-overload]
    return settings


def required[Value](key: str, value: Value | None) -> Value:
    if not value:
        raise UserError(f"{key}= is needed. See --help.")
    return value
