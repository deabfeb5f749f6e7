"""A table as every document format takes it, and the rules that make it fit to print."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

MISSING, TICK = "n/a", "✓"


class Cell(NamedTuple):
    text: str = MISSING
    value: float | None = None  # as rounded in the text, so that cells which look equal are equal
    is_best: bool = False


@dataclass(frozen=True)
class Column:
    heading: str
    cells: list[Cell]
    group: str = ""  # a heading above this column and its neighbours of the same group
    best: Callable[[Iterable[float]], float] | None = None  # min or max
    align: str = "right"  # figures are aligned right, and words left or center
    is_published: bool = False
    may_repeat: bool = False  # for some models or data it is another column over again, and is then left out


class Table(NamedTuple):
    label: str
    title: str
    caption: str
    columns: list[Column]

    @property
    def lines(self) -> list[tuple[Cell, ...]]:
        return list(zip(*(column.cells for column in self.columns), strict=True))

    @property
    def groups(self) -> list[tuple[str, int]]:
        """The headings above the columns' own, each with the number of columns that it spans."""
        spans: list[tuple[str, int]] = []
        for column in self.columns:
            earlier = spans.pop()[1] if spans and spans[-1][0] == column.group else 0
            spans.append((column.group, earlier + 1))
        return spans if any(name for name, _ in spans) else []


def number(value: float | None, decimals: int = 1) -> Cell:
    return Cell() if value is None else Cell(f"{value:.{decimals}f}", round(value, decimals))


def spread(values: np.ndarray) -> Cell:
    """The mean over seeds, and their standard deviation if there are several."""
    mean = number(float(values.mean()) if len(values) else None)
    return mean._replace(text=f"{mean.text} ± {values.std(ddof=1):.1f}") if len(values) > 1 else mean


def words(heading: str, texts: Iterable[str], group: str = "", align: str = "left") -> Column:
    return Column(heading, [Cell(text) for text in texts], group, align=align)


def _with_best_marked(column: Column) -> Column:
    values = {cell.value for cell in column.cells if cell.value is not None}
    if column.best is None or len(values) < 2:
        return column
    best = column.best(values)
    return replace(column, cells=[cell._replace(is_best=cell.value == best) for cell in column.cells])


def tidy_table(label: str, title: str, caption: Sequence[str], columns: Iterable[Column]) -> Table:
    """Without the columns that say nothing, and with each column's best marked. Empty sentences are left out."""
    kept: list[Column] = []
    for column in columns:
        is_empty = all(cell.text in ("", MISSING) for cell in column.cells)
        if not is_empty and not (column.may_repeat and any(column.cells == other.cells for other in kept)):
            kept.append(column)
    marked = [_with_best_marked(column) for column in kept]
    has_best = any(cell.is_best for column in marked for cell in column.cells)
    scope = "each of our columns" if any(column.is_published for column in kept) else "each column"
    sentences = [*caption, f"The best of {scope} is in bold." if has_best else ""]
    return Table(label, title, " ".join(filter(None, sentences)), marked)
