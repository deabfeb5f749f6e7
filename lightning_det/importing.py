"""Finding the user's own code by its dotted path."""

import importlib
from typing import Any

from lightning_det.errors import UserError, suggestion


def locate(path: str) -> Any:
    """The class or function that a path such as `my_blocks.ECA` names."""
    module_name, _, name = path.rpartition(".")
    try:
        module = importlib.import_module(module_name)
    except (ImportError, ValueError, TypeError) as error:
        raise UserError(f"Can't import '{path}': {error}. Is its folder the current one, or on PYTHONPATH?") from error
    if not hasattr(module, name):
        raise UserError(f"{module_name} has no '{name}'.{suggestion(name, dir(module))}")
    if not callable(found := getattr(module, name)):
        raise UserError(f"'{path}' is neither a class nor a function.")
    return found


def built_in_or_located(key: str, choice: str, built_in: dict[str, Any]) -> Any:
    """For a setting that takes one of the package's names, or a dotted path."""
    if "." in choice:
        return locate(choice)
    if choice not in built_in:
        raise UserError(
            f"{key} must be one of {', '.join(built_in)}, or a dotted path to your own, not '{choice}'."
            f"{suggestion(choice, built_in)}"
        )
    return built_in[choice]
