"""A fixture or hook defined in tests/harness applies to every test."""

import gc
import os
import sys
from pathlib import Path

import pytest

from serving.startup import lasting_objects

# Cloud SDKs look for credentials at the instance metadata address unless told not to.
os.environ |= {"AWS_EC2_METADATA_DISABLED": "true", "NO_GCE_CHECK": "true"}

# Numerical libraries start a thread for each core, and those spin when the cores are busy.
os.environ |= {"OMP_NUM_THREADS": "1", "OPENBLAS_NUM_THREADS": "1"}

# Container images often turn bytecode off. Each of the many processes that tests start would then compile Salver anew.
os.environ.pop("PYTHONDONTWRITEBYTECODE", None)
sys.dont_write_bytecode = False

gc.set_threshold(20_000)

pytest.register_assert_rewrite("tests.harness")
pytest_plugins = [
    f"tests.harness.{path.stem}"
    for path in sorted(Path(__file__).with_name("harness").glob("*.py"))
    if "@pytest.fixture" in (source := path.read_text()) or "def pytest_" in source
]


@pytest.hookimpl(wrapper=True)
def pytest_collection():
    with lasting_objects():
        return (yield)
