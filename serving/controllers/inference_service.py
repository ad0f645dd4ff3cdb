"""The InferenceService controller. Its decisions are all in `serving.plan`."""

from serving.api.inference_service import FINALIZER, INFERENCE_SERVICE
from serving.context import Context
from serving.controllers.parent import parent_controller
from serving.kube.controller import Controller
from serving.plan.service import plan_service


def setup(context: Context) -> Controller:
    # People filter Events by KServe's source name.
    return parent_controller(
        context, INFERENCE_SERVICE, plan_service, event_source="v1beta1Controllers", finalizer=FINALIZER
    )
