"""Naming a full disk. The programs that fail of it seldom can, since their logs are on that disk too."""

import errno
import shutil
from collections.abc import Iterator
from contextlib import contextmanager

from salver.errors import UserError
from salver.local.home import Home
from serving.wording import in_megabytes

# etcd reserves its log in files of this size.
_LEAST_FREE = 64_000_000
_ADVICE = "Free some space, or set SALVER_HOME to a folder on another disk. A cluster needs about 200 MB."


def with_lack_of_space(message: str, home: Home) -> str:
    """With one more line if the disk of the cluster's state is full, or too nearly so."""
    try:
        free = shutil.disk_usage(home.root).free
    except OSError:
        return message
    if free >= _LEAST_FREE or _ADVICE in message:
        return message
    return f"{message}\nThe disk that holds {home.root} is full: it has {in_megabytes(free)} of space left. {_ADVICE}"


@contextmanager
def naming_full_disk(home: Home) -> Iterator[None]:
    """Adds it to the error that ends the block."""
    try:
        yield
    except UserError as error:
        if (message := with_lack_of_space(error.message, home)) != error.message:
            raise UserError(message) from error
        raise
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT):
            raise
        raise UserError(f"cannot write in {home.root}: {error.strerror}. {_ADVICE}") from error
