"""The check of a command before it waits in the queue. An error is what must fail."""

import difflib
import glob
import json
import os
import re
import shlex
import shutil
import subprocess
import sys
from collections.abc import Iterator, Mapping
from itertools import islice
from pathlib import Path

from ezpz.cluster.library import Answer, ask
from ezpz.common.files import read_text
from ezpz.common.python_command import SHELLS, PythonCommand, is_python, read_python_command
from ezpz.common.secrets import show_command
from ezpz.doctor.finding import ERROR, OK, WARNING, Finding
from ezpz.plan import nested
from ezpz.plan.wrappers import MPI_LAUNCHERS
from ezpz.project import names, startup

NAME = "program"
TIME_LIMIT = 30
_ASSIGNMENT = re.compile(r"\w+=.*", re.DOTALL)
_SHEBANG = re.compile(r"#! *(?:/usr/bin/env +)?(\S+) *\n")
# These are known, but put folders of their own on the path.
_WIDEN_THE_PATH = ("ray", "setuptools", "pkg_resources")


def check_script(words: list[str]) -> list[Finding]:
    """`ezpz doctor SCRIPT`: the check of a command, or of a script under the venv's Python."""
    python = "python" if os.environ.get("VIRTUAL_ENV") else sys.executable
    command = [python, *words] if words[0].endswith(".py") else words
    fine = Finding(NAME, OK, f"nothing was found that must stop {show_command(words)}")
    return check_commands([command], os.environ) or [fine]


def check_commands(commands: list[list[str]], env: Mapping[str, str]) -> list[Finding]:
    """Check commands that will run in this folder, with these variables."""
    project, seen = ask("program", os.getcwd()), set[str]()
    found = (each for command in commands for each in _check(command, env, project, seen))
    # A machine's wrapper may be a container, with files of its own.
    return [] if project.text("wrapper") else list({each.message: each for each in found}.values())


def _check(
    command: list[str], env: Mapping[str, str], project: Answer, seen: set[str]
) -> Iterator[Finding]:
    while command[1:] and os.path.basename(command[0]) == "env":
        command = command[1:]
        while command[1:] and _ASSIGNMENT.fullmatch(command[0]):
            name, _, value = command[0].partition("=")
            command, env = command[1:], {**env, name: value}
        if command[0].startswith("-"):  # which may change the folder, or the variables
            return
    inner = nested.find(command)
    config = (
        inner.split()[0].get("config_file") if inner and inner.name == nested.ACCELERATE else ""
    )
    if config and not os.path.exists(config):
        yield _no_file(config)
    program = shutil.which(command[0], path=env.get("PATH"))
    if not program:
        yield _no_command(command[0], env.get("PATH", ""))
    elif os.path.basename(program) in SHELLS:
        yield from (_no_file(word) for word in command[1:2] if _is_no_script(word, env))
    elif python := read_python_command(_as_python([program, *command[1:]], env)):
        if python.mode == "script" and not os.path.exists(python.target):
            yield _no_file(python.target)
        elif python.mode == "-m" or (python.mode == "script" and _is_source(python.target)):
            settings = [each for each in env.items() if each[0].startswith("PYTHON")]
            if (start := repr((python._replace(args=[]), settings))) not in seen:  # as in a sweep
                seen.add(start)
                yield from _check_python(python, env, project)


def _as_python(command: list[str], env: Mapping[str, str]) -> list[str]:
    """Return the command of the Python that will run the program; nothing if that is not known."""
    python = command[0]
    if not is_python(python):
        head = read_text(python, 1024) if os.access(python, os.R_OK) else ""
        named = _SHEBANG.match(head)
        python = shutil.which(named[1], path=env.get("PATH")) or "" if named else ""
        # ezpz's wrapper of one of the base's commands, or pip's of a long path
        if beside := re.search(r"\bexec'? ['\"]?(/[^\s'\"]+/python[\d.]*)['\"]? ", head):
            python = beside[1] if nested.find(command) else ""
    inner = nested.find(command)
    if not is_python(python) or (inner and inner.name in MPI_LAUNCHERS):
        return []
    if not inner:
        return command if python == command[0] else [python, *command]
    if any(re.match(r"--no[-_]python|--run[-_]path", word) for word in inner.arguments):
        return []
    program = shlex.split(nested.program_of(inner))
    return [python, *program[1:]] if is_python(program[0]) else []


def _is_no_script(word: str, env: Mapping[str, str]) -> bool:
    """A shell also looks for its script on PATH."""
    folders = ["", *env.get("PATH", "").split(":")]
    return word[:1] not in "-+" and not any(os.path.exists(Path(each, word)) for each in folders)


def _is_source(file: str) -> bool:
    """Python also runs a folder, a zip file and bytecode."""
    return os.path.isfile(file) and "\0" not in read_text(file, 1024)


def _no_file(file: str) -> Finding:
    # An absolute path may lie on the nodes' own disks.
    folder = next((each for each in Path(file).parents if os.path.isdir(each)), Path())
    status, where = (WARNING, "on this host") if os.path.isabs(file) else (ERROR, "here")
    siblings = [
        str(each) for each in islice(folder.glob(f"*{glob.escape(Path(file).suffix)}"), 1000)
    ]
    guess = "".join(
        f"; did you mean {each}?" for each in difflib.get_close_matches(file, siblings, 1, 0.8)
    )
    return Finding(
        NAME, status, f"there is no {file} {where}{guess}", shlex.join(["ls", str(folder)])
    )


def _no_command(word: str, search: str) -> Finding:
    quoted = shlex.quote(word)
    if os.path.isfile(word) and word.endswith(".py") and "/" not in word:
        return Finding(NAME, ERROR, f"{word} is no command", f"ezpz submit -- python {quoted}")
    if os.path.isfile(word) and "/" in word:
        return Finding(NAME, ERROR, f"{word} is not executable", f"chmod +x {quoted}")
    if "/" in word and " " not in word:
        return _no_file(word)
    hint = f"; did you mean python {word}?" if word.endswith(".py") else ""
    hint = "; write it without the quotes, or after `bash -c`" if " " in word else hint
    own = [each.name for each in Path(search.partition(":")[0]).glob("*")]  # the venv's
    for near in [] if hint else difflib.get_close_matches(word, own, 1, 0.8):
        return Finding(
            NAME,
            ERROR,
            f"there is no command {word}; did you mean {near}?",
            f"command -v {shlex.quote(near)}",
        )
    # The compute nodes may have commands that this host lacks.
    return Finding(NAME, WARNING, f"there is no command {word} here{hint}", f"command -v {quoted}")


def _check_python(python: PythonCommand, env: Mapping[str, str], project: Answer) -> list[Finding]:
    program, folder = python.interpreter[0], project.text("folder")
    command = [*python.interpreter, "-B", startup.__file__, python.mode, python.target, ".", folder]
    try:
        done = subprocess.run(command, env=env, input=b"", capture_output=True, timeout=TIME_LIMIT)
        answer = json.loads(done.stdout.partition(startup.MARK.encode())[2])
    except (OSError, ValueError, subprocess.TimeoutExpired):
        cause = f"{python.target} was not checked, as {program} gave no answer"
        return [Finding(NAME, WARNING, cause, shlex.join([program, "-c", "print(1)"]))]
    search = env.get("PYTHONPATH", "").split(":")
    sees_all = all(os.path.exists(each) for each in search if os.path.isabs(each))
    found: dict[str, Finding] = {}
    for problem in (startup.Problem(*each) for each in answer):
        module, is_sure = problem.module, problem.is_sure and sees_all
        is_known = bool(names.package_of(module))
        if module and any(_may_bring(*each, is_known) for each in problem.after.items()):
            is_sure = False
        if is_sure or is_known or not module:
            cause, remedy = _explain(problem, program, Path(folder), project.text("files"))
            finding = Finding(NAME, ERROR if is_sure else WARNING, cause, remedy)
            found.setdefault(module or cause, finding)
    return list(found.values())


def _may_bring(installed: str, edits_path: bool, is_known: bool) -> bool:
    """May the import of an installed module make a missing one importable?"""
    if installed in (*sys.stdlib_module_names, "ezpz") or names.package_of(installed):
        return installed in _WIDEN_THE_PATH
    return edits_path or not is_known


def _explain(problem: startup.Problem, python: str, folder: Path, files: str) -> tuple[str, str]:
    """Return what is wrong, and the command that cures or shows it."""
    from ezpz.project import gaps  # slow to import

    file, module = os.path.relpath(problem.file or "."), problem.module
    edit = f'"${{EDITOR:-vi}}" +{problem.line} {shlex.quote(file)}' if problem.file else "ls"
    if not module:
        return f"{file}:{problem.line}: {problem.error}", edit
    is_ours = os.path.dirname(os.path.abspath(python)) == os.path.dirname(sys.executable)
    place = f"{file}:{problem.line} imports" if problem.file else "the command runs"
    cause = f"{place} {module}, which {'Python' if is_ours else python} cannot find"
    said, remedy = gaps.source_of(module, folder, files, None if is_ours else python)
    return "; ".join(filter(None, (cause, said))), remedy or edit
