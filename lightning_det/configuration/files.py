"""Where the package's config files lie. This imports nothing heavy, so that `--help` can use it."""

from pathlib import Path

_PACKAGE = Path(__file__).resolve().parents[1]
# A wheel has conf/ and sweeps/ inside the package; a checkout has them beside it.
HOME = _PACKAGE if (_PACKAGE / "conf").is_dir() else _PACKAGE.parent
CONF = HOME / "conf"


def options_of(folder: Path) -> list[str]:
    return sorted(path.stem for path in folder.glob("*.yaml") if path.stem != "base")
