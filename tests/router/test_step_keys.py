"""Whose fault a step's 401 is, in a graph that has a protected step."""

import pytest

from serving.access.keys import presented
from tests.harness.http_peers import on_uvloop
from tests.harness.routers import Models, graph, node, start_router, step

CALLERS_KEY = {"Authorization": "Basic x"}
CASES = {
    "an unprotected service's own": (step("status/401", serviceName="open"), {}, 401),
    "a URL's, which no grant would mend": (step("agent"), {}, 401),
    "an agent's, for want of a grant": (step("agent", serviceName="ungranted"), {}, 500),
    "an agent's, for the caller's key": (step("agent", serviceName="ungranted"), CALLERS_KEY, 401),
    "for the graph's key": (step("status/401", serviceName="granted"), {}, 500),
    "for the graph's key, sent in place of the caller's": (step("status/401", serviceName="granted"), CALLERS_KEY, 500),
}


async def agent(*_):
    presented([])


@pytest.mark.parametrize(("called", "headers", "status"), CASES.values(), ids=list(CASES))
@on_uvloop
async def test_a_401_is_passed_on_unless_a_grant_would_mend_it(peers, tmp_path, called, headers, status):
    (tmp_path / "granted").write_text("revoked-key")
    models = Models()
    models.handlers["agent"] = agent
    settings = {"options": {"step_keys_dir": str(tmp_path)}, "environment": {"PROPAGATE_HEADERS": "Authorization"}}
    router = await start_router(peers, graph(node("Sequence", called)), models, **settings)

    response = await router.post("/", headers=headers)

    assert (response.status_code, "takes no key that the graph has" in response.text) == (status, status == 500)
