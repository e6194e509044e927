"""Helpers that tests of every area share."""

import json
import os
from pathlib import Path

import pytest
from click.testing import CliRunner

from otel_stall.cli.main import main

ROOT = Path(__file__).resolve().parent.parent


def missing(part):
    """Skip the test for a part that this machine lacks. CI has every part, so there it is a failure."""
    __tracebackhide__ = True
    if os.environ.get("CI"):
        pytest.fail(f"CI lacks {part}", pytrace=False)
    pytest.skip(f"needs {part}", allow_module_level=True)


def cli(*args, input=None):
    """Run `otel-stall` in this process. The result has `exit_code`, `stdout` and `stderr`."""
    return CliRunner().invoke(main, [str(arg) for arg in args], input=input, catch_exceptions=False)


def cli_rows(*args):
    result = cli(*args, "--format", "jsonl")
    assert result.exit_code in (0, 1), result.stderr
    return [json.loads(line) for line in result.stdout.splitlines()]
