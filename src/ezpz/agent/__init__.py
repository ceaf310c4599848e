"""What the launcher starts on the nodes: it starts the ranks, watches them, and reports.

It uses only the standard library, and imports all of its code as it starts, so that a file
system that stalls later, or a venv that is moved, cannot stop it.
"""
