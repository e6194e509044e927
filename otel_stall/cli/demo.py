"""`otel-stall demo`."""

import contextlib
import tempfile

import click

from otel_stall.analysis.engine import open_engine
from otel_stall.analysis.report import build_report
from otel_stall.cli.demo_fleet import RUNS, simulate_fleet, stop_a_loop
from otel_stall.cli.report import report_text
from otel_stall.store.folder import Store


@click.command("demo")
@click.option("--store", metavar="DIR", help="Keep the simulated fleet's spans here, to try the other commands on.")
def command(store: str | None) -> None:
    """Stop a looping agent, then tune a simulated fleet.

    \b
    Example:
      otel-stall demo --store demo-stalls
    """
    click.secho("1. A scripted agent updates a ticket to what it already is, eight times over.\n", bold=True)
    for line in stop_a_loop():
        click.echo(f"   {line}")

    click.secho(f"\n2. A simulated fleet of {RUNS:,} scripted runs is observed, and none is stopped.", bold=True)
    click.echo(
        "   Its spans go through the real SDK, processor and exporter. Its figures say nothing of real agents.\n"
    )
    with contextlib.ExitStack() as stack:
        folder = store or stack.enter_context(tempfile.TemporaryDirectory(prefix="otel-stall-demo-"))
        Store(folder).check_format()
        simulate_fleet(folder)
        with open_engine(Store(folder)) as engine:
            click.echo(report_text(build_report(engine)))
