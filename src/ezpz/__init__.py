"""Start PyTorch on a Slurm or PBS cluster, and learn why it stopped."""

__version__ = "0.1.0"
