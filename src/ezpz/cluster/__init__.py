"""The job and this rank's place in it. No torch."""
