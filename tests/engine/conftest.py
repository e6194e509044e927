import contextlib

import pytest

from otel_stall.analysis.engine import duck
from tests.engine import servers
from tests.support import missing


@pytest.fixture(autouse=True)
def user_cache(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "user-cache"))
    return tmp_path / "user-cache"


@pytest.fixture
def sliced(monkeypatch):
    """Small stores are treated as large ones are."""
    monkeypatch.setattr(duck, "SMALL_BYTES", 0)


@pytest.fixture(scope="session")
def s3_server(tmp_path_factory):
    if not servers.find_weed():
        missing(servers.WEED_ADVICE)
    with contextlib.closing(servers.S3(tmp_path_factory.mktemp("s3"))) as server:
        yield server


@pytest.fixture
def s3(s3_server, monkeypatch):
    for name, value in s3_server.environment.items():
        monkeypatch.setenv(name, value)
    monkeypatch.delenv("AWS_SESSION_TOKEN", raising=False)
    return s3_server
