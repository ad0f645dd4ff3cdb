"""What a start changes in an `inferenceservice-config` that the user has edited."""

import json

import pytest

from salver.local.bootstrap import with_gateway_port


@pytest.mark.parametrize("earlier", [{}, {"gatewayPort": 8080}])
def test_the_port_in_urls_follows_the_gateway(earlier):
    renewed = with_gateway_port(json.dumps({"scaleToZero": False} | earlier), 9090)

    assert json.loads(renewed) == {"scaleToZero": False, "gatewayPort": 9090}


@pytest.mark.parametrize("text", ['{"gatewayPort":9090}', "", "[]", "{"])
def test_what_is_current_or_broken_stays_as_written(text):
    assert with_gateway_port(text, 9090) == text
