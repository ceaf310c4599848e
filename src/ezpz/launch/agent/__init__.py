"""The agent: what the launcher starts. It starts ranks and reports on them, without torch."""
