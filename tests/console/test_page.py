"""The console in Chromium, on an API server with no manager, so that each test writes the status that it needs."""

from urllib.parse import urlsplit

import pytest

from salver.local.ports import free_port
from tests.console.pods import READY, trained_model
from tests.harness.browser import expect
from tests.harness.console import run_console
from tests.harness.graphs import call, graph, node
from tests.harness.manager import sklearn_service
from tests.harness.viewers import viewer

pytestmark = pytest.mark.browser

MARKUP = '<img src=x onerror="document.title=1"><b>bold</b>'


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


def test_back_returns_to_the_first_view(console, page, put):
    for name in ("first", "second"):
        put(sklearn_service(name))
    page.goto(console)
    opening = page.inner_text("h1")

    page.locator("#list a:not([aria-current])").first.click()
    expect(page.locator("h1")).not_to_have_text(opening)
    page.go_back()

    expect(page.locator("h1")).to_have_text(opening)


def test_more_tabs_than_a_browser_has_connections(console, browser, put, echo):
    put(sklearn_service("tabbed"), READY | {"url": echo})
    with browser.new_context() as window:
        tab = window.new_page()
        tab.goto(f"{console}#InferenceService/default/tabbed")
        # What each further tab would hold open, at a fraction of a tab's cost.
        tab.evaluate("""async () => {
            const { followOverview } = await import("/static/updates.js");
            await Promise.all(Array.from({ length: 8 }, () => new Promise((heard) => followOverview(heard, () => {}))));
        }""")

        tab.get_by_role("button", name="Send").click()
        expect(tab.locator("output pre")).to_contain_text("/v1/models/tabbed:predict")


def test_a_parents_models_and_memory(console, page, put):
    parent = sklearn_service("zoo")
    parent["spec"]["predictor"]["model"] = {
        "modelFormat": {"name": "sklearn"},
        "resources": {"limits": {"memory": "1Gi"}},
    }
    put(parent)
    put(trained_model("cat", "zoo", "256Mi", labels={"serving.kserve.io/trainedmodel-allocated": "zoo"}))
    put(trained_model("whale", "zoo", "2Gi"))
    page.goto(f"{console}#InferenceService/default/zoo")

    expect(page.locator(".models td:nth-child(4)")).to_have_text(["256 MiB", "2 GiB"])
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
    put(trained_model("stepped", "herd", framework="onnx"))
    put(graph(node("Sequence", {"serviceName": "stepped"}), name="modelled"))
    page.goto(f"{console}#InferenceGraph/default/modelled")

    expect(page.locator(".step .note")).to_have_text(["onnx · in herd"])
    page.locator("a.step").click()
    expect(page.locator(".heading p")).to_have_text("TrainedModel in default")


def test_a_stopped_step_is_said_in_words(console, page, put):
    put(sklearn_service("resting", annotations={"serving.kserve.io/stop": "true"}))
    put(graph(node("Sequence", {"serviceName": "resting"}), name="halted"))
    page.goto(f"{console}#InferenceGraph/default/halted")

    expect(page.locator(".step .note")).to_have_text("Stopped · sklearn")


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


def test_the_body_chooses_the_path_until_the_user_writes_one(console, page, put, echo):
    put(sklearn_service("routed"), READY | {"url": echo})
    page.goto(f"{console}#InferenceService/default/routed")
    body, path, answer = page.get_by_label("Request body"), page.get_by_label("Path"), page.locator("output pre")

    body.fill('{"messages": []}')
    expect(path).to_have_value("/v1/chat/completions")
    body.fill('{"inputs": [{"datatype": "FP32"}]}')
    body.press("Control+Enter")
    expect(answer).to_contain_text("/v2/models/routed/infer None")

    path.fill("own/a%2Fb?x=1&y=../é z")
    body.fill('{"instances": []}')
    body.press("Control+Enter")
    expect(answer).to_contain_text("/own/a%2Fb?x=1&y=../%C3%A9%20z None")


def test_the_keyboard_keeps_its_place_and_a_phone_shows_the_broken_link(console, page, put):
    put(sklearn_service("typed"), failed("none lists sklearn"))
    put(graph(node("Sequence", {"serviceName": "typed"}), name="typed"))
    page.set_viewport_size({"width": 375, "height": 667})
    page.goto(f"{console}#InferenceService/default/typed")
    expect(page.locator(".track .broken")).to_be_in_viewport(ratio=1)
    assert page.evaluate("document.documentElement.scrollWidth") == 375

    page.keyboard.press("Tab")
    expect(page.get_by_text("Skip to the details")).to_be_focused()
    page.keyboard.press("Enter")
    expect(page.locator("main")).to_be_focused()
    expect(page.locator("h1")).to_have_text("typed")

    page.goto(f"{console}#InferenceGraph/default/typed")
    page.locator("a.step").focus()
    put(sklearn_service("typed"), READY | {"modelStatus": None})
    expect(page.locator("a.step.ok")).to_be_focused()

    row = page.locator('#list [href$="InferenceService/default/typed"]')
    row.focus()
    put(sklearn_service("typed"), failed("and so its row moves up"))
    expect(row).to_contain_text("NoSupportingRuntime")
    expect(row).to_be_focused()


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
    expect(page.locator("#notices code")).to_have_text(f"salver console --port {urlsplit(url).port}")


def test_one_broken_model_among_hundreds(server, console, page, put):
    parent = sklearn_service("crowd")
    parent["spec"]["predictor"]["model"] = {"modelFormat": {"name": "sklearn"}}
    put(parent)
    for number in range(200):
        server.kube.create(trained_model(f"m{number:03}", "crowd"))
    put(trained_model("well", "crowd"))
    put(trained_model("zzz", "crowd"), {"conditions": [{"type": "Ready", "status": "False", "reason": "LoadFailed"}]})
    page.goto(f"{console}#InferenceService/default/crowd")
    names, models = page.locator(".models td a"), page.get_by_label("Find models")

    expect(page.locator("#list [aria-current] .note")).to_have_text("1 of 202 Not Ready")
    expect(page.locator("#list [aria-current] + a .name")).to_have_text("zzz")
    expect(page.locator(".finder .count")).to_have_text(["1 Not Ready", "200 Waiting", "1 Ready"])
    expect(names.first).to_have_text("zzz")
    while (more := page.locator("main .more")).count():
        more.click()
    expect(names).to_have_count(202)

    for words, found in {"ready": "well", "Not Ready": "zzz", "loadfail": "zzz", "waiting m199": "m199"}.items():
        models.fill(words)
        expect(names).to_have_text([found])
    page.locator(".finder .count", has_text="1 Ready").click()
    expect(names).to_have_text(["well"])
    page.get_by_label("Filter").fill("crowd ready")
    expect(page.locator("#list .name")).to_have_text(["crowd", "well"])
