"""Gives a job's Python each file of code as it was submitted, under the file's own path.

The job runs in the project, so `__file__`, `sys.path` and every write are as without ezpz. Only a
read of a file that has changed goes to the snapshot. This runs in the user's Python, 3.8 or later,
and as it starts it imports only what every Python has loaded.
"""

from .children import serve_children
from .serving import install

__all__ = ["install", "serve_children"]
