"""How a program in a pod says why it failed. The kubelet copies the message into the pod's status."""

import contextlib
import os
import sys
from pathlib import Path

from serving.redaction import redact

# The kubelet keeps 4,096 bytes of a message, and from the end, where the cause is not.
_MESSAGE_BYTES = 2048


def fail(cause: str) -> int:
    """Leave `cause` as the last line of the log and as the termination message. Returns the exit status."""
    message = " ".join(redact(cause).split()).encode(errors="replace")[:_MESSAGE_BYTES].decode(errors="ignore")
    print(f"{message}\n", end="", file=sys.stderr, flush=True)  # In one write, as workers may fail together.
    named = os.environ.get("SALVER_TERMINATION_LOG")
    path = Path(named or "/dev/termination-log")
    if named or path.exists():
        with contextlib.suppress(OSError):  # The log has it too.
            path.write_text(message, encoding="utf-8")
    return 1
