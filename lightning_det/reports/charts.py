"""Figures that need no display and leave matplotlib's global state alone."""

import warnings
from collections.abc import Iterator, Sequence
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
def chart(
    target: Path | IO[bytes],
    size: tuple[float, float],
    rows: int = 1,
    columns: int = 1,
    copies: Sequence[Path] = (),
    dpi: int = 120,
) -> Iterator[Any]:
    """Yield the axes (a flat array if there are several), then save a PNG, and `copies` as their suffixes say."""
    with matplotlib.rc_context(STYLE), warnings.catch_warnings():
        warnings.filterwarnings("ignore", "Glyph .* missing")
        figure = Figure(size, layout="constrained")
        axes: Any = figure.subplots(rows, columns)
        yield axes.ravel() if rows * columns > 1 else axes
        has_other_font = False
        for text in figure.findobj(Text):
            if (file := font_for(text.get_text())) not in (None, usual_font()):
                text.get_fontproperties().set_file(file)
                has_other_font = True
        if isinstance(target, Path):
            target.parent.mkdir(parents=True, exist_ok=True)
        figure.savefig(target, format="png", dpi=dpi, pil_kwargs={"compress_level": 3})
        # The copies keep the layout that is now worked out.
        figure.set_layout_engine("none")
        # Publishers refuse Type 3 fonts, but only TrueType files, such as the usual font's, can be embedded otherwise.
        matplotlib.rcParams["pdf.fonttype"] = 3 if has_other_font else 42
        for path in copies:
            path.parent.mkdir(parents=True, exist_ok=True)
            figure.savefig(path)


def short(text: str, length: int = 32) -> str:
    """Users' text as a label: in characters that can be drawn, and cut to the length."""
    text = drawable(text)
    return text if len(text) <= length else f"{text[: length - 1]}…"
