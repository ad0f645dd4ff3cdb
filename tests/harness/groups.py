"""Which tests run together in one worker, so that a costly fixture starts once in a whole run.

A test is in the group that it names with `@pytest.mark.xdist_group("name")`, or else in that of the first fixture below
that it uses, or else in a group with the rest of its file.
"""

import os

import pytest

GROUPS = ("second_cluster", "mostly_waiting", "local_cluster", "manager", "api_server", "model_server")
"""Fixtures, and names that tests give themselves. These start first, side by side, and the single files follow."""

# Tests that mostly wait go first: they lose little while the clusters start, and last they would idle the machine.
_EARLY = tuple(f"tests/{name}" for name in ("agent", "kube", "manager", "pod", "router", "scale_to_zero", "service"))


def pytest_collection_modifyitems(items):
    groups = {item: _group_of(item) for item in items}
    for item, group in groups.items():
        item.add_marker(pytest.mark.xdist_group(group))
    items.sort(key=lambda item: not item.nodeid.startswith(_EARLY))
    items.sort(key=lambda item: GROUPS.index(groups[item]) if groups[item] in GROUPS else len(GROUPS))


def pytest_runtest_setup(item):
    """A worker that has come to the groups of single files gives way to those with a long group still to finish."""
    if hasattr(item.config, "workerinput") and _group_of(item) not in GROUPS:
        os.nice(19)


def _group_of(item):
    if named := item.get_closest_marker("xdist_group"):
        return named.args[0]
    # A namespace is made on `api_server`, unless the test has asked for another cluster.
    used = ["api_server" if name == "namespace" else name for name in item.fixturenames]
    return next((name for name in GROUPS if name in used), item.nodeid.partition("::")[0])
