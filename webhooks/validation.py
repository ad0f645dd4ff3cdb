"""The validating webhook of any of Salver's kinds."""

from typing import Any

from pydantic import ValidationError

from serving.api.problems import errors_in, parse_problems
from serving.context import Context
from serving.kube.objects import is_terminating
from serving.plan.resource_kind import ResourceKind
from webhooks.review import Handler, Request, Response, allow, deny


def validator(record: ResourceKind[Any], context: Context) -> Handler:
    async def validate(request: Request) -> Response:
        if is_terminating(request.object):
            return allow()
        try:
            # Two objects that clash often arrive in one file, faster than a watch would report the first.
            needs_peers = record.needs_peers(record.type.parse(request.object))
            peers = await context.cluster.client.list(record.kind, request.namespace or None) if needs_peers else []
            problems = record.problems(request.object, request.old_object, context.config.current, peers)
        except ValidationError as error:
            return deny(parse_problems(error))
        errors, warnings = errors_in(problems), [str(problem) for problem in problems if problem.warning]
        return deny(errors, warnings) if errors else allow(warnings)

    return validate
