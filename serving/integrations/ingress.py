"""Kubernetes Ingress: hosts and nothing more, on any cluster."""

from serving.integrations.base import Router
from serving.kube.kinds import INGRESS
from serving.kube.objects import Manifest
from serving.render.exposure import Exposure
from serving.render.ingress import render_ingress
from serving.view import View


class Ingress(Router):
    name = "ingress"
    children = (INGRESS,)
    can_split = False

    def routes(self, exposure: Exposure, view: View) -> list[Manifest]:
        return [] if exposure.is_private(view.config) else [render_ingress(exposure, view.config)]
