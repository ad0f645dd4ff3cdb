"""The tests that did not run, counted by reason at the end of a run."""

from collections import Counter

import pytest

_LEFT_OUT = pytest.StashKey[Counter]()


def pytest_configure(config):
    config.stash[_LEFT_OUT] = Counter()


def pytest_deselected(items):
    for item in items:
        for marker in item.config.getini("markers"):
            name = marker.partition(":")[0]
            if f"not {name}" in item.config.option.markexpr and item.get_closest_marker(name):
                item.config.stash[_LEFT_OUT][marker] += 1


def pytest_sessionfinish(session):
    if hasattr(session.config, "workeroutput"):
        session.config.workeroutput["left_out"] = dict(session.config.stash[_LEFT_OUT])


def pytest_testnodedown(node):
    """Only workers collect, and each of them collects everything."""
    node.config.stash[_LEFT_OUT] |= Counter(getattr(node, "workeroutput", {}).get("left_out"))


def pytest_terminal_summary(terminalreporter, config):
    skips = Counter(
        report.longrepr[2].removeprefix("Skipped: ") for report in terminalreporter.stats.get("skipped", ())
    )
    lines = [f"{count} skipped: {reason}" for reason, count in skips.most_common()]
    lines += [f"{count} left for -m {marker}" for marker, count in config.stash[_LEFT_OUT].most_common()]
    if lines:
        terminalreporter.section("not run")
        terminalreporter.line("\n".join(lines))
