"""On a rank's PYTHONPATH, so that Python runs `sitecustomize` at start-up."""
