"""`ezpz doctor`."""

import os
import signal
import sys
from collections.abc import Sequence
from typing import Annotated

import typer

COLORS = {"ok": "green", "warning": "yellow", "error": "red"}


def register(app: typer.Typer) -> None:
    app.command()(doctor)


def doctor(
    script: Annotated[
        list[str] | None,
        typer.Argument(
            metavar="[SCRIPT | -- COMMAND...]",
            help="check only its files and imports, as submit does",
        ),
    ] = None,
    as_json: Annotated[bool, typer.Option("--json", help="print the findings as JSON")] = False,
    timeout: Annotated[
        int,
        typer.Option(min=10, max=86400, metavar="S", help="end within S seconds"),
    ] = 180,
) -> None:
    """Find what is wrong with this set-up, on every node of the job."""
    from ezpz.doctor import report

    signal.signal(
        signal.SIGTERM, lambda number, _: sys.exit(128 + number)
    )  # so that its children are stopped
    hosts: Sequence[str] = ()
    if script:
        from ezpz.doctor.program import check_script

        findings = check_script(script)
    else:
        from ezpz.doctor.run import run_doctor

        findings, hosts = run_doctor(timeout)
    lines = report.as_lines(findings, hosts, _paint)
    typer.echo(
        report.as_json(findings, hosts, is_whole=not script) if as_json else "\n".join(lines)
    )
    raise typer.Exit(int(any(finding.status == "error" for finding in findings)))


def _paint(text: str, status: str) -> str:
    return text if os.environ.get("NO_COLOR") else typer.style(text, fg=COLORS[status])
