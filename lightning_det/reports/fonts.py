"""Finding a font for users' text, in whatever script it is."""

from collections.abc import Sequence
from functools import cache, lru_cache
from importlib.util import find_spec
from pathlib import Path
from typing import Any


@cache
def usual_font() -> Path:
    """matplotlib's DejaVu, which covers far more scripts than Pillow's own font, without importing matplotlib."""
    spec = find_spec("matplotlib")
    assert spec and spec.origin
    return Path(spec.origin).parent / "mpl-data/fonts/ttf/DejaVuSans.ttf"


def _installed_files() -> list[Path]:
    from matplotlib.font_manager import findSystemFonts

    return sorted(map(Path, findSystemFonts()))


def _opened(file: Path) -> Any:
    from matplotlib.ft2font import FT2Font

    try:
        return FT2Font(str(file))
    except RuntimeError, OSError:
        return None


def _draws(font: Any, characters: frozenset[str]) -> bool:
    # A last-resort font claims every character, and draws a box for it.
    is_real = font is not None and font.scalable and "lastresort" not in font.family_name.replace(" ", "").lower()
    return is_real and all(font.get_char_index(ord(character)) for character in characters)


@lru_cache(1024)
def _font_with(characters: frozenset[str]) -> Path | None:
    if not characters or _draws(_opened(usual_font()), characters):
        return usual_font()
    needed = characters | set("Aa0")
    able = [(font.style_flags.value, file) for file in _installed_files() if _draws(font := _opened(file), needed)]
    return min(able)[1] if able else None  # upright and regular before italic and bold


def font_for(text: str) -> Path | None:
    """A font that has every character of the text, if one is installed."""
    return _font_with(frozenset(character for character in text if not character.isascii()))


def drawable(text: str) -> str:
    """The text, with escapes where it would be drawn as empty squares that all read alike."""
    if font_for(text):
        return text
    return "".join(
        character if font_for(character) == usual_font() else character.encode("ascii", "backslashreplace").decode()
        for character in text
    )


def class_caption(class_names: Sequence[str], label: int) -> str:
    """The class's name, or its number if no installed font has the name's characters."""
    return class_names[label] if font_for(class_names[label]) else f"class {label}"
