import json

import pytest

from configmap.config import load_config
from configmap.decoding import ConfigError
from configmap.duration import parse_duration
from tests.harness.manager import parse_config

QUANTITIES = {"cpuRequest": "100m", "cpuLimit": "1", "memoryRequest": "100Mi", "memoryLimit": "1Gi"}


def test_names_match_in_any_case_and_null_or_empty_means_the_default():
    config = parse_config(
        {
            "ingress": '{"INGRESSGATEWAY": "a/b", "urlScheme": "", "ingressDomain": null, "localGatewayService": "l"}',
            "credentials": '{"S3": {"s3accesskeyidname": "ID"}, "unknown": 1}',
            "router": json.dumps(QUANTITIES | {"image": "r", "headers": {"Propagate": ["a"]}}),
            "_example": "not JSON",
        }
    )
    ingress = config.ingress
    assert (ingress.ingress_gateway, ingress.url_scheme, ingress.ingress_domain) == ("a/b", "http", "example.com")
    assert ingress.knative_local_gateway_service == "l"
    assert config.credentials.s3.s3_access_key_id_name == "ID"
    assert config.router.propagated_headers is None


ERRORS = {
    "a missing value": ("deploy", '{\n  "a":\n}', "key deploy, line 3, column 1: invalid JSON"),
    # Python points at the brace until 3.12, and then at the comma.
    "a trailing comma": ("deploy", '{\n  "a": 1,}', "key deploy, line 2, column (9|10): invalid JSON"),
    "null": ("agent", "null", "key agent, line 1, column 1: must be a JSON object"),
    "empty": ("logger", " ", "is empty"),
    "a number for a string": (
        "batcher",
        '{\n "MaxBatchSize": 32}',
        "maxBatchSize, line 2, column 18: must be a string",
    ),
    "a string for a switch": ("security", '{"autoMountServiceAccountToken": "true"}', "must be true or false"),
    "inside a list": ("multiNode", '{"customGPUResourceTypeList": ["a", 3]}', r"List\[1\], line 1, column 37"),
    "a bad quantity": ("opentelemetryCollector", '{"resource": {"cpuLimit": "1 core"}}', "resource.cpuLimit.*quantity"),
    "a missing quantity": ("agent", '{"image": "a"}', "field cpuRequest.*is required"),
    "an unknown mode": ("deploy", '{"defaultDeploymentMode": "Raw"}', "must be Standard, Knative or ModelMesh"),
    "no mode": ("deploy", "{}", "defaultDeploymentMode.*is required"),
    "no gateway": ("ingress", "{}", "ingressGateway.*is required"),
    "a path without a domain": ("ingress", '{"ingressGateway": "a", "pathTemplate": "/a"}', "field ingressDomain"),
    "a bad template": (
        "ingress",
        '{"ingressGateway": "a", "domainTemplate": "{{ .Name"}',
        "domainTemplate.*missing }}",
    ),
    "Gateway API without a Gateway": ("ingress", '{"ingressGateway": "a", "enableGatewayApi": true}', "kserveIngress"),
    "a misspelt field of ours": ("salver", '{"routng": "istio"}', "field routng.*not a known field"),
    "endless nesting": ("salver", "[" * 100_000, "invalid JSON"),
}


@pytest.mark.parametrize(("key", "text", "message"), ERRORS.values(), ids=list(ERRORS))
def test_error_names_key_field_and_position(key, text, message):
    with pytest.raises(ConfigError, match=message):
        parse_config({key: text})


def test_bad_key_keeps_its_last_good_value_while_the_others_change():
    before = parse_config({"deploy": '{"defaultDeploymentMode": "Serverless"}'})

    after, errors = load_config({"deploy": "{", "salver": "{", "service": '{"serviceClusterIPNone": true}'}, before)

    assert [error.key for error in errors] == ["deploy", "salver"]
    assert after.deploy.default_deployment_mode == "Knative"
    assert not after.has("salver")
    assert after.service.service_cluster_ip_none


def test_key_that_was_never_good_fails_only_its_readers():
    config, _ = load_config({"logger": "{", "service": "{"})
    assert not config.service.service_cluster_ip_none
    assert config.deploy.default_deployment_mode == "Standard"
    assert "modelFormat" in config.inference_service.disallowed_annotations
    with pytest.raises(ConfigError, match="key logger"):
        _ = config.logger
    with pytest.raises(ConfigError, match="key agent: is missing"):
        _ = config.agent.resources


def test_derived_settings():
    rollout = {"defaultRollout": {"maxSurge": "1", "maxUnavailable": "10%"}}
    documents = {
        "deploy": {"defaultDeploymentMode": "Standard", "deploymentRolloutStrategy": rollout},
        "explainers": {"art": {"image": "art", "defaultImageVersion": "1"}},
        "inferenceService": {"explainers": {"art": {"defaultImageVersion": "2"}}},
        "autoscaler": {"scaleUpStabilizationWindowSeconds": "soon", "scaleDownStabilizationWindowSeconds": "300"},
        "storageInitializer": QUANTITIES | {"enableOciModelSupport": True},
    }
    config = parse_config({key: json.dumps(document) for key, document in documents.items()})

    figures = config.deploy.deployment_rollout_strategy.default_rollout.rolling_update
    assert figures == {"maxSurge": 1, "maxUnavailable": "10%"}
    assert (config.art.image, config.art.default_image_version) == ("art", "2")
    assert config.autoscaler.stabilization_windows == {"scaleDown": 300}
    assert config.storage_initializer.oci_mode == "modelcar"


@pytest.mark.parametrize(("text", "seconds"), [("0", 0), ("1h1m1.5s", 3661.5), ("-250ms", -0.25), (".5m", 30)])
def test_duration(text, seconds):
    assert parse_duration(text) == pytest.approx(seconds)


@pytest.mark.parametrize("text", ["", "5", "1d", "s", "1s ", "1s\n", "9999999h"])
def test_not_a_duration(text):
    with pytest.raises(ValueError, match="is not a duration"):
        parse_duration(text)
