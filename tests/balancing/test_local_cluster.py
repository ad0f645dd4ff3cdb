"""The example, from OpenAI's client through the gateway to llama.cpp."""

import random
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from itertools import count

import httpx
import pytest

from benchmarks.prefix_routing.workloads import words
from tests.harness.kube import load_yaml
from tests.harness.local_cluster import EXAMPLES
from tests.harness.scraping import samples_in
from tests.harness.waiting import wait_for

pytestmark = [pytest.mark.language_model, pytest.mark.timeout(1800)]


def test_a_prefix_is_processed_once_its_tokens_are_counted_and_pods_roll_without_a_failure(
    local_cluster, kube, tmp_path
):
    from openai import OpenAI

    from benchmarks.harness.llama import tiny_gguf

    def pods():
        return [pod["metadata"]["name"] for pod in kube.list("Pod")]

    def metric(name):
        pages = (http.get(f"http://{pod['status']['podIP']}:9480/metrics").text for pod in kube.list("Pod"))
        return [each for page in pages for each in samples_in(page) if each.name == name]

    def total(name):
        return sum(each.value for each in metric(name) if each.labels == {"model": "helper", "caller": "alice"})

    def ask(topic, **options):
        turns = {"system": words(random.Random(topic), 600), "user": str(next(questions))}
        messages = [{"role": role, "content": text} for role, text in turns.items()]
        return client.chat.completions.create(model="helper", messages=messages, max_tokens=5, **options)

    http = httpx.Client(trust_env=False)
    (service,), questions = load_yaml((EXAMPLES / "load-balancing.yaml").read_text()), count(100)
    service["spec"]["predictor"]["model"]["storageUri"] = f"file://{tiny_gguf(tmp_path / 'm.gguf')}"
    service["metadata"]["annotations"]["salver.dev/auth-secret"] = "team"
    secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "team"}, "stringData": {"alice": "alice-key"}}
    local_cluster.up([secret, service], kube.namespace)
    wait_for(lambda: [each.value for each in metric("salver_balancer_pods")] == [2, 2])
    url = f"{local_cluster.gateway_url}/serving/{kube.namespace}/helper/v1".replace("127.0.0.1", "localhost")
    client = OpenAI(base_url=url, api_key="alice-key", max_retries=0, http_client=http)

    usages = [ask(topic).usage for _ in range(3) for topic in range(5)]
    assert [each.prompt_tokens_details.cached_tokens > 600 for each in usages] == [False] * 5 + [True] * 10
    assert sorted(each.value for each in metric("salver_balancer_served_total")) == [6, 9]
    assert total("salver_cached_tokens_total") == sum(each.prompt_tokens_details.cached_tokens for each in usages)

    assert len("".join(chunk.choices[0].delta.content or "" for chunk in ask(0, stream=True))) == 5
    wait_for(lambda: total("salver_time_to_first_token_seconds_count") == 1)
    assert (total("salver_prompt_tokens_total"), total("salver_output_tokens_total")) == (
        16 * usages[0].prompt_tokens,
        16 * 5,
    )

    old, lengths = set(pods()), Counter()
    service["spec"]["predictor"]["model"]["env"] = [{"name": "AGAIN", "value": "yes"}]
    kube.apply(service)
    with ThreadPoolExecutor(3) as threads:

        def rolled():
            lengths.update(len(answer.choices[0].message.content) for answer in threads.map(ask, range(6)))
            return old.isdisjoint(pods())

        wait_for(rolled, 240)
    assert set(lengths) == {5}
