"""`ezpz sweep`: many short launches from one file, packed into one job. No torch."""

from ezpz.sweep.command import run

__all__ = ["run"]
