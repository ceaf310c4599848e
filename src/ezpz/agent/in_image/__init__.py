"""In a container image, this folder ends the ranks' PYTHONPATH, so that they can import ezpz."""
