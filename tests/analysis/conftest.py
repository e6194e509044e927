import pytest

from otel_stall.analysis import Fleet
from tests.analysis.fleets import hostile_fleet, small_fleet


@pytest.fixture(scope="session")
def small(tmp_path_factory):
    return small_fleet(tmp_path_factory.mktemp("small"))


@pytest.fixture(scope="session")
def fleet(small):
    with Fleet(small) as opened:
        yield opened


@pytest.fixture(scope="session")
def hostile(tmp_path_factory):
    return hostile_fleet(tmp_path_factory.mktemp("hostile"))
