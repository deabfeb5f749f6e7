"""Figures that need no display and leave matplotlib's global state alone."""

import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import IO, Any

import matplotlib
from matplotlib.figure import Figure
from matplotlib.text import Text

from lightning_det.reports.fonts import drawable, font_for, usual_font

# Users' names are text: `$x$` must not become mathematics.
STYLE: Any = {
    "text.parse_math": False,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "axes.grid": True,
    "axes.axisbelow": True,
    "grid.alpha": 0.25,
    "font.size": 9,
    "legend.frameon": False,
}


@contextmanager
def chart(target: Path | IO[bytes], size: tuple[float, float], rows: int = 1, columns: int = 1) -> Iterator[Any]:
    """Yield the axes (a flat array if there are several), then save a PNG."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, layout="constrained")
        axes: Any = figure.subplots(rows, columns)
        yield axes.ravel() if rows * columns > 1 else axes
        for text in figure.findobj(Text):
            if (file := font_for(text.get_text())) not in (None, usual_font()):
                text.get_fontproperties().set_file(file)
        if isinstance(target, Path):
            target.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(target, format="png", dpi=120, pil_kwargs={"compress_level": 3})


def short(text: str, length: int = 32) -> str:
    """Users' text as a label: in characters that can be drawn, and cut to the length."""
    text = drawable(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"
