"""The one exception that stands for a user's mistake."""

import difflib
import importlib
from collections.abc import Iterable
from typing import Any


class UserError(Exception):
    """Bad input or configuration. The command line prints the message with no traceback."""


class Interrupted(UserError):
    """A signal stopped the work, which can be resumed."""

    def __init__(self, message: str, signal_number: int) -> None:
        super().__init__(message)
        self.exit_code = 128 + signal_number


def suggestion(word: str, known: Iterable[str]) -> str:
    """A sentence that names the nearest known word, or nothing."""
    near = difflib.get_close_matches(word, list(known), n=1)
    return f" Did you mean '{near[0]}'?" if near else ""


def require_choice(key: str, value: object, choices: Iterable[object]) -> None:
    options = [str(choice) for choice in choices]
    if str(value) not in options:
        hint = suggestion(str(value), options)
        raise UserError(f"{key} must be one of {', '.join(options)}, not '{value}'.{hint}")


def require_range(key: str, value: object, low: float, high: float = float("inf"), whole: bool = False) -> None:
    kinds = int if whole else (int, float)
    if isinstance(value, bool) or not isinstance(value, kinds) or not low <= value <= high:
        limits = f"of at least {low:g}" if high == float("inf") else f"from {low:g} to {high:g}"
        raise UserError(f"{key} must be a {'whole ' if whole else ''}number {limits}, not '{value}'.")


def import_extra(module: str, extra: str) -> Any:
    try:
        return importlib.import_module(module)
    except ImportError as error:
        raise UserError(f"This needs {module}. In the project's folder, run: pip install '.[{extra}]'") from error
