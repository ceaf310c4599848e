"""The names of torch-dist-utils, served by ezpz."""
