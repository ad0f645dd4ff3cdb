"""Volcano: a PodGroup, which pods join by annotation."""

from serving.integrations.gang import Gang
from serving.integrations.gang_scheduler import GangScheduler
from serving.kube.objects import AnyObject, Kind, Manifest, annotations_of, true_condition
from serving.view import View

POD_GROUP: Kind[Manifest] = Kind("scheduling.volcano.sh/v1beta1", "PodGroup", "podgroups")

# Without it each ReplicaSet gets a group of its own, which parts the head from its workers.
_GROUP_ANNOTATION = "scheduling.k8s.io/group-name"


class Volcano(GangScheduler):
    name = "volcano"
    children = (POD_GROUP,)

    def add_gang(self, gang: Gang, queue: str, view: View) -> None:
        for member in gang.members:
            member.template["spec"]["schedulerName"] = "volcano"
            member.mark(annotations={_GROUP_ANNOTATION: gang.name})
        optional = {"queue": queue, "priorityClassName": gang.unit.workload.pod_spec.get("priorityClassName")}
        spec = {"minMember": gang.size, "minResources": gang.requests()}
        spec |= {field: value for field, value in optional.items() if value}
        gang.unit.extras.append(gang.child(POD_GROUP, spec=spec))

    def gang_of(self, pod: AnyObject) -> str | None:
        return annotations_of(pod).get(_GROUP_ANNOTATION)

    def obstacle(self, group: Manifest) -> tuple[str, str] | None:
        if unschedulable := true_condition(group, "Unschedulable"):
            return unschedulable.get("reason") or "Unschedulable", unschedulable.get("message") or ""
        if (group.get("status") or {}).get("phase") == "Pending":
            queue = group["spec"].get("queue", "default")
            return "Pending", f"Volcano has not let it into queue {queue}, which must exist, be Open and have room"
        return None
