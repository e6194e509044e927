import pytest

from tests.collector.parts import Backend
from tests.serve.process import Serve

TOKEN = "s3cret"


@pytest.fixture
def serve(tmp_path):
    with Serve(tmp_path / "store", "--compact-every", "0", environment={"STALL_TOKEN": TOKEN}) as running:
        yield running


@pytest.fixture
def backend():
    with Backend() as running:
        yield running


@pytest.fixture
def ends(serve, backend):
    """The variables that point a config at this test's own servers."""
    return {"STALL_ENDPOINT": serve.url, "STALL_TOKEN": TOKEN, "BACKEND_ENDPOINT": backend.url}
