"""Plots and the report, for `finalize` and for `ezpz plot`."""
