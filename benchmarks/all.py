"""`make bench`: every benchmark in one table."""

import collectives
import first_setup
import hostfile
import loader
import reading
import run_list
import shell_setup
import snapshot
import warm_start
import watching
from report import main

import history
import launch
import stage

if __name__ == "__main__":
    modules = (
        shell_setup,
        first_setup,
        hostfile,
        launch,
        warm_start,
        run_list,
        snapshot,
        watching,
        reading,
        stage,
        collectives,
        loader,
        history,
    )
    main(*(module.measure for module in modules))
