"""`ezpz launch --stage`: the same plan, run from the staged copy."""

import functools
import os
import shutil
from collections.abc import Callable

from ezpz.common import messages
from ezpz.common.python_command import is_python
from ezpz.plan.plan import Plan
from ezpz.protocol.config import SET_PREFIX
from ezpz.stage.source import active_environment, read_source
from ezpz.stage.staging import Staging

# Only these are redirected. Another variable may name a place for output, which must not move.
VARIABLES = (
    *("PATH", "LD_LIBRARY_PATH", "LD_PRELOAD", "PYTHONPATH"),
    *("VIRTUAL_ENV", "CONDA_PREFIX", "VENV_DIR", "PYTHON_EXEC"),
)


def stage_for(plan: Plan) -> Callable[[Plan], Plan]:
    """Stage the active environment on the plan's hosts. The result moves a plan to the copy."""
    staging = Staging(read_source(active_environment(plan.env)), plan)
    staging.run()
    return functools.partial(_on_the_copy, staging.task.copy, staging.task.origins)


def _on_the_copy(copy: str, origins: dict[str, str], plan: Plan) -> Plan:
    def move(path: str) -> str:
        # First resolve only the folder, because bin/python is a link that leads out of the venv.
        folder, name = os.path.split(path)
        for real in (os.path.join(os.path.realpath(folder), name), os.path.realpath(path)):
            for old, inside in origins.items():
                if "/" in path and f"{real}/".startswith(f"{old}/"):
                    return copy + inside + real.removeprefix(old)
        return path

    def move_program(word: str) -> str:
        return move(word) if os.path.basename(os.path.dirname(word)) == "bin" else word

    env = {
        name: ":".join(map(move, value.split(":")))
        for name, value in plan.env.items()
        if name.removeprefix(SET_PREFIX) in VARIABLES
    }
    program = shutil.which(plan.command[0], path=plan.preset("PATH")) or ""
    if is_python(program) and move(program) == program:
        messages.warn_once(f"{program} is not the staged environment's Python")
    # The launcher runs on this host, which may have no copy.
    line = list(plan.line)
    launcher = line and shutil.which(line[0], path=plan.env.get("PATH"))
    if launcher and move(launcher) != launcher:
        line[0] = launcher
    return plan._replace(
        command=list(map(move_program, plan.command)),
        agent=list(map(move, plan.agent)),
        line=line,
        env=plan.env | env,
    )
