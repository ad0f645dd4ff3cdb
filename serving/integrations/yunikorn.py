"""YuniKorn: no group object. Pods share an application ID, and each carries the description of the whole gang."""

import json

from serving.integrations.gang import Gang, Member, pod_requests
from serving.integrations.gang_scheduler import GangScheduler
from serving.kube.objects import AnyObject, Manifest, annotations_of, labels_of
from serving.view import View

_APPLICATION_LABEL = "yunikorn.apache.org/app-id"
_TASK_GROUPS = "yunikorn.apache.org/task-groups"
_POLICY = "yunikorn.apache.org/schedulingPolicyParameters"


class YuniKorn(GangScheduler):
    name = "yunikorn"

    def add_gang(self, gang: Gang, queue: str, view: View) -> None:
        labels = {_APPLICATION_LABEL: gang.name} | ({"yunikorn.apache.org/queue": queue} if queue else {})
        # On both templates, since YuniKorn reads it from whichever pod comes first.
        task_groups = self._running_task_groups(gang) or json.dumps(
            [_task_group(member, gang) for member in gang.members], separators=(",", ":")
        )
        for member in gang.members:
            member.template["spec"]["schedulerName"] = "yunikorn"
            member.mark(labels, {"yunikorn.apache.org/task-group-name": member.role, _TASK_GROUPS: task_groups})
            # In the default style, a gang that has waited too long is placed pod by pod after all.
            member.template["metadata"]["annotations"].setdefault(_POLICY, "gangSchedulingStyle=Hard")

    def gang_of(self, pod: AnyObject) -> str | None:
        return labels_of(pod).get(_APPLICATION_LABEL)

    def _running_task_groups(self, gang: Gang) -> str | None:
        """The sizes include sidecars, and an edit of those in the ConfigMap must not change a running template."""
        templates = (deployment["spec"]["template"] for deployment in gang.unit.live)
        return next(
            (annotations_of(each).get(_TASK_GROUPS) for each in templates if self.gang_of(each) == gang.name), None
        )


def _task_group(member: Member, gang: Gang) -> Manifest:
    """Without labels: placeholder pods would bear them, and the Service would send them requests."""
    spec = member.admitted(gang.unit)["spec"]
    placement = {field: spec[field] for field in ("nodeSelector", "tolerations", "affinity") if spec.get(field)}
    return {"name": member.role, "minMember": member.count, "minResource": pod_requests(spec), **placement}
