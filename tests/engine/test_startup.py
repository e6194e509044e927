"""What a question loads before it answers."""

import importlib.util

from tests.engine.stores import run, stored
from tests.support import ROOT, python

REPORT_FROM_SLICES = """
import sys
from otel_stall.analysis.engine import duck
from otel_stall.cli.main import main

duck.SMALL_BYTES = 0
main(["report", "--store", "store"], standalone_mode=False)
print("pandas" in sys.modules)
"""


def test_a_later_report_does_not_wait_for_pandas_to_load(tmp_path):
    assert importlib.util.find_spec("pandas")
    stored(tmp_path / "store", run("one", "aaa", outcome="failure"))
    _, later = (python(ROOT, tmp_path, "-c", REPORT_FROM_SLICES) for _ in range(2))
    assert "Stall rate" in later
    assert later.endswith("False\n")
