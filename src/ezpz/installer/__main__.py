"""The entry that `_ezpz_installer` runs by path, with `VENV MODULE:FUNCTION ARGUMENT...`."""

import errno
import pkgutil
import signal
import site
import sys
import types
from pathlib import Path

# Make `ezpz` mean the folder above this one, whatever else of that name is installed. Putting its
# parent on sys.path would not do: that may be the site-packages of a broken venv.
sys.modules["ezpz"] = types.ModuleType("ezpz")
sys.modules["ezpz"].__path__ = [str(Path(__file__).parent.parent)]

from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.installer.shadows import python_path
from ezpz.installer.tools import no_space


def main(folder: str, function: str, *arguments: str) -> int:
    for name in (signal.SIGTERM, signal.SIGHUP):
        signal.signal(name, lambda number, _: sys.exit(128 + number))  # so that clean-up runs
    # Python runs isolated, but these may hold the only `packaging`. Coming last, they hide nothing.
    sys.path += [*python_path(), site.getusersitepackages()]
    venv = Path(folder).resolve() if Path(folder).is_symlink() else Path(folder)
    try:
        pkgutil.resolve_name(function)(venv, *arguments)
        return 0
    except EzpzError as error:
        messages.error(str(error))
    except ModuleNotFoundError as error:
        package = str(error.name).partition(".")[0]
        messages.error(f"ezpz needs {package} in {venv}: {error}", f"ezpz_install -U {package}")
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
    return 1


sys.exit(main(*sys.argv[1:]))
