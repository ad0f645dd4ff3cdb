"""Counting a manager's calls, from the API server's own record of them."""

import json
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path

_WRITES = {"create", "update", "patch", "delete", "deletecollection"}


@dataclass(frozen=True)
class Calls:
    total: int
    writes: int


class AuditLog:
    """Records the finished requests of one user."""

    def __init__(self, folder: Path, user: str) -> None:
        self._log, self._policy = folder / "audit.log", folder / "audit-policy.json"
        self._read = 0
        rule = {"level": "Metadata", "users": [user], "omitStages": ["RequestReceived", "ResponseStarted"]}
        self._policy.write_text(json.dumps({"apiVersion": "audit.k8s.io/v1", "kind": "Policy", "rules": [rule]}))
        self._log.touch()

    def api_server_flags(self) -> list[str]:
        # The size is in MB, and so large that the log is never rotated.
        return [f"--audit-policy-file={self._policy}", f"--audit-log-path={self._log}", "--audit-log-maxsize=100000"]

    def new_calls(self) -> Calls:
        """Those since this was last asked."""
        with self._log.open("rb") as log:
            log.seek(self._read)
            lines = [line for line in log if line.endswith(b"\n")]
        self._read += sum(map(len, lines))
        return _count(lines)


def _count(lines: Iterable[bytes]) -> Calls:
    """Watches and Leases are left out: their number follows the clock, not the work."""
    verbs = [
        event["verb"]
        for event in map(json.loads, lines)
        if event["verb"] != "watch" and event.get("objectRef", {}).get("resource") != "leases"
    ]
    return Calls(len(verbs), sum(verb in _WRITES for verb in verbs))
