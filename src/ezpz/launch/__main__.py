"""`python -m ezpz.launch`, the older spelling of `ezpz launch`."""

import sys

from ezpz.common import messages
from ezpz.errors import EzpzError
from ezpz.launch import run

if __name__ == "__main__":
    try:
        sys.exit(run(sys.argv[1:]))
    except EzpzError as error:
        messages.error(str(error))
        sys.exit(error.status)
