"""The parts of the manager that `integrations.frameworks` can switch off: a controller and webhooks for each kind."""

from collections.abc import Callable, Collection, Mapping
from dataclasses import dataclass, field

import graph.controller
import serving.controllers.inference_service
import serving.trained_model.controller
import webhooks.inference_graph
import webhooks.inference_service
import webhooks.pods
import webhooks.runtime
import webhooks.trained_model
from graph.api import INFERENCE_GRAPH
from serving.api.inference_service import INFERENCE_SERVICE
from serving.api.runtime import SERVING_RUNTIME
from serving.context import Context
from serving.kube.controller import Controller
from serving.kube.kinds import POD
from serving.kube.objects import Kind
from serving.scale_to_zero import controller as scale_to_zero
from serving.trained_model.api import TRAINED_MODEL
from webhooks.review import Handler, Request, Response, allow


@dataclass(frozen=True)
class Framework:
    kind: Kind
    paths: tuple[str, ...]
    routes: Callable[[Context], Mapping[str, Handler]]
    """Gives a handler for each of the paths."""
    controller: Callable[[Context], Controller] | None = None

    @property
    def group_kind(self) -> str:
        return f"{self.kind.name}.{self.kind.group}"


FRAMEWORKS: Mapping[str, Framework] = {
    "inferenceservice": Framework(
        INFERENCE_SERVICE,
        ("/mutate-serving-kserve-io-v1beta1-inferenceservice", "/validate-serving-kserve-io-v1beta1-inferenceservice"),
        webhooks.inference_service.routes,
        serving.controllers.inference_service.setup,
    ),
    "inferencegraph": Framework(
        INFERENCE_GRAPH,
        ("/validate-serving-kserve-io-v1alpha1-inferencegraph",),
        webhooks.inference_graph.routes,
        graph.controller.setup,
    ),
    "trainedmodel": Framework(
        TRAINED_MODEL,
        ("/validate-serving-kserve-io-v1alpha1-trainedmodel",),
        webhooks.trained_model.routes,
        serving.trained_model.controller.setup,
    ),
    "servingruntime": Framework(
        SERVING_RUNTIME,
        (
            "/validate-serving-kserve-io-v1alpha1-servingruntime",
            "/validate-serving-kserve-io-v1alpha1-clusterservingruntime",
        ),
        webhooks.runtime.routes,
    ),
    "pod": Framework(POD, ("/mutate-pods",), webhooks.pods.routes),
}


_WORKLOAD_OWNERS = (INFERENCE_SERVICE, INFERENCE_GRAPH)


@dataclass
class Wiring:
    controllers: dict[Controller, Framework | None] = field(default_factory=dict)
    """Each with the framework whose resources it reconciles, if it has one."""
    routes: dict[str, Handler] = field(default_factory=dict)

    @property
    def kinds(self) -> list[Kind]:
        return [framework.kind for framework in self.controllers.values() if framework]


def wire(context: Context, enabled: Collection[str] | None) -> Wiring:
    """None enables everything."""
    wiring = Wiring()
    for name, framework in FRAMEWORKS.items():
        if enabled is not None and name not in enabled:
            # The webhook configurations send requests whether or not we want them.
            wiring.routes |= dict.fromkeys(framework.paths, _admit)
            continue
        wiring.routes |= framework.routes(context)
        if framework.controller:
            wiring.controllers[framework.controller(context)] = framework
    if any(kind in _WORKLOAD_OWNERS for kind in wiring.kinds):
        wiring.controllers[scale_to_zero.setup(context)] = None
    return wiring


async def _admit(_: Request) -> Response:
    return allow()
