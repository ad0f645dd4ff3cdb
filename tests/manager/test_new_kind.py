"""One record is all that the controller needs to look after another parent kind, with children of another kind."""

import asyncio
from typing import Annotated

from pydantic import Field

from salver.kinds import OWNERSHIP
from salver.schemas.crd import crd_text
from serving.api.base import UNPARSED, Resource, Struct, serving_kind
from serving.api.conditions import Condition, stamp_conditions
from serving.api.labels import PARENT_LABELS
from serving.api.status import Status
from serving.context import Context
from serving.controllers.parent import parent_controller
from serving.kube.client import Client
from serving.kube.cluster import Cluster
from serving.kube.objects import Kind
from serving.live_config import LiveConfig
from serving.plan.plan import Plan
from serving.plan.resource_kind import ParentKind
from tests.harness.manager import config_map
from tests.harness.waiting import eventually

SWEEP = serving_kind("v1alpha1", "Sweep")
BUDGET = Kind("policy/v1", "PodDisruptionBudget", "poddisruptionbudgets")


class SweepSpec(Struct):
    """What to run."""

    shards: tuple[str, ...] = ()


class Sweep(Resource):
    """A kind that only this test has."""

    spec: SweepSpec
    status: Annotated[Status, UNPARSED] = Field(default_factory=Status)


def plan_sweep(owner, view, *, assume_ready=False):
    sweep = Sweep.parse(owner)
    children = [BUDGET.manifest({"namespace": sweep.namespace, "name": name}, spec={}) for name in sweep.spec.shards]
    ready = Condition("Ready", "True", message=f"{len(view.children(BUDGET, owner))} shards")
    conditions = stamp_conditions([ready], sweep.status.get("conditions"), view.now)
    return Plan(children, {"conditions": conditions, "observedGeneration": sweep.metadata.generation})


RECORD = ParentKind(
    kind=SWEEP, type=Sweep, validate=lambda _: (), plan=plan_sweep, children=(BUDGET,), label="serving.kserve.io/sweep"
)


async def test_its_children_are_applied_reported_and_pruned(api_server, kube, namespace):
    kube.apply_all(crd_text(SWEEP, Sweep))
    kube.apply(config_map() | {"metadata": {"name": "inferenceservice-config"}})

    async def becomes(*shards):
        kube.apply(SWEEP.manifest({"name": "nightly"}, spec={"shards": shards}))
        await eventually(lambda: kube.condition(SWEEP, "nightly").get("message") == f"{len(shards)} shards")
        return tuple(budget["metadata"]["name"] for budget in kube.list(BUDGET))

    async with await Client.connect(api_server.kubeconfig("manager")) as client, asyncio.TaskGroup() as tasks:
        cluster = Cluster(client, OWNERSHIP, [namespace])
        controller = parent_controller(RECORD, Context(cluster, LiveConfig(cluster, namespace), namespace))
        running = [tasks.create_task(cluster.run())]
        await cluster.wait_synced()
        running.append(tasks.create_task(controller.run()))

        assert await becomes("a", "b") == ("a", "b")
        assert await becomes("b") == ("b",)
        for task in running:
            task.cancel()


def test_the_activator_watches_the_pods_of_every_parent_kind():
    assert OWNERSHIP.labels == PARENT_LABELS
