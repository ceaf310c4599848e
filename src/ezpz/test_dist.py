"""The old name of `ezpz.examples.test`."""

from ezpz.examples.test import main

if __name__ == "__main__":
    main()
