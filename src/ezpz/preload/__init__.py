"""`--preload`: the process that imports once on a node, and forks its ranks."""
