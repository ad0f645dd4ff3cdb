import pytest

from tests.harness.capacity import Site


@pytest.fixture
def site(shared, manager, kube):
    """It needs `shared`, for the real CRDs of those systems."""
    return Site(manager, kube.namespace)
