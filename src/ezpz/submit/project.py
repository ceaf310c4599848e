"""A job's first step: finding what has been edited since it was submitted.

    python -m ezpz.submit.project STEM       writes the job's start to descriptor 3
    python -m ezpz.submit.project -- WORD... runs a command that is no launch, as it was submitted

The scripts of release 0.1.0 run this module with STEM.digests, so that is a stored format.
"""

import contextlib
import hashlib
import json
import os
import re
import shlex
import signal
import sys
import time
from pathlib import Path

from ezpz.as_submitted import ezpz_snapshot
from ezpz.as_submitted.ezpz_snapshot.files import CHANGED, OWN, START, Submitted
from ezpz.common import messages
from ezpz.common.files import read_text, write_atomically
from ezpz.common.text import listing
from ezpz.errors import EzpzError
from ezpz.plan import code_files
from ezpz.plan.code_snapshot import CodeSnapshot, current_snapshot, is_shell_script
from ezpz.plan.mentions import Mentions
from ezpz.store import submission as record

CANNOT_SERVE = 65  # shell/lib/job/restore.sh ends the job on this status, and on no other
SEARCH_SECONDS, MOST_SEARCHED = 120.0, 1_000_000
# A Python that is started in one of these ways does not read PYTHONPATH.
_HIDES_SNAPSHOT = re.compile(
    r"python[\d.]*( +-\w+)*? +-[a-zA-Z]*[EIS]\b|\benv +-i\b|\bunset +PYTHONPATH|-u +PYTHONPATH"
    r"|--cleanenv|--containall|\b(docker|podman(-hpc)?) +run\b"
)


def begin(stem: str) -> None:
    os.write(3, b"%d" % (start := time.time_ns()))
    if not os.path.exists(f"{stem}.json"):
        return _begin_without_record(stem)
    submission = record.SubmissionFiles(stem).record
    os.chdir(submission.directory)
    snapshot, command = current_snapshot(), shlex.split(submission.command)
    code = _serve(snapshot, start) if snapshot else None
    changed, files = (code.changed_before, list(code.files)) if code else (set(), [])
    if command[:2] == ["ezpz", "sweep"]:
        command += read_text(command[2]).split()
    if code and code.is_shell:
        _, text = _shell_scripts(command, set(files))
        code.on_command(text, lasting=submission.seconds)
        if own := {file for file in changed if not code.is_edited(file)}:
            messages.warn(
                f"{_names(own)} changed, and is read as it is: the job's script writes it"
            )
        changed = changed - own
    listed = code_files.list_code([command]).files
    uncopied = _search(snapshot.uncopied) if snapshot else listed
    copied = submission.code_time or submission.submitted
    lost = {file for file in uncopied if _is_newer(file, copied)}
    new = {file for file in {*listed} - {*files} if _is_newer(file, copied)} - lost
    new = set(filter(_is_surely_code, new))
    if not (changed or lost or new):
        return
    reached = Mentions([*files, *uncopied, *new]).reached_by(command)
    why = "the project was too large to copy" if snapshot else "it has no copy of the code"
    _refuse(lost & reached, why)
    scripts, text = _shell_scripts(command, reached)
    if found := _HIDES_SNAPSHOT.search(text):
        _refuse(changed & reached, f"`{found[0]}` hides its copy of the code")
    named = {os.path.realpath(word.rpartition("=")[2]) for word in command}
    inner = {file for file in changed & scripts if os.path.realpath(file) not in named}
    _refuse(inner, "a shell reads it directly")
    if changed:
        messages.say(
            f"changed since this job was submitted: {_names(changed)}. "
            "Its Pythons import and open them as they were then, unless you submit with --live"
        )
    if new & reached:
        messages.warn(f"new since this job was submitted, and not hidden: {_names(new & reached)}")


def _begin_without_record(stem: str) -> None:
    """Check for edits after `rm -r outputs`, when only the stem's name tells where and when."""
    folder, _, name = stem.rpartition(f"/{record.JOBS}/")
    os.chdir(folder)
    submitted = time.mktime(time.strptime(name.rpartition("-")[0], record.STEM_TIME)) + 1
    files = filter(_is_surely_code, code_files.list_code([]).files)
    _refuse({file for file in files if _is_newer(file, submitted)}, "it has no copy of the code")


def _serve(snapshot: CodeSnapshot, start: int) -> Submitted:
    """List the edited files for the job's Pythons. This one, too, then reads them as they were."""
    code = Submitted(snapshot.folder)
    if changed := list(filter(code.is_edited, code.files)):
        name = f"{snapshot.folder}/{OWN}/{CHANGED}{start}"
        write_atomically(name, os.fsencode("\0".join([*changed, ""])))
    os.environ[START] = str(start)
    return ezpz_snapshot.install(snapshot.folder)


def _shell_scripts(command: list[str], files: set[str]) -> tuple[set[str], str]:
    """Return those that the command names, and that they name; and their text, less comments."""
    scripts, text = set[str](), " ".join(command)
    candidates = {file for file in files if not file.endswith(".py") and is_shell_script(file)}
    while found := {
        file
        for file in candidates - scripts
        if re.search(rf"(?<![\w.-]){re.escape(os.path.basename(file))}(?![\w.-])", text)
    }:
        scripts |= found
        text += re.sub(r"(?m)^\s*#.*", "", "\n".join(["", *map(read_text, found)]))
    return scripts, text


def _search(uncopied: tuple[str, ...]) -> list[str]:
    folders = list(filter(os.path.isdir, uncopied))
    found = code_files.search([], folders, SEARCH_SECONDS, MOST_SEARCHED).files
    return [*set(uncopied).difference(folders), *filter(_is_surely_code, found)]


def _is_surely_code(file: str) -> bool:
    """Tell programs and configuration from files of settings that other jobs may be writing."""
    return file.endswith(code_files.PROGRAMS) or "/conf" in os.path.dirname(file)


def _is_newer(file: str, submitted: float) -> bool:
    try:
        return os.stat(file).st_ctime > submitted
    except OSError:
        return True


def _names(files: set[str]) -> str:
    once = {os.path.realpath(file): os.path.relpath(file) for file in sorted(files)}
    return listing(sorted(once.values()))


def _refuse(files: set[str], why: str) -> None:
    if files:
        raise EzpzError(
            f"{_names(files)} changed after this job was submitted, and the job cannot run "
            f"what was submitted: {why}",
            "submit again; with --live, a job runs the files as they are when it reads them",
        )


def run_as_submitted(command: list[str]) -> int:
    snapshot = current_snapshot()
    command = snapshot.redirect(command) if snapshot else command
    for number in (signal.SIGPIPE, signal.SIGXFSZ):  # Python ignores these
        signal.signal(number, signal.SIG_DFL)
    try:
        os.execvp(command[0], command)
    except OSError as error:
        messages.error(f"cannot run {command[0]}: {error.strerror}")
        return 127 if isinstance(error, FileNotFoundError) else 126


def warn_of_changes(path: str) -> None:
    def digest(name: str) -> str:
        with contextlib.suppress(OSError):
            return hashlib.sha256(Path(name).read_bytes()).hexdigest()[:16]
        return ""

    with contextlib.suppress(OSError, ValueError):
        digests = json.loads(Path(path).read_bytes())
        if changed := {name for name, was in digests.items() if digest(name) != was}:
            messages.warn(
                f"the code has changed since this job was submitted: {_names(changed)}. "
                "It runs as it is now"
            )


def main(first: str, *rest: str) -> int:
    try:
        if first == "--":
            return run_as_submitted(list(rest))
        (warn_of_changes if first.endswith(".digests") else begin)(first)
    except EzpzError as error:
        messages.error(error.cause, error.fix)
        return CANNOT_SERVE
    return 0


if __name__ == "__main__":
    sys.exit(main(*sys.argv[1:]))
