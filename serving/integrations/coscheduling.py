"""The coscheduling plugin of scheduler-plugins: a PodGroup, which pods join by label.

Its group's phase sticks at Failed or Finished for ever and explains nothing, so the report rests on the pods.
"""

from serving.integrations.gang import Gang
from serving.integrations.gang_scheduler import DEFAULT_SCHEDULER, GangScheduler
from serving.kube.objects import AnyObject, Kind, Manifest, labels_of
from serving.view import View

POD_GROUP: Kind[Manifest] = Kind("scheduling.x-k8s.io/v1alpha1", "PodGroup", "podgroups")

_GROUP_LABEL = "scheduling.x-k8s.io/pod-group"


class Coscheduling(GangScheduler):
    name = "coscheduling"
    children = (POD_GROUP,)

    def add_gang(self, gang: Gang, queue: str, view: View) -> None:
        # The plugin can be part of any profile, so a predictor that names a scheduler keeps it.
        scheduler = gang.unit.workload.pod_spec.get("schedulerName") or DEFAULT_SCHEDULER
        if scheduler == DEFAULT_SCHEDULER:
            scheduler = view.config.salver.coscheduling_scheduler_name
        for member in gang.members:
            member.template["spec"]["schedulerName"] = scheduler
            member.mark({_GROUP_LABEL: gang.name})
        spec = {"minMember": gang.size, "minResources": gang.requests()}
        gang.unit.extras.append(gang.child(POD_GROUP, spec=spec))

    def gang_of(self, pod: AnyObject) -> str | None:
        return labels_of(pod).get(_GROUP_LABEL)
