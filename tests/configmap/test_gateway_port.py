"""`salver.gatewayPort`, for a gateway that is not on its scheme's own port."""

import pytest

from serving.plan.routing import Routing
from serving.render.addresses import Address
from tests.harness.world import World, service

URLS = {
    "Istio, under a path": ("istio", {"pathTemplate": "/m/{{ .Name }}"}, "http://example.com:30080/m/iris"),
    "an Ingress": ("ingress", {}, "http://iris-team.example.com:30080"),
    "over TLS": ("ingress", {"urlScheme": "https"}, "https://iris-team.example.com:30080"),
}


@pytest.mark.parametrize(("routing", "ingress", "url"), URLS.values(), ids=list(URLS))
def test_only_the_public_urls_name_the_port(routing, ingress, url):
    world = World(salver={"routing": routing, "gatewayPort": 30080}, ingress=ingress).apply(service())
    status = world.service["status"]
    assert status["url"] == url
    # A component's URL is always plain HTTP, which a port for TLS does not speak.
    port = "" if url.startswith("https") else ":30080"
    assert status["components"]["predictor"]["url"] == f"http://iris-predictor-team.example.com{port}"
    assert "30080" not in f"{status['address']} {world.children}"


def test_a_url_with_a_port_leaves_the_status_when_its_address_is_lost():
    routing = Routing(verdict=None, lost=[Address("example.com", "/m/iris")])
    assert routing.current_url("http://example.com:30080/m/iris") is None
    assert routing.current_url("http://example.com:30080/m/rose") == "http://example.com:30080/m/rose"
