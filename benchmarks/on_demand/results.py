"""The figures so far, and whatever must fail the run."""

import sys

from benchmarks.harness.failure import Failure
from benchmarks.harness.tables import Figure, cell, table
from benchmarks.on_demand.callers import Tally


def progress(message: str) -> None:
    print(message, file=sys.stderr, flush=True)


def percent(share: float) -> str:
    return f"{share * 100:.1f}%"


def duration(seconds: float) -> str:
    return cell(Figure(seconds, "s"))


class Results:
    """A figure is printed at once, so that a late failure loses nothing."""

    def __init__(self) -> None:
        self._rows: list[tuple[str, str]] = []
        self._faults: list[str] = []

    def add(self, label: str, value: Figure | str) -> None:
        text = value if isinstance(value, str) else cell(value)
        self._rows.append((label, text))
        progress(f"  {label}: {text}")

    def fault(self, message: str) -> None:
        self._faults.append(message)
        progress(f"  FAULT: {message}")

    def check(self, what: str, tally: Tally) -> None:
        for kind, causes in (("wrong answers", tally.wrong), ("failed requests", tally.failed)):
            if causes:
                commonest = "; ".join(f"{count} of: {cause}" for cause, count in causes.most_common(3))
                self.fault(f"{what} had {causes.total():,} {kind}. {commonest}")

    def add_outcomes(self, what: str, *tallies: Tally) -> None:
        counts = [(tally.sent, tally.wrong.total(), tally.failed.total()) for tally in tallies]
        totals = (f"{sum(column):,}" for column in zip(*counts, strict=True))
        self.add(f"{what}: requests / wrong / failed", " / ".join(totals))
        for tally in tallies:
            self.check(what, tally)

    def print_table(self) -> None:
        if self._rows:
            print(table(["", "Measured"], self._rows), flush=True)

    def raise_faults(self) -> None:
        if self._faults:
            raise Failure("\n".join(self._faults))
