"""`ezpz status`."""

import contextlib
import json
import shutil
import sys
import time
from typing import Annotated

import typer

from ezpz.cli.runs import RunArgument
from ezpz.common.env import wants_color

WATCH_INTERVAL = 2.0
# A wide job's record is slow to read, and a login node is shared.
WATCH_SHARE_OF_A_CORE = 0.1
HOME, CLEAR_LINE, CLEAR_BELOW, CLEAR = "\x1b[H", "\x1b[K", "\x1b[J", "\x1b[2J"


def status(
    run: RunArgument = "",
    watch: Annotated[bool, typer.Option("--watch", "-w", help="refresh until it ends")] = False,
    as_json: Annotated[
        bool, typer.Option("--json", help="print every node, as one line for scripts")
    ] = False,
) -> None:
    """Show a launch's progress, each node's use, and what slows it."""
    from ezpz.store.reading import open_run
    from ezpz.views.overview import find_launches
    from ezpz.views.status import describe
    from ezpz.views.status_screen import draw
    from ezpz.views.usage import read_usage

    found = find_launches(run)
    folder = next((each for each in found if each.is_running()), found[0]).folder
    redraws = watch and not as_json and sys.stdout.isatty()
    print(CLEAR if redraws else "", end="")
    with contextlib.suppress(KeyboardInterrupt):
        while True:
            began, latest = time.process_time(), open_run(folder)
            now = describe(latest, read_usage(latest), time.time())
            width, height = shutil.get_terminal_size((120, 40))
            # One line is left for the prompt, and one column as a full line would wrap.
            text = draw(now, width - 1, height - 1, wants_color(sys.stdout))
            if redraws:
                text = HOME + text.replace("\n", f"{CLEAR_LINE}\n") + CLEAR_BELOW
            print(json.dumps(now.to_json()) if as_json else text, flush=True)
            if not watch or now.state != "running":
                return
            time.sleep(max(WATCH_INTERVAL, (time.process_time() - began) / WATCH_SHARE_OF_A_CORE))


def register(app: typer.Typer) -> None:
    app.command()(status)
