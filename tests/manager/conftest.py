import pytest

from tests.harness.manager import install_settings


@pytest.fixture
def server(bare_cluster):
    """An API server with all that a manager needs to serve scikit-learn, for tests that start their own."""
    install_settings(bare_cluster.server, only_format="sklearn")
    return bare_cluster.server


@pytest.fixture
def tenant(server, namespace):
    """A client for a new namespace on that server."""
    return server.kube.within(namespace)
