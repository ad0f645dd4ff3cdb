"""Models that load on demand: the predictor's template asks for it, and a headless Service lists its pods.

Like access, it is no part of a revision, since all of a service's pods read one list.
"""

from serving.access.layout import ENTRANCES
from serving.api.containers import runs_own_server
from serving.api.model_loading import MODEL_LOADING, ON_DEMAND, LoadingSettings, loads_on_demand
from serving.diagnosis.pods import is_live
from serving.integrations.base import Integration, Unit
from serving.kube.objects import annotations_of, labels_of
from serving.render.errors import checked_settings
from serving.render.injection.agent import PULLER_ANNOTATION
from serving.render.service import AGENT_PORT, H2C, entry_container
from serving.render.siblings import render_siblings_service
from serving.view import View


class OnDemand(Integration):
    """It amends after access, which it implies."""

    def amend(self, unit: Unit, view: View) -> None:
        template = unit.deployment["spec"]["template"]
        if PULLER_ANNOTATION not in annotations_of(template):
            return
        checked_settings(LoadingSettings, annotations_of(unit.owner), "InvalidLoadingSetting")
        template["metadata"]["annotations"].pop(MODEL_LOADING, None)
        if is_wanted := loads_on_demand(unit.owner):
            template["metadata"]["annotations"][MODEL_LOADING] = ON_DEMAND
            unit.extras.append(render_siblings_service(unit.workload, {MODEL_LOADING: ON_DEMAND}))
        if is_wanted or any(is_live(pod) and MODEL_LOADING in labels_of(pod) for pod in unit.pods):
            _lead_through_agents(unit)


def _lead_through_agents(unit: Unit) -> None:
    """While pods of both kinds run, only the agent's first port is on all of them, and no server has every model."""
    takes_grpc = runs_own_server(entry_container(unit.deployment["spec"]["template"]["spec"]))
    for index, port in enumerate(unit.service["spec"]["ports"]):
        is_direct = all(port["targetPort"] not in entrances for entrances in ENTRANCES.values())
        if is_direct and (index == 0 or (takes_grpc and port.get("appProtocol") == H2C)):
            port["targetPort"] = AGENT_PORT
