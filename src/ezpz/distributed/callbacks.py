"""Work that other modules must do before `cleanup()` destroys the process groups."""

import contextlib

_callbacks = contextlib.ExitStack()

# The next `cleanup()` calls each of them once, the latest first, even if one raises.
before_cleanup = _callbacks.callback
run_cleanup_callbacks = _callbacks.close
