"""The installer's entry, which `_ezpz_installer` runs by path.

Its arguments are VENV BASE_PYTHON, and then `setup CONTEXT`, `add`, or
`sync FOLDER FILES FLAG...`.
"""

import errno
import signal
import sys
import types
from pathlib import Path

# Make `ezpz` mean the folder above this one, whatever else of that name is installed. Putting its
# parent on sys.path would not do: that may be the site-packages of a broken venv.
sys.modules["ezpz"] = types.ModuleType("ezpz")
sys.modules["ezpz"].__path__ = [str(Path(__file__).parent.parent)]

from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.installer import logins
from ezpz.installer.prepare import add_packages, set_up
from ezpz.installer.tools import no_space


def main(folder: str, base_python: str, action: str, *arguments: str) -> int:
    for name in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    venv = Path(folder)
    if venv.is_symlink():
        venv = venv.resolve()
    try:
        if action == "setup":
            set_up(venv, base_python, *arguments)
        elif action == "sync":
            from ezpz.installer.sync import sync  # compiled at each run, so only when needed

            sync(venv, *arguments)
        else:
            add_packages(venv, logins.take_arguments())
    except EzpzError as error:
        messages.error(str(error))
    except OSError as error:
        place = Path(error.filename or venv).parent
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            messages.error(str(no_space(place)))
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
