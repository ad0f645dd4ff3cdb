"""How a transformer or an explainer reaches its predictor, which may demand a key: through its own agent."""

from dataclasses import dataclass
from time import time

from serving.access.control import AccessControl
from serving.access.keys import COMPONENT_HEADER, component_key
from serving.http.headers import without
from serving.http.messages import Request, Response
from serving.http.pool import Pool
from serving.http.proxy import forward
from serving.http.urls import Url


@dataclass(frozen=True)
class PredictorLink:
    control: AccessControl
    pool: Pool
    component: str
    predictor: Url

    async def handle(self, request: Request) -> Response:
        key = component_key(self.control.token, self.component, time(), checks_keys=self.control.checks_keys)
        own = {b"host": self.predictor.authority, COMPONENT_HEADER: key}
        request.headers = [*own.items(), *without(request.headers, *own)]
        return await forward(request, self.pool, self.predictor.origin)
