"""Carries the requests that arrive on one port to a pod."""

from serving.http.budget import Budget
from serving.http.chain import Chain
from serving.http.messages import Request, Response
from serving.http.meter import Meter
from serving.http.relay import Relay
from serving.http.replicas import Replicas
from serving.http.server import Server
from serving.scale_to_zero.activator.claim import Claim


class Entrance:
    """An open connection keeps no service awake. Its requests and calls do.

    While the service has a pod to offer, an HTTP/2 connection is relayed to it. Until then, its calls are queued.
    """

    def __init__(self, replicas: Replicas, claim: Claim, budget: Budget, meter: Meter) -> None:
        self._replicas, self._claim, self._budget = replicas, claim, budget
        self.pod_port = 0
        self.wake_seconds = 0.0
        self.server = Server(Chain(self._handle, meter).handle, budget=budget, relay=self._relay)

    async def _handle(self, request: Request) -> Response:
        self._claim.enter()
        try:
            response = await self._replicas.forward(request, self.pod_port, self.wake_seconds)
        except BaseException:
            self._claim.leave()
            raise
        response.add_done_callback(self._claim.leave)
        return response

    async def _relay(self) -> Relay | None:
        claim = self._claim
        relay = await self._replicas.relay(
            self.pod_port,
            self._budget,
            on_use=lambda in_use: claim.enter() if in_use else claim.leave(),
            on_end=lambda ended: claim.before_release.discard(ended.close_if_idle),
        )
        if relay:
            claim.before_release.add(relay.close_if_idle)
        return relay
