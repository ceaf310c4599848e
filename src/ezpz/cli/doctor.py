"""`ezpz doctor`."""

import os
import signal
import sys
from typing import Annotated

import typer

COLORS = {"ok": "green", "warning": "yellow", "error": "red"}


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    as_json: Annotated[bool, typer.Option("--json", help="print the findings as JSON")] = False,
    timeout: Annotated[
        int,
        typer.Option(min=10, max=86400, metavar="S", help="end within S seconds"),
    ] = 180,
) -> None:
    """Find what is wrong with this set-up, on every node of the job."""
    from ezpz.doctor import report
    from ezpz.doctor.run import run_doctor

    signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(128 + number)
    )  # so that its children are stopped
    findings, hosts = run_doctor(timeout)
    lines = report.as_lines(findings, hosts, _paint)
    typer.echo(report.as_json(findings, hosts) if as_json else "\n".join(lines))
    raise typer.Exit(int(any(finding.status == "error" for finding in findings)))


def _paint(text: str, status: str) -> str:
    return text if os.environ.get("NO_COLOR") else typer.style(text, fg=COLORS[status])
