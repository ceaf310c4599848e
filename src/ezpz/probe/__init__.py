"""This folder is put on a rank's PYTHONPATH, so that its Python runs our `sitecustomize`."""
