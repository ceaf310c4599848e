"""Metrics of a program that knows nothing of ezpz, from what it prints and the tables it writes."""
