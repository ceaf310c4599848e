"""Run by path, so that an agent starts without site-packages: entry.py ROLE ARGS..."""

import os
import sys


def main(role: str, *args: str) -> None:
    sys.path.append(os.path.abspath(os.path.join(__file__, *[os.pardir] * 4)))
    from ezpz.launch import abort, sweep
    from ezpz.launch.agent import start

    sys.path.pop()
    if role == "sweep":
        agent_id, grace, control_file, *groups = args
        sweep.sweep(map(int, groups), agent_id, float(grace))
        if control_file:
            abort.keep_words(control_file, sweep.unread_words())
            sweep.sign_roll(control_file)
    else:
        start.main(role, list(args))


if __name__ == "__main__":
    if not sys.flags.isolated and not getattr(sys.flags, "safe_path", False):
        del sys.path[0]  # this folder
    main(*sys.argv[1:])
