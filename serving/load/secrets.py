"""The two Secrets of a service or graph: its callers' keys, and the token that it shares with the manager."""

import base64
import secrets
from typing import NamedTuple

from serving.access.keys import GRAPH_PREFIX, MOST_KEYS, callers_by_digest, fingerprint, keys_in
from serving.access.layout import TOKEN_FILE
from serving.api.access import token_secret_name
from serving.api.status import ServingObject
from serving.kube.client import Client
from serving.kube.errors import Forbidden
from serving.kube.kinds import SECRET
from serving.kube.objects import Key, is_controlled_by, key_of, owner_reference, secret_entries
from serving.readings import Fault


class Keys(NamedTuple):
    """Only digests are kept."""

    secret: str
    callers: dict[bytes, str]
    fingerprint: str
    fault: Fault | None

    @property
    def graphs(self) -> tuple[str, ...]:
        granted = {caller for caller in self.callers.values() if caller.startswith(GRAPH_PREFIX)}
        return tuple(sorted(caller.removeprefix(GRAPH_PREFIX) for caller in granted))


class Token(NamedTuple):
    value: bytes = b""
    is_owned: bool = False
    """One that belongs to an earlier resource of the same name is about to be collected."""
    fault: Fault | None = None


async def read_keys(client: Client, owner: ServingObject, name: str) -> Keys:
    namespace, resource = key_of(owner)
    try:
        secret = await client.get(SECRET, Key(namespace, name))
    except Forbidden as error:
        return Keys(name, {}, "", _refusal(client, "SecretUnreadable", f"read Secret {name}", error))
    entries = secret_entries(secret)
    callers, fault = callers_by_digest(entries), None
    advice = f"so every request is refused. Make a key: salver keys create {resource} CALLER -n {namespace}"
    if secret is None:
        fault = Fault("SecretNotFound", f"Secret {name} does not exist, {advice}")
    elif not callers:
        fault = Fault("NoKeys", f"Secret {name} has no key, {advice}")
    elif sum(len(keys_in(entry)) for entry in entries.values()) > MOST_KEYS:
        fault = Fault("TooManyKeys", f"Secret {name} has over {MOST_KEYS} keys, and the rest are refused. Revoke some.")
    return Keys(name, callers, fingerprint(callers), fault)


async def ensure_token(client: Client, owner: ServingObject, known: bytes) -> Token:
    """One that was deleted comes back as it was `known`, since running pods still have it."""
    key = Key(key_of(owner).namespace, token_secret_name(owner))
    try:
        if (secret := await client.get(SECRET, key)) is None:
            metadata = {"name": key.name, "namespace": key.namespace, "ownerReferences": [owner_reference(owner)]}
            data = {TOKEN_FILE: base64.b64encode(known or secrets.token_hex(32).encode()).decode()}
            secret = await client.create(SECRET, SECRET.manifest(metadata, data=data))
    except Forbidden as error:
        return Token(
            known, fault=_refusal(client, "TokenNotCreated", f"make Secret {key.name}, which pods need", error)
        )
    if not (value := secret_entries(secret).get(TOKEN_FILE)):
        return Token(
            fault=Fault("NameConflict", f"Secret {key.name} has no {TOKEN_FILE}. Delete it, to have it made anew.")
        )
    return Token(value, is_controlled_by(secret, owner))


def _refusal(client: Client, reason: str, task: str, error: Forbidden) -> Fault:
    if client.transport.outages.is_down:
        raise error  # An API server that has just started may forbid everything.
    return Fault(reason, f"The manager cannot {task}: {error}")
