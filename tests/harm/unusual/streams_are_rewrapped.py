"""The program reaches below `sys.stdout`, wraps it anew, and prints from a signal's handler."""

import io
import signal
import sys

print(type(sys.stdout.buffer).__name__, sys.stdout.buffer.raw.fileno(), flush=True)
sys.stdout = io.TextIOWrapper(sys.stdout.detach(), encoding="latin-1", errors="replace")
signal.signal(signal.SIGUSR1, lambda *_: print("in the handler"))
print("before \N{GREEK SMALL LETTER ALPHA}")
signal.raise_signal(signal.SIGUSR1)
sys.stdout.flush()
sys.stdout.buffer.writelines([b"as ", b"bytes\n"])
