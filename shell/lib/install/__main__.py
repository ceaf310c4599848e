"""The installer that install.sh starts. It runs before ezpz is there: standard library only."""

import errno
import signal
import sys
from pathlib import Path

import messages
from prepare import add_packages, set_up

NO_SPACE = (errno.ENOSPC, errno.EDQUOT)


def main(folder: str, base_python: str, action: str, *arguments: str) -> int:
    for name in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    venv = Path(folder)
    if venv.is_symlink():
        venv = venv.resolve()
    try:
        if action == "setup":
            set_up(venv, base_python, *arguments)
        else:
            add_packages(venv, list(arguments))
    except messages.Failure as failure:
        messages.error(*failure.args)
    except OSError as error:
        place = Path(error.filename or venv).parent
        if error.errno in NO_SPACE:
            messages.error(*messages.no_space(place).args)
        else:
            messages.error(
                f"cannot set up {venv}: {error.strerror or error}, in {place}",
                "name a folder that you can write to: ezpz_setup_env /path/to/venv",
            )
    except KeyboardInterrupt:
        return 128 + signal.SIGINT
    else:
        return 0
    return 1


sys.exit(main(*sys.argv[1:]))
