"""Figures as the Markdown tables of docs/performance.md."""

import statistics
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass
from typing import Literal

Unit = Literal["", "s", "MiB", "/s"]

_TIMES = (("s", 1.0), ("ms", 1e3), ("µs", 1e6))


@dataclass(frozen=True)
class Figure:
    """More is better for a rate, `/s`, and less for all else."""

    value: float
    unit: Unit = ""


def cell(*figures: Figure) -> str:
    """Figures of one unit, as `47 / 242 µs`. Times get the largest unit in which the shortest is at least 1."""
    unit: str = figures[0].unit
    scale = 1.0
    if unit == "s":
        shortest = min(abs(figure.value) for figure in figures)
        unit, scale = next((each for each in _TIMES if shortest * each[1] >= 1), _TIMES[-1])
    numbers = " / ".join(_number(figure.value * scale) for figure in figures)
    return numbers if unit in ("", "/s") else f"{numbers} {unit}"


def table(header: Sequence[str], rows: Iterable[Sequence[str]]) -> str:
    first, *rest = ("".join(f"| {text} " if text else "| " for text in row) + "|" for row in (header, *rows))
    return "\n".join([first, "|---" * len(header) + "|", *rest])


def comparison(names: Sequence[str], rows: Mapping[str, Sequence[Figure]], title: str = "") -> str:
    """A column for each program and, if there are several, the ratio of the first to the best of the others."""
    if len(names) == 1:
        return table([title, *names], ([label, cell(*figures)] for label, figures in rows.items()))
    lines = ([label, *map(cell, figures), _ratio(*figures)] for label, figures in rows.items())
    return table([title, *names, "Ratio"], lines)


def spread(rows: Mapping[str, Sequence[float]]) -> str:
    """The median and range of each row's seconds."""
    lines = (
        [label, cell(Figure(statistics.median(runs), "s")), _range(Figure(min(runs), "s"), Figure(max(runs), "s"))]
        for label, runs in rows.items()
    )
    return table(["", "Median", "Range"], lines)


def _range(least: Figure, most: Figure) -> str:
    return cell(least, most).replace(" / ", " to ")


def _ratio(first: Figure, *others: Figure) -> str:
    best = (max if first.unit == "/s" else min)(other.value for other in others)
    return _number(first.value / best, digits=2) if best else ""


def _number(value: float, digits: int = 3) -> str:
    return f"{value:,.0f}" if abs(value) >= 10 ** (digits - 1) else f"{value:.{digits}g}"
