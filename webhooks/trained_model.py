"""Validates TrainedModels."""

from serving.api.problems import errors_in, warnings_in
from serving.context import Context
from serving.trained_model.api import TrainedModel
from serving.trained_model.validation import validate_trained_model
from webhooks.review import Handler, Request, Response, allow, deny


def routes(context: Context) -> dict[str, Handler]:
    return {"/validate-serving-kserve-io-v1alpha1-trainedmodel": _validate}


async def _validate(request: Request) -> Response:
    old = TrainedModel.parse(request.old_object) if request.old_object else None
    problems = validate_trained_model(TrainedModel.parse(request.object), old)
    errors, warnings = errors_in(problems), warnings_in(problems)
    return deny(errors, warnings) if errors else allow(warnings)
