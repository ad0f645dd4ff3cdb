"""Admission of ServingRuntimes and ClusterServingRuntimes."""

from functools import partial

from pydantic import ValidationError

from configmap.decoding import ConfigError
from serving.api.problems import errors_in, parse_problems, warnings_in
from serving.api.runtime import CLUSTER_SERVING_RUNTIME, SERVING_RUNTIME, ServingRuntime
from serving.api.validation.runtime import ranked_formats, validate_runtime
from serving.context import Context
from serving.kube.errors import KubeError
from serving.kube.objects import Kind
from webhooks.review import Handler, Request, Response, allow, deny


def routes(context: Context) -> dict[str, Handler]:
    return {
        f"/validate-serving-kserve-io-v1alpha1-{kind.name.lower()}": partial(_validate, context, kind)
        for kind in (SERVING_RUNTIME, CLUSTER_SERVING_RUNTIME)
    }


async def _validate(context: Context, kind: Kind, request: Request) -> Response:
    try:
        runtime = ServingRuntime.parse(request.object)
        old = ServingRuntime.parse(request.old_object) if request.old_object else None
        # Two runtimes that clash often arrive in one file, faster than a watch would report the first.
        stored = await context.cluster.client.list(kind, request.namespace or None) if ranked_formats(runtime) else []
        problems = validate_runtime(runtime, list(map(ServingRuntime.parse, stored)), context.config.current, old)
    except ValidationError as error:
        return Response(False, deny(parse_problems(error)).message, code=400)
    except ConfigError as error:
        return deny(str(error))
    except KubeError as error:
        return Response(False, f"cannot compare priorities with those of the other runtimes: {error}", code=500)
    errors, warnings = errors_in(problems), warnings_in(problems)
    return deny(errors, warnings) if errors else allow(warnings)
