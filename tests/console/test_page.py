"""The console in Chromium, on an API server with no manager, so that each test writes the status that it needs."""

import pytest

from salver.local.ports import free_port
from tests.harness.browser import expect
from tests.harness.console import run_console
from tests.harness.graphs import call, graph, node
from tests.harness.manager import sklearn_service
from tests.harness.viewers import viewer

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'
READY = {"conditions": [{"type": "Ready", "status": "True"}]}


def failed(message):
    return {
        "conditions": [{"type": "Ready", "status": "False", "reason": "NoSupportingRuntime"}],
        "modelStatus": {
            "transitionStatus": "InvalidSpec",
            "lastFailureInfo": {"reason": "NoSupportingRuntime", "message": message},
        },
    }


def test_the_page_follows_the_cluster_and_loads_nothing_from_elsewhere(server, console, page, put):
    requests = []
    page.on("request", lambda request: requests.append(request.url))
    page.goto(f"{console}#InferenceService/default/live")
    expect(page.locator("#connection")).to_have_text("Live")

    put(sklearn_service("live"), failed("none lists sklearn"))
    expect(page.locator(".heading .badge")).to_have_text("Not Ready")
    expect(page.locator(".track .broken")).to_contain_text("runtime")
    expect(page.locator(".cause")).to_contain_text("none lists sklearn")
    page.get_by_label("Request body").fill("half typed")

    put(sklearn_service("live"), READY | {"modelStatus": None})
    expect(page.locator(".heading .badge")).to_have_text("Ready")
    expect(page.locator(".cause")).to_have_count(0)
    expect(page.get_by_label("Request body")).to_have_value("half typed")

    server.kube.delete("InferenceService", "live")
    expect(page.locator(".empty")).to_be_visible()
    assert [url for url in requests if not url.startswith(console)] == []


def test_a_traffic_split(console, page, put):
    traffic = [
        {"revisionName": "split-2", "latestRevision": True, "percent": 10},
        {"revisionName": "split-1", "tag": "prev", "percent": 90},
    ]
    put(
        sklearn_service("split"),
        READY | {"url": "http://split.example.com", "components": {"predictor": {"traffic": traffic}}},
    )
    page.goto(console)
    page.get_by_label("Filter").fill("spl")
    expect(page.locator("#list .note")).to_have_text(["10 / 90"])
    page.locator("#list a").click()

    expect(page.locator(".legend li")).to_have_text(["10%split-2latest", "90%split-1prev"])


def test_a_parents_models_and_memory(console, page, put):
    parent = sklearn_service("zoo")
    parent["spec"]["predictor"]["model"] = {
        "modelFormat": {"name": "sklearn"},
        "resources": {"limits": {"memory": "1Gi"}},
    }
    put(parent)
    for name, memory, labels in (
        ("cat", "256Mi", {"serving.kserve.io/trainedmodel-allocated": "zoo"}),
        ("whale", "2Gi", {}),
    ):
        spec = {
            "inferenceService": "zoo",
            "model": {"storageUri": "s3://b/m", "framework": "sklearn", "memory": memory},
        }
        head = {"apiVersion": "serving.kserve.io/v1alpha1", "kind": "TrainedModel"}
        put(head | {"metadata": {"name": name, "labels": labels}, "spec": spec})
    page.goto(f"{console}#InferenceService/default/zoo")

    expect(page.locator("td:nth-child(3)")).to_have_text(["256 MiB", "2 GiB"])
    expect(page.get_by_text("256 MiB of 1 GiB is claimed")).to_be_visible()
    page.locator("td a", has_text="cat").click()
    expect(page.locator(".heading p")).to_have_text("TrainedModel in default")


def test_a_graph_is_drawn_even_with_a_cycle_and_a_missing_node(console, page, put):
    put(sklearn_service("drawn"))
    root = node("Switch", {"nodeName": "split", "condition": "a"}, {"nodeName": "constructor", "condition": "@this"})
    split = node(
        "Splitter",
        {"serviceName": "drawn", "weight": 70},
        {"serviceUrl": "http://me:hunter2@host/x", "weight": 20},
        {"nodeName": "root", "weight": 10},
    )
    put(graph(root, name="loop", split=split))
    page.goto(f"{console}#InferenceGraph/default/loop")

    expect(page.locator(".frame text")).to_have_text(["Switch root", "Splitter split"])
    expect(page.locator(".label title")).to_have_text(["a", "70%", "20%", "10%", "otherwise"])
    expect(page.locator(".step .note")).to_have_text(["sklearn", "URL", "Switch node", "no such node"])
    assert "hunter2" not in page.content()
    page.locator("a.step.ok").click()
    expect(page.locator("h1")).to_have_text("drawn")


def test_a_step_that_names_a_model_leads_to_it(console, page, put):
    source = {"storageUri": "s3://b/m", "framework": "onnx", "memory": "1Mi"}
    head = {"apiVersion": "serving.kserve.io/v1alpha1", "kind": "TrainedModel", "metadata": {"name": "stepped"}}
    put(head | {"spec": {"inferenceService": "herd", "model": source}})
    put(graph(node("Sequence", {"serviceName": "stepped"}), name="modelled"))
    page.goto(f"{console}#InferenceGraph/default/modelled")

    expect(page.locator(".step .note")).to_have_text(["onnx · in herd"])
    page.locator("a.step").click()
    expect(page.locator(".heading p")).to_have_text("TrainedModel in default")


def test_users_text_stays_text(console, page, put, echo):
    service = sklearn_service("hostile")
    service["spec"]["predictor"]["model"]["modelFormat"]["name"] = MARKUP
    put(service, failed(MARKUP) | {"url": echo})
    put(graph(node("Switch", call(name=MARKUP, condition=MARKUP), {"serviceName": "hostile"}), name="hostile"))

    page.goto(f"{console}#InferenceGraph/default/hostile")
    expect(page.locator(".label title")).to_have_text(MARKUP)
    page.locator("a.step").click()
    expect(page.locator(".heading dl")).to_contain_text(MARKUP)
    expect(page.locator(".cause pre")).to_have_text(MARKUP)
    page.get_by_label("Request body").fill(MARKUP)
    page.get_by_role("button", name="Send").click()
    expect(page.locator("output pre")).to_contain_text(MARKUP)

    expect(page.locator("img[src=x]")).to_have_count(0)


def test_a_prediction_goes_to_the_status_url_without_the_users_credentials(console, page, put, echo):
    put(
        sklearn_service("tried", annotations={"salver.dev/sample-request": '{"instances": [1]}'}), READY | {"url": echo}
    )
    page.goto(f"{console}#InferenceService/default/tried")
    expect(page.get_by_label("Path")).to_have_value("/v1/models/tried:predict")

    page.get_by_role("button", name="Send").click()
    expect(page.locator("output pre")).to_have_text('/v1/models/tried:predict None {"instances": [1]}')

    put(sklearn_service("tried"), {"url": f"http://127.0.0.1:{free_port()}"})
    page.get_by_role("button", name="Send").click()
    expect(page.locator("output")).to_contain_text("No answer from http://127.0.0.1:")


def test_a_protected_service_takes_a_key_that_is_not_kept(console, page, put, echo):
    put(sklearn_service("unlocked"), READY | {"url": echo})
    put(sklearn_service("locked", annotations={"salver.dev/auth-secret": "keys"}), READY | {"url": echo})
    urls = []
    page.on("request", lambda request: urls.append(request.url))
    page.goto(f"{console}#InferenceService/default/locked")
    key = page.get_by_label("Key", exact=True)

    key.fill(" s3cret%é+ ")
    page.get_by_role("button", name="Send").click()
    expect(page.locator("output pre")).to_contain_text(f"Bearer {'s3cret%é+'.encode().decode('latin-1')} ")
    assert [url for url in [*urls, page.url] if "s3cret" in url] == []
    assert page.evaluate("localStorage.length + sessionStorage.length + document.cookie.length") == 0

    page.goto(f"{console}#InferenceService/default/unlocked")
    expect(page.locator("h1")).to_have_text("unlocked")
    expect(key).to_be_hidden()
    page.go_back()
    expect(key).to_be_visible()
    expect(key).to_have_value("")


def test_a_missing_secret_is_shown_with_its_fix(console, page, put):
    lack = {"status": "False", "reason": "SecretNotFound", "message": "There is no Secret absent."}
    service = sklearn_service("keyless", annotations={"salver.dev/auth-secret": "absent"})
    put(service, {"conditions": [{"type": type_, **lack} for type_ in ("Ready", "KeysEnforced")]})

    page.goto(f"{console}#InferenceService/default/keyless")

    expect(page.locator(".track .broken")).to_contain_text("keys")
    expect(page.locator(".cause")).to_contain_text("salver keys create inferenceservice/keyless")


def test_a_user_with_few_rights_is_told_what_is_not_shown(server, page, put):
    put(sklearn_service("narrow"), failed("none lists sklearn"))
    kubeconfig = server.kubeconfig_for("default", viewer(server.kube, "narrow", ["inferenceservices"]))

    with run_console(kubeconfig, "-n", "default") as url:
        page.goto(f"{url}#InferenceService/default/narrow")
        expect(page.locator("#notices")).to_contain_text("You may not list inferencegraphs in namespace default")
        expect(page.locator(".cause")).to_contain_text("none lists sklearn")
        expect(page.locator(".unseen-note")).to_have_text("Could not read: deployments, pods.")

    expect(page.locator("#connection")).to_have_text("Disconnected")
