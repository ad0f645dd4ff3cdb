"""A full disk is named as such."""

import errno
import shutil
from types import SimpleNamespace

import pytest

from salver.errors import UserError
from salver.local.disk import naming_full_disk
from salver.local.home import Home

FULL = "The disk that holds {} is full: it has 0.0 MB of space left."
CASES = {
    "with room, an error stays as it is": (10**9, UserError("etcd exited."), "etcd exited."),
    "without, the disk is named too": (0, UserError("etcd exited."), f"etcd exited.\n{FULL}"),
    "a quota leaves the disk room": (10**9, OSError(errno.EDQUOT, "Over quota"), "cannot write in {}: Over quota."),
}


@pytest.mark.parametrize(("free", "error", "message"), CASES.values(), ids=list(CASES))
def test_what_an_error_says_of_the_disk(free, error, message, tmp_path, monkeypatch):
    monkeypatch.setattr(shutil, "disk_usage", lambda _: SimpleNamespace(free=free))

    with pytest.raises(UserError) as raised, naming_full_disk(Home(tmp_path)):
        raise error

    assert raised.value.message.partition(" Free some space")[0] == message.format(tmp_path)
