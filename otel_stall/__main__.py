"""`python -m otel_stall` is the `otel-stall` program."""

from otel_stall.cli.main import main

main(prog_name="otel-stall")
