"""Who may read the metrics port under --secure-metrics: the API server says who a token is, and what it may get."""

import hashlib
import logging
import time
from collections import OrderedDict

from aiohttp import web
from aiohttp.typedefs import Handler

from serving.kube.client import Client
from serving.kube.errors import KubeError
from serving.kube.objects import AnyKind, Kind, Manifest

log = logging.getLogger(__name__)

_TOKEN_REVIEW: Kind[Manifest] = Kind("authentication.k8s.io/v1", "TokenReview", "tokenreviews", namespaced=False)
_ACCESS_REVIEW: Kind[Manifest] = Kind(
    "authorization.k8s.io/v1", "SubjectAccessReview", "subjectaccessreviews", namespaced=False
)
_AUTHENTICATION_SECONDS = 60
_ALLOW_SECONDS = 300
_DENY_SECONDS = 30
_REMEMBERED = 1024


class Access:
    def __init__(self, client: Client) -> None:
        self._client = client
        self._answers: OrderedDict[bytes, tuple[float, Manifest]] = OrderedDict()

    @web.middleware
    async def guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        scheme, _, token = request.headers.get("Authorization", "").partition(" ")
        try:
            user = await self._identify(token) if scheme.lower() == "bearer" and token and token.isascii() else None
            if user is None:
                raise web.HTTPUnauthorized(text="Unauthorized\n", headers={"WWW-Authenticate": "Bearer"})
            if not await self._allows(user, request.path):
                raise web.HTTPForbidden(text=f"{user['username']} may not get the non-resource URL {request.path}\n")
        except KubeError as error:
            log.error("Cannot check a request for the metrics: %s", error)
            raise web.HTTPInternalServerError(text="cannot check the request; see the manager's log\n") from error
        return await handler(request)

    async def _identify(self, token: str) -> Manifest | None:
        status = await self._review(_TOKEN_REVIEW, {"token": token})
        return status["user"] if status.get("authenticated") else None

    async def _allows(self, user: Manifest, path: str) -> bool:
        who = {"user": user["username"]} | {key: user[key] for key in ("uid", "groups", "extra") if key in user}
        status = await self._review(_ACCESS_REVIEW, who | {"nonResourceAttributes": {"path": path, "verb": "get"}})
        return bool(status.get("allowed"))

    async def _review(self, kind: AnyKind, spec: Manifest) -> Manifest:
        key = hashlib.sha256(repr(spec).encode()).digest()
        if (known := self._answers.get(key)) and time.monotonic() < known[0]:
            return known[1]
        review = await self._client.create(kind, kind.manifest({}, spec=spec))
        status: Manifest = review["status"]
        verdict_life = _ALLOW_SECONDS if status.get("allowed") else _DENY_SECONDS
        life = _AUTHENTICATION_SECONDS if kind == _TOKEN_REVIEW else verdict_life
        self._answers[key] = time.monotonic() + life, status
        self._answers.move_to_end(key)
        if len(self._answers) > _REMEMBERED:
            self._answers.popitem(last=False)
        return status
