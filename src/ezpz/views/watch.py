"""`ezpz status`: once, or again and again until the run has ended."""

import contextlib
import json
import sys
import time

from rich.console import Console
from rich.live import Live

from ezpz.common.env import wants_color
from ezpz.store.choosing import choose
from ezpz.views.listing import as_record
from ezpz.views.overview import also_running, overview
from ezpz.views.status import describe, of_a_job
from ezpz.views.status_screen import draw

# A wide job's record is slow to read, a sweep has many, and a login node is shared.
INTERVAL, INTERVAL_FOR_EACH_RUN, SHARE_OF_A_CORE = 2.0, 0.1, 0.1
FEWEST_RUNS_SHOWN = 4


def show_status(name: str, watch: bool, as_json: bool) -> None:
    given = name
    size = {} if sys.stdout.isatty() else {"width": 120, "height": 40}
    console = Console(force_terminal=wants_color(sys.stdout) or None, **size)  # type: ignore[arg-type]
    live, since = Live(console=console, auto_refresh=False), 0.0
    with contextlib.suppress(KeyboardInterrupt), contextlib.ExitStack() as stack:
        if redraws := watch and not as_json and sys.stdout.isatty():
            stack.enter_context(live)
        while True:
            began = time.process_time()
            runs, name, since = choose(name, since)
            whole = overview(runs, given, max(console.height // 4, FEWEST_RUNS_SHOWN), live=True)
            launch = whole.launch
            status = describe(launch, launch.usage(), time.time()) if launch else of_a_job(runs[-1])
            if as_json:
                parts = {"runs": list(map(as_record, whole.parts))} if whole.lines else {}
                state = {"state": whole.state.name, "cause": whole.state.cause}
                print(json.dumps(status.to_json() | state | parts), flush=True)
            else:
                own = [each for run in runs for each in run.launches]
                above = [*([] if given else also_running(own)[:FEWEST_RUNS_SHOWN]), *whole.lines]
                # One line is left for the prompt, and one column as a full line would wrap.
                screen = draw(
                    above, status if launch else None, console.width - 1, console.height - 1
                )
                live.update(screen, refresh=True) if redraws else console.print(screen)
            if not watch or whole.state.is_over:
                return
            spent = time.process_time() - began
            time.sleep(max(INTERVAL, INTERVAL_FOR_EACH_RUN * len(runs), spent / SHARE_OF_A_CORE))
