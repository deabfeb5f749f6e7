"""Digests of what a run's result depends on beside its settings and its data: the code, and the starting weights."""

import ast
import hashlib
import site
import sysconfig
from collections.abc import Iterable, Iterator, Mapping
from functools import cache
from importlib.util import find_spec, resolve_name
from pathlib import Path
from typing import Any

from lightning_det.building import modules_in
from lightning_det.errors import UserError
from lightning_det.runs import digest

PACKAGE = Path(__file__).parent
# These parts of the package only read settings or present results.
_WITHOUT_EFFECT = ("cli", "reports", "sweeping", "configuration")
# The record has their versions.
_LIBRARIES = ("lightning_det", "torch", "torchvision", "lightning", "albumentations", "timm")
_DEFINITIONS = (ast.ClassDef, ast.FunctionDef, ast.AsyncFunctionDef)


def _drop_docstrings(node: Any) -> None:
    if ast.get_docstring(node, clean=False) is not None:
        del node.body[0]
    for child in node.body:
        if isinstance(child, _DEFINITIONS):
            _drop_docstrings(child)


@cache
def _source_digest(source: bytes) -> str:
    """The same for files that differ only in comments, docstrings and layout."""
    tree = ast.parse(source)
    _drop_docstrings(tree)
    return digest(ast.unparse(tree))


def _files_digest(files: Iterable[Path]) -> str:
    return digest(sorted(_source_digest(file.read_bytes()) for file in files))


def _package_files() -> list[Path]:
    return [file for file in PACKAGE.rglob("*.py") if file.relative_to(PACKAGE).parts[0] not in _WITHOUT_EFFECT]


def _source_file(module: str) -> Path | None:
    try:
        spec = find_spec(module)
    except ImportError, ValueError, AttributeError:
        # `from a import b` may name a module or anything else, and an import may be one that is allowed to fail.
        return None
    return Path(spec.origin) if spec and spec.origin and spec.origin.endswith(".py") else None


def _is_installed(top_module: str) -> bool:
    spec = find_spec(top_module)
    place = spec and (spec.origin or next(iter(spec.submodule_search_locations or []), None))
    folders = [sysconfig.get_path("stdlib"), site.getusersitepackages(), *site.getsitepackages()]
    return not place or any(Path(place).is_relative_to(folder) for folder in folders)


def _imports(module: str, file: Path) -> Iterator[str]:
    package = module if file.name == "__init__.py" else module.rpartition(".")[0]
    # Importing a module runs its package's __init__.py.
    yield module.rpartition(".")[0] or module
    for node in ast.walk(ast.parse(file.read_bytes())):
        if isinstance(node, ast.Import):
            yield from (alias.name for alias in node.names)
        elif isinstance(node, ast.ImportFrom) and (package or not node.level):
            origin = resolve_name("." * node.level + (node.module or ""), package)
            yield origin
            yield from (f"{origin}.{alias.name}" for alias in node.names)


def _own_files(module: str) -> set[Path]:
    """The module's file and those of the user's that it imports, however indirectly. Libraries are not followed."""
    own_top = module.partition(".")[0]
    files: set[Path] = set()
    seen, waiting = set(), [module]
    while waiting:
        name = waiting.pop()
        top = name.partition(".")[0]
        if name in seen or top in (*_LIBRARIES, "__main__") or (top != own_top and _is_installed(top)):
            continue
        seen.add(name)
        if file := _source_file(name):
            files.add(file)
            waiting += _imports(name, file)
    return files


def code_digests(config: Mapping[str, Any]) -> dict[str, str]:
    """One for the package, and one for each module of the user's that the settings name."""
    files = {"lightning-det": _package_files()} | {module: _own_files(module) for module in modules_in(config)}
    return {name: _files_digest(members) for name, members in files.items() if members}


def weights_digest(path: str | None) -> str | None:
    if not path:
        return None
    if not (file := Path(path).expanduser()).is_file():
        raise UserError(f"{file} is not a file.")
    with file.open("rb") as content:
        return hashlib.file_digest(content, "sha256").hexdigest()[:12]
