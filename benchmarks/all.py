"""`make bench`: every benchmark in one table."""

import collectives
import hostfile
import loader
import shell_setup
from report import main

import history
import launch
import stage

if __name__ == "__main__":
    main(*(m.measure for m in (shell_setup, hostfile, launch, stage, collectives, loader, history)))
