"""Copying an environment, a folder or a tarball to each node's own disk."""
