import pytest

from tests.serve.process import Serve


@pytest.fixture
def store(tmp_path):
    return tmp_path / "store"


@pytest.fixture
def serve(store):
    with Serve(store, "--compact-every", "0") as running:
        yield running
