"""Rates as a table, and as JSON."""

from collections.abc import Iterable, Iterator, Mapping

from rich.table import Table
from rich.text import Text

from salver.top import units
from salver.top.rates import Figures, Split, Subject
from serving.access.reports import Outcome
from serving.kube.objects import Key, Manifest
from serving.wording import counted, printable

_ERRORS: dict[str, tuple[str, tuple[Outcome, ...]]] = {
    "5XX": ("red", ("server_error", "timeout")),
    "4XX": ("yellow", ("client_error",)),
    "REFUSED": ("yellow", ("overloaded", "unauthorized", "limited")),
}
_FIGURES = ("PODS", "REQ/S", *_ERRORS, "P50", "P99", "IN-FLIGHT", "TOTAL")
_MOST_UNREAD = 5


def empty_table(names: Iterable[str], figures: Iterable[str], *, narrow: bool) -> Table:
    table = Table(box=None, pad_edge=False, padding=(0, 0, 0, 1 if narrow else 2))
    for title in names:
        table.add_column(title, overflow="fold")
    for title in figures:
        table.add_column(title, justify="right", no_wrap=True)
    return table


def rates_table(rows: Mapping[Subject, Figures], by: Split | None, *, namespaces: bool, narrow: bool) -> Table:
    # A revision's name has its component in it.
    shown = {"namespace": namespaces, "name": True, "component": not (narrow and by == "revision"), "part": bool(by)}
    columns = [column for column, is_shown in shown.items() if is_shown]
    titles = [(by if by and column == "part" else column).upper() for column in columns]
    table = empty_table(titles, _FIGURES, narrow=narrow)
    for subject, row in rows.items():
        table.add_row(*(Text(printable(getattr(subject, column)) or "-") for column in columns), *_cells(row))
    return table


def unread_lines(unread: Mapping[Key, str], verdict: str) -> list[str]:
    lines = [printable(f"Pod {pod} {verdict}: {cause}") for pod, cause in sorted(unread.items())]
    rest = len(lines) - _MOST_UNREAD
    return lines[:_MOST_UNREAD] + (
        [f"And {counted(rest, 'more pod')}; `salver top -o json` names them all."] if rest > 0 else []
    )


def rates_json(rows: Mapping[Subject, Figures], by: Split | None) -> list[Manifest]:
    return [
        {
            "kind": subject.kind,
            "namespace": subject.namespace,
            "name": subject.name,
            "component": subject.component,
            **({by: subject.part} if by else {}),
            "pods": len(row.pods),
            "asleep": row.is_asleep,
            "unlabelledPods": row.unlabelled,
            "requestsPerSecond": round(row.rate, 3),
            "outcomesPerSecond": {outcome: round(rate, 3) for outcome, rate in row.rates.items()},
            "p50Seconds": row.recent.quantile(0.5),
            "p99Seconds": row.recent.quantile(0.99),
            "inFlight": row.in_flight,
            "total": row.total,
        }
        for subject, row in rows.items()
    ]


def unread_json(unread: Mapping[Key, str]) -> list[Manifest]:
    return [{"namespace": pod.namespace, "pod": pod.name, "cause": unread[pod]} for pod in sorted(unread)]


def _cells(row: Figures) -> Iterator[Text]:
    yield Text("asleep" if row.is_asleep else str(len(row.pods)))
    if not row.pods:
        yield from (Text("-" if row.is_asleep else "?") for _ in _FIGURES[1:])
        return
    yield Text(units.rate(row.rate))
    for colour, outcomes in _ERRORS.values():
        rate = sum(row.rates[outcome] for outcome in outcomes)
        yield Text(units.rate(rate), colour if rate else "")
    yield from (Text(units.duration(row.recent.quantile(fraction))) for fraction in (0.5, 0.99))
    yield Text(str(row.in_flight))
    yield Text(str(row.total))
