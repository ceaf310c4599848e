"""`ezpz_sync`: installs the user's project. It runs in the venv's Python, after the set-up."""
