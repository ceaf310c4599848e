"""Where rank 0 keeps rows: in memory, in the metrics folder, and with the backends."""
