"""Metrics from every rank, merged on rank 0, with plots. No rank waits for another."""

from ezpz.history.api import History

__all__ = ["History"]
