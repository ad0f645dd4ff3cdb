"""A predictor that balances its load: its template asks for it, and a headless Service lists its pods.

Like access, it is no part of a revision. The policy is not in the template, so changing it restarts nothing.
"""

from serving.access.layout import BALANCED
from serving.api.load_balancing import BalancingSettings, balances_load
from serving.api.model_loading import loads_on_demand
from serving.integrations.base import Integration, Unit
from serving.kube.objects import annotations_of
from serving.render.errors import checked_settings
from serving.render.siblings import render_siblings_service
from serving.view import View


class Balancing(Integration):
    """It amends after access, which it implies."""

    def amend(self, unit: Unit, view: View) -> None:
        if unit.role != "predictor" or not balances_load(unit.owner) or loads_on_demand(unit.owner):
            return
        checked_settings(BalancingSettings, annotations_of(unit.owner), "InvalidBalancingSetting")
        unit.deployment["spec"]["template"]["metadata"]["annotations"][BALANCED] = "true"
        unit.extras.append(render_siblings_service(unit.workload, {BALANCED: "true"}))
