"""Where this package's own files are. A test holds the copies in code that cannot import this."""

import os

PACKAGE = os.path.dirname(os.path.dirname(os.path.abspath(__file__)))
PACKAGE_PARENT = os.path.dirname(PACKAGE)
ENTRY = os.path.join(PACKAGE, "launch", "entry.py")
# These go on a rank's PYTHONPATH.
PROBE_FOLDER = os.path.join(PACKAGE, "probe")
IN_IMAGE_FOLDER = os.path.join(PACKAGE, "agent", "in_image")
