"""Short programs to read, copy and run: `ezpz launch python -m ezpz.examples.NAME`."""
