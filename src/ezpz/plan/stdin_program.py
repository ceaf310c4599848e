"""A command that reads its program from standard input, such as `python - <<EOF`."""

import binascii
import os
import re
import shutil

from ezpz.common.python_command import PYTHON, SHELLS
from ezpz.common.secrets import show_command
from ezpz.errors import EzpzError
from ezpz.plan.options import Options
from ezpz.plan.wrappers import may_wrap
from ezpz.protocol.config import PROGRAM

# It travels in one variable, as Base64, and Linux takes 128 KiB there.
LONGEST = 90_000
_INPUT = ("-", "/dev/stdin", "/dev/fd/0", "/proc/self/fd/0")
_SHELL = "|".join([*SHELLS, "csh", "tcsh"])
_INTERPRETER = rf"{PYTHON}|pypy[\d.]*|{_SHELL}|perl|ruby|node|julia"
_TAKES_A_VALUE = r"-[A-Za-z]*[WX]|--check-hash-based-pycs"
_SHELL_TAKES_A_VALUE = r"[-+][A-Za-z]*[oO]|--rcfile|--init-file"


def with_program(options: Options) -> Options:
    """Read the program, if it is on standard input, so that each rank of each attempt gets it."""
    is_needed_once = options.ranks == 1 and not (options.retries or options.auto_retry)
    if options.dry_run or is_needed_once or not reads_program(options.command):
        return options
    reads = f"{show_command(options.command)} reads its program from standard input"
    if os.isatty(0):
        raise EzpzError(
            f"{reads}, and only one rank could read the terminal",
            "name a script, give the program as a here-document, or launch once with -n 1",
        )
    with open(0, "rb", closefd=False) as file:
        program = file.read(LONGEST + 1)
    if len(program) > LONGEST:
        raise EzpzError(
            f"{reads}, and ezpz carries at most {LONGEST:,} bytes of that to every rank",
            "save the program in a file that the nodes can read, and name that file",
        )
    text = binascii.b2a_base64(program, newline=False).decode()
    return options._replace(env=options.env | {PROGRAM: text}, stdin_rank=0) if text else options


def reads_program(command: list[str]) -> bool:
    """Tell whether the command reads its program from stdin, also behind a wrapper."""
    is_wrapped = True  # then an interpreter's name starts it, which is not so in `which python`
    for index, word in enumerate(command):
        name, rest = os.path.basename(word), command[index + 1 :]
        if index and (command[index - 1] in ("-p", "--python") or "=" in word):
            continue
        if name == "uv" and rest[:1] == ["run"] and _uv_reads_program(rest[1:]):
            return True
        if re.fullmatch(_INTERPRETER, name):
            is_shell = bool(re.fullmatch(_SHELL, name))
            operands = _shell_operands(rest) if is_shell else _operands(rest)
            if operands is None:
                return False
            if operands[0] in _INPUT if operands else is_wrapped:
                return True
            if not is_shell:
                return False
            return bool(operands) and is_wrapped and reads_program(operands)
        if not index or shutil.which(word):
            is_wrapped = may_wrap(word)
    return False


def _uv_reads_program(words: list[str]) -> bool:
    return "-" in words and not any(
        word.endswith(".py") or shutil.which(word) for word in words[: words.index("-")]
    )


def _operands(words: list[str]) -> list[str] | None:
    """Return what follows the flags; None if a flag gives the program, or asks for none."""
    while words and words[0].startswith("-") and words[0] != "-":
        flag, *words = words
        if re.match(r"-[bBdEiIOPqsSuvx]*[cemVh?]|--(version|help|eval)", flag):
            return None
        words = words[1:] if re.fullmatch(_TAKES_A_VALUE, flag) else words
    return words


def _shell_operands(words: list[str]) -> list[str] | None:
    """Return a shell's operands. For -c, that is a command in its code that reads a program."""
    letters = ""
    while words and words[0].startswith(("-", "+")):
        flag, *words = words
        if flag in ("--version", "--help"):
            return None
        letters += "" if flag.startswith("--") else flag
        words = words[1:] if re.fullmatch(_SHELL_TAKES_A_VALUE, flag) else words
    if "c" not in letters:
        return ["-"] if "s" in letters else words
    code = "".join(words[:1]).replace('"$@"', " ".join(words[2:]))
    for pipeline in re.split(r"&&|\|\||[;\n]", re.sub(r"(?s)<<.*", "<", code)):
        first = pipeline.partition("|")[0]
        command = re.sub(r"^\s*(\w+=\S*\s+)+|\s\d?>.*", "", first).split()
        if "<" not in first and reads_program(command):
            return command
    return None
