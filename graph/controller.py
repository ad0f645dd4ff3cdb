"""The InferenceGraph controller. Its decisions are all in `graph.plan`."""

from graph.api import INFERENCE_GRAPH
from graph.plan import plan_graph
from serving.context import Context
from serving.controllers.parent import parent_controller
from serving.kube.controller import Controller


def setup(context: Context) -> Controller:
    # People filter Events by KServe's source name.
    return parent_controller(context, INFERENCE_GRAPH, plan_graph, event_source="InferenceGraphController")
