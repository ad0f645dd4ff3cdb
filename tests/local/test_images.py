"""What stands in for an image, and what is installed for it."""

import pytest
from packaging.requirements import Requirement

from salver.local.node.images import image_of

SERVER = {"image": "salver/model-server:0.1.0"}
MLSERVER = {"image": "docker.io/seldonio/mlserver:1.7.1"}
MLFLOW = MLSERVER | {"env": [{"name": "MLSERVER_MODEL_IMPLEMENTATION", "value": "mlserver_mlflow.MLflowRuntime"}]}
COMMAND = {"command": ["python", "main.py"]}

CASES = {
    "a predictor has no SDK": (SERVER, {"skops", "cloudpickle"}),
    "a command on the same image has it": (SERVER | COMMAND, {"skops", "cloudpickle", "kserve"}),
    "MLServer is itself": (MLSERVER, {"mlserver"}),
    "but not for MLflow": (MLFLOW, {"skops", "cloudpickle"}),
    "unless a command asks for it": (MLFLOW | COMMAND, {"mlserver"}),
}


def needs(container):
    return [Requirement(line) for line in image_of(container).requirements.listed()]


@pytest.mark.parametrize(("container", "expected"), CASES.values(), ids=list(CASES))
def test_what_a_container_gets(container, expected):
    assert {needed.name for needed in needs(container)} & {"skops", "cloudpickle", "kserve", "mlserver"} == expected


@pytest.mark.parametrize(("container", "allowed"), [(SERVER, True), (SERVER | COMMAND, False)])
def test_pandas_3_is_kept_from_the_sdk_alone(container, allowed):
    assert ["3.0.0" in needed.specifier for needed in needs(container) if needed.name == "pandas"] == [allowed]
