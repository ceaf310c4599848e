"""The files of runs and submissions: their names and records, finding them, and their state."""
