"""A command that starts ranks itself.

torchrun, `accelerate launch` and deepspeed run once on each node (see `own_launcher.py`). MPI's
launchers would run once for each of our ranks, and are refused.
"""

import os
import re
from typing import NamedTuple

from ezpz.common.files import read_text
from ezpz.common.python_command import PYTHON, is_python
from ezpz.common.secrets import show_command
from ezpz.errors import EzpzError
from ezpz.plan.code_snapshot import is_shell_script
from ezpz.plan.wrappers import MPI_LAUNCHERS, without_uv_run

TORCHRUN, ACCELERATE, DEEPSPEED = "torchrun", "accelerate launch", "deepspeed"
# By the name of a program, or of a module after `python -m`.
_NAMES = {
    **dict.fromkeys((TORCHRUN, "torch.distributed.run", "torch.distributed.launch"), TORCHRUN),
    **dict.fromkeys((ACCELERATE, "accelerate-launch", "accelerate.commands.launch"), ACCELERATE),
    **dict.fromkeys((DEEPSPEED, "deepspeed.launcher.runner"), DEEPSPEED),
}
_IN_A_SCRIPT = re.compile(
    r"^(?:[^#\n]*[\s;&|(/])?(torchrun|torch\.distributed\.(?:run|launch)|accelerate launch"
    r"|deepspeed(?= +-))\s(?:\\\n|.)*",
    re.MULTILINE,
)
# The three launchers' flags that take no value.
_SWITCH = re.compile(
    r"m|module|q|quiet|h|help|debug|standalone|run_path|virtual_local_rank|cpu|tpu|multi_gpu"
    r"|same_network|force_multi|save_pid|elastic_training|bind_cores_to_rank|enable_cpu_affinity"
    r"|downcast_bf16|(no|use|dynamo_use)_\w+"
)


class Nested(NamedTuple):
    name: str
    arguments: list[str]

    @property
    def is_projects_own(self) -> bool:
        return self.name not in MPI_LAUNCHERS

    def split(self) -> tuple[dict[str, str], list[str]]:
        """Return the flags of a project's launcher, spelled with underscores, and the rest."""
        flags, rest = dict[str, str](), list(self.arguments)
        while rest and rest[0].startswith("-") and rest[0] != "--":
            word, has_value, value = rest.pop(0).partition("=")
            name = word.lstrip("-").replace("-", "_")
            is_next = rest and not (rest[0].startswith("--") or rest[0].endswith(".py"))
            flags[name] = (
                rest.pop(0) if is_next and not (has_value or _SWITCH.fullmatch(name)) else value
            )
        return flags, rest[1:] if rest[:1] == ["--"] else rest


def find(command: list[str]) -> Nested | None:
    program, *rest = without_uv_run(command) or [""]
    program = os.path.basename(program)
    if program in MPI_LAUNCHERS:
        return Nested(program, rest)
    if [program, *rest[:1]] == ACCELERATE.split():
        program, rest = ACCELERATE, rest[1:]
    elif is_python(program) and "-m" in rest[:2]:
        program, *rest = rest[rest.index("-m") + 1 :] or [""]
    return Nested(_NAMES[program], rest) if program in _NAMES else None


def in_script(command: list[str]) -> re.Match[str] | None:
    """Find a line of the command's script that seems to start a launcher. Group 1 names it."""
    words = [] if is_python(command[0]) else command[:3]
    texts = (read_text(word, 1 << 16) if is_shell_script(word) else word for word in words)
    return _IN_A_SCRIPT.search("\n".join(texts))


def refuse_mpi_launcher(command: list[str], ranks: int) -> None:
    nested = find(command)
    is_question = nested and nested.arguments[:1] in (["--help"], ["--version"])
    if nested and not nested.is_projects_own and ranks > 1 and not is_question:
        raise EzpzError(
            f"each of the {ranks} ranks would start {nested.name}, and a training run of its own",
            f"ezpz starts the ranks, so leave {nested.name} out: ezpz_launch {program_of(nested)}",
        )


def program_of(nested: Nested) -> str:
    """Return the command that the launcher would start. For MPI's, that is a guess."""
    if nested.is_projects_own:
        flags, program = nested.split()
        python = ["python", "-m"] if flags.keys() & {"m", "module"} else ["python"]
        return show_command(program if "no_python" in flags else [*python, *program])
    words = nested.arguments
    for index, word in enumerate(words):
        if inner := find(words[index:]):
            return program_of(inner)
        if re.fullmatch(PYTHON, os.path.basename(word)):
            return show_command(words[index:])
        if word.endswith(".py"):
            return show_command(["python", *words[index:]])
    return "PROGRAM [ARGUMENTS]"
