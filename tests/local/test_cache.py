"""Downloads are built once, and a failed one leaves nothing that passes for complete."""

import platform

import pytest

from salver.errors import UserError
from salver.local.binaries import Binaries
from salver.local.cache import fill


def test_an_entry_is_built_again_only_after_a_failure(tmp_path):
    entry, builds = tmp_path / "entry", []

    def build():
        entry.mkdir()
        builds.append(entry)
        if len(builds) == 1:
            raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        fill(entry, build)
    fill(entry, build)
    fill(entry, build)

    assert len(builds) == 2


def test_a_platform_without_binaries_is_named(monkeypatch, tmp_path):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path))
    monkeypatch.setattr(platform, "machine", lambda: "riscv64")

    with pytest.raises(UserError, match=r"no cluster binaries for \w+ on riscv64"):
        Binaries("cluster", ("etcd",)).fetch()
