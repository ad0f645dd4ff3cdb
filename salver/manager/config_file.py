"""The `--config` file: a versioned document whose keys set the same options as the flags."""

import difflib
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Annotated, Any

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, PlainValidator, ValidationError
from pydantic_core import ErrorDetails

from salver.manager.options import PERIOD
from serving.flags import ADDRESS, PORT, POSITIVE, Address, Value
from serving.text import decode_text
from serving.yaml.position import FileError

API_VERSION = "config.salver.dev/v1"
KIND = "Configuration"

_EXPECTED = {
    "string_type": "a string",
    "bool_type": "true or false",
    "float_type": "a number",
    "list_type": "a list",
    "dict_type": "a mapping",
}


def _like_flag(value: Value[Any]) -> PlainValidator:
    def parse(found: object) -> object:
        if type(found) not in (str, int):  # Not isinstance, to which a boolean is a number.
            raise ValueError(f"expected a value of type {value.name}")
        return value.parse(str(found))

    return PlainValidator(parse)


_Text = Annotated[str, Field(title="text")]
_Boolean = Annotated[bool, Field(title="boolean")]
_Positive = Annotated[int, _like_flag(POSITIVE), Field(title=POSITIVE.name)]
_Period = Annotated[float, _like_flag(PERIOD), Field(title=PERIOD.name)]
_Address = Annotated[Address | None, _like_flag(ADDRESS), Field(title=ADDRESS.name)]


def _key(path: str, description: str | None = None, **more: Any) -> Any:
    """Only a key that has no flag needs a description. The defaults are those of `Options`."""
    return Field(None, alias=path, description=description, **more)


class ConfigFile(BaseModel):
    """Each field is named for the option that it sets, and its alias is its path in the file."""

    model_config = ConfigDict(strict=True, extra="forbid", frozen=True, defer_build=True)

    namespace: _Text = _key(
        "namespace", "The home of the ConfigMap, Lease, Secret and Service. Default: $POD_NAMESPACE, or kserve."
    )
    webhook_host: _Text = _key("webhook.host")
    webhook_port: Annotated[int, _like_flag(PORT)] = _key("webhook.port", title=PORT.name)
    webhook_cert_dir: _Text = _key("webhook.certDir")
    metrics_addr: _Address = _key("metrics.bindAddress")
    health_probe_addr: _Address = _key("health.healthProbeBindAddress")
    pprof_bind_address: _Address = _key("pprofBindAddress")
    leader_elect: _Boolean = _key("leaderElection.leaderElect")
    leader_elect_resource_name: _Text = _key("leaderElection.resourceName")
    leader_elect_resource_namespace: _Text = _key("leaderElection.resourceNamespace")
    leader_elect_lease_duration: _Period = _key("leaderElection.leaseDuration")
    leader_elect_renew_deadline: _Period = _key("leaderElection.renewDeadline")
    leader_elect_retry_period: _Period = _key("leaderElection.retryPeriod")
    concurrency: dict[str, _Positive] = _key(
        "controller.groupKindConcurrency",
        "Workers for one kind, such as `InferenceService.serving.kserve.io: 20`.",
        title="map of integers",
    )
    cache_sync_timeout: _Period = _key("controller.cacheSyncTimeout")
    kube_client_qps: float = _key("clientConnection.qps", title="number")
    kube_client_burst: _Positive = _key("clientConnection.burst")
    manage_certificates: _Boolean = _key(
        "internalCertManagement.enable", "Make and rotate the webhook certificate unless one is mounted. Default: true."
    )
    webhook_service_name: _Text = _key(
        "internalCertManagement.webhookServiceName",
        "The Service that it is made for. Default: kserve-webhook-server-service.",
    )
    webhook_secret_name: _Text = _key(
        "internalCertManagement.webhookSecretName", "The Secret that holds it. Default: kserve-webhook-server-cert."
    )
    frameworks: Annotated[list[str], AfterValidator(tuple)] = _key(
        "integrations.frameworks", "The parts of the manager to run. Default: all.", title="list of names"
    )
    feature_gates: Annotated[dict[str, bool], AfterValidator(lambda gates: tuple(gates.items()))] = _key(
        "featureGates", title="map of booleans"
    )


_KEYS = [str(field.alias) for field in ConfigFile.model_fields.values()]
_SECTIONS = {key.partition(".")[0] for key in _KEYS if "." in key}


def read_config_file(path: Path) -> tuple[dict[str, Any], list[str]]:
    """The options that the file sets, and everything that is wrong with it."""
    from serving.yaml.tree import parse_values  # A manager without a file need not hold the parser.

    try:
        documents = parse_values(str(path), decode_text(path.read_bytes()))
    except FileError as error:
        return {}, [str(error)]
    except (OSError, UnicodeError) as error:
        return {}, [f"{path}: {error}"]
    if len(documents) != 1 or not isinstance(document := documents[0], dict):
        return {}, [f"{path}: expected one document, with apiVersion {API_VERSION} and kind {KIND}"]

    header = {"apiVersion": API_VERSION, "kind": KIND}
    problems = [f"{key}: expected {value}" for key, value in header.items() if document.pop(key, None) != value]
    given = {key: value for key, value in _flatten(document) if value is not None or key not in _KEYS}
    try:
        config = ConfigFile.model_validate(given)
    except ValidationError as invalid:
        errors = sorted(invalid.errors(), key=lambda error: list(given).index(str(error["loc"][0])))
        problems += [f"{'.'.join(map(str, error['loc']))}: {_cause(error)}" for error in errors]
        # The rest is still wanted, so that its contradictions are reported in the same run.
        wrong = {error["loc"][0] for error in errors}
        config = ConfigFile.model_validate({key: given[key] for key in given.keys() - wrong})
    options = {name: getattr(config, name) for name in config.model_fields_set}
    return options, [f"{path}: {problem}" for problem in problems]


def _flatten(document: Mapping[str, Any]) -> Iterator[tuple[str, Any]]:
    for key, value in document.items():
        if key in _SECTIONS and isinstance(value, dict | None):
            yield from ((f"{key}.{inner}", item) for inner, item in (value or {}).items())
        else:
            yield key, value


def _cause(error: ErrorDetails) -> str:
    if error["type"] in _EXPECTED:
        return f"expected {_EXPECTED[error['type']]}"
    if error["type"] != "extra_forbidden":
        return error["msg"].removeprefix("Value error, ")
    if (key := str(error["loc"][0])) in _SECTIONS:
        return "expected a mapping"
    similar = difflib.get_close_matches(key, [*_KEYS, *_SECTIONS], n=1)
    return "unknown field" + (f"; did you mean {similar[0]}?" if similar else "")
