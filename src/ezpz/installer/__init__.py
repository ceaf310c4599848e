"""Builds and repairs the venv. It runs before ezpz is installed, on the standard library alone."""
