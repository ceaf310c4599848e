"""Where rank 0 keeps rows: in memory, in the metrics folder, and with the backends.

A backend's sink gets each row once all ranks have added to it, or after a short while. An exception
becomes one warning. A sink opens its files anew in each call, since the folder may move, and
imports an optional package with `ezpz.extras.require`.
"""
