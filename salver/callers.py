"""Reads and edits the Secret that holds a service's callers and their keys."""

import base64
import re
import secrets
from collections.abc import Callable, Mapping

from salver.errors import UserError
from serving.access.keys import COMPONENTS, GRAPH_PREFIX, MOST_KEYS, keys_in
from serving.kube.client import Client
from serving.kube.errors import Conflict, NotFound
from serving.kube.kinds import SECRET
from serving.kube.objects import Key, Manifest, secret_entries
from serving.wording import some_of

Callers = Mapping[str, list[bytes]]
"""Each one's keys, oldest first."""

FIELD_MANAGER = "salver-keys"

# An attempt fails only because somebody else's has succeeded.
_ATTEMPTS = 100


def new_key() -> str:
    """The prefix tells a leaked key for what it is, and keeps a dash from coming first."""
    return f"salver_{secrets.token_urlsafe(32)}"


def check_caller(name: str) -> None:
    """Raises UserError for a name that a new caller cannot have."""
    if not re.fullmatch(r"[A-Za-z0-9][-\w.]{0,252}", name, re.ASCII):
        raise UserError("a caller's name has up to 253 letters, digits, -, _ and ., and starts with a letter or digit.")
    if name in COMPONENTS:
        raise UserError(f"the name {name} is reserved for a service's own {name}; choose another.")
    if name.startswith(GRAPH_PREFIX):
        raise UserError(f"names that start with `{GRAPH_PREFIX}` are reserved for graphs; grant one with --graph.")


async def read_callers(client: Client, secret: Key) -> Callers:
    if (stored := await client.get(SECRET, secret)) is None:
        raise UserError(f"Secret {secret} does not exist; `salver keys create` makes it.")
    return _callers_in(stored)


async def add_key(client: Client, secret: Key, caller: str, key: str, *, rotate: bool) -> Callers:
    """Makes the Secret if need be. Returns the callers as they then are."""

    def added(callers: Callers) -> list[bytes]:
        keys = callers.get(caller, [])
        if keys and not rotate:
            raise UserError(f"{caller} already has a key in Secret {secret}. --rotate adds another beside it.")
        if rotate and not keys:
            raise UserError(f"{caller} has no key to rotate in Secret {secret}. Leave out --rotate to make the first.")
        if sum(map(len, callers.values())) >= MOST_KEYS:
            raise UserError(f"Secret {secret} has {MOST_KEYS} keys, which is the most there can be. Revoke some first.")
        return [*keys, key.encode()]

    return (await _edit(client, secret, caller, added))[1]


async def remove_keys(client: Client, secret: Key, caller: str, *, keep_newest: bool) -> tuple[int, Callers]:
    """Returns how many keys went, and the callers as they then are."""

    def kept(callers: Callers) -> list[bytes] | None:
        if caller not in callers:
            # It is not quoted back, since it may be a key.
            raise UserError(f"Secret {secret} has no such caller. It has: {some_of(sorted(callers)) or 'none'}.")
        return callers[caller][-1:] if keep_newest else None

    before, after = await _edit(client, secret, caller, kept)
    return len(before[caller]) - len(after.get(caller, ())), after


async def _edit(
    client: Client, secret: Key, caller: str, change: Callable[[Callers], list[bytes] | None]
) -> tuple[Callers, Callers]:
    """`change` gives the caller's keys, or None to remove it. Returns the callers before and after."""
    for _ in range(_ATTEMPTS):
        stored = await client.get(SECRET, secret)
        before = _callers_in(stored or {})
        if (keys := change(before)) == before.get(caller):
            return before, before
        if stored and stored.get("immutable"):
            raise UserError(f"Secret {secret} is immutable. Make it again without `immutable`, or name another.")
        data = {caller: None if keys is None else base64.b64encode(b"\n".join(keys)).decode()}
        if written := await _write(client, secret, stored, data):
            return before, _callers_in(written)
    raise UserError(f"Secret {secret} keeps being changed by someone else. Nothing was written; try again.")


async def _write(client: Client, secret: Key, stored: Manifest | None, data: Manifest) -> Manifest | None:
    """None if the Secret is no longer as it was read."""
    try:
        if stored is None:
            return await client.create(SECRET, {"metadata": secret._asdict(), "data": data})
        as_read = {"resourceVersion": stored["metadata"]["resourceVersion"]}
        return await client.patch(SECRET, secret, {"metadata": as_read, "data": data})
    except Conflict:
        return None
    except NotFound:
        if stored is None:
            raise  # It is the namespace that is missing.
        return None


def _callers_in(secret: Manifest) -> Callers:
    return {caller: keys_in(entry) for caller, entry in secret_entries(secret).items()}
