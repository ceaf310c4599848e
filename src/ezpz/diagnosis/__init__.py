"""Evidence in, verdict out. Nothing here reads a clock, a socket or a process."""
