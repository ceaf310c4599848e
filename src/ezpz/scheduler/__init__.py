"""The one place that asks Slurm and PBS."""
