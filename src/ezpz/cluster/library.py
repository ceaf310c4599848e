"""Questions to the shell library, which knows the machine, the job and the launcher's line.

shell/lib/answers.sh has every question.
"""

import os
import subprocess
from collections.abc import Callable, Mapping

from ezpz.common.layout import PACKAGE, PACKAGE_PARENT
from ezpz.errors import EzpzError

TIME_LIMIT = 120


def library_path() -> str:
    """Return the path of ezpz.sh: in the package when installed, beside `src` in a checkout."""
    installed = os.path.join(PACKAGE, "shell", "ezpz.sh")
    if os.path.exists(installed):
        return installed
    return os.path.join(os.path.dirname(PACKAGE_PARENT), "shell", "ezpz.sh")


class Answer(dict[str, list[str]]):
    """Each key's values, in the order given. `warnings` are the library's, from its stderr."""

    warnings: list[str]

    def text(self, key: str) -> str:
        return self.get(key, [""])[-1]


Ask = Callable[..., Answer]  # `ask`, or something that remembers its answers


def ask(question: str, *args: str, environ: Mapping[str, str] | None = None) -> Answer:
    """Run `_ezpz_answer_QUESTION ARGS...`, which replies with `_ezpz_say KEY VALUE...`."""
    env = dict(os.environ if environ is None else environ)
    env.pop("BASH_ENV", None)  # sites point it at slow module set-up
    script = 'source "$0" && "$@"'
    try:
        done = subprocess.run(
            ["bash", "-c", script, library_path(), f"_ezpz_answer_{question}", *args],
            env=env,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=TIME_LIMIT,
        )
    except FileNotFoundError:
        raise EzpzError("bash is not on PATH", "add the folder that holds bash") from None
    except subprocess.TimeoutExpired:
        raise EzpzError(
            f"the scheduler or the file system did not answer within {TIME_LIMIT} s",
            "try `squeue` or `qstat`, and run the command again when it answers",
        ) from None
    messages = done.stderr.decode(errors="replace")
    if done.returncode:
        cause, _, fix = messages.strip().removeprefix("ezpz: ").partition("\n  fix: ")
        raise EzpzError(cause or f"the shell library failed with status {done.returncode}", fix)
    answer = Answer()
    answer.warnings = [line.removeprefix("ezpz: warning: ") for line in messages.splitlines()]
    for record in os.fsdecode(done.stdout).split("\0")[:-1]:
        key, _, value = record.partition("=")
        answer.setdefault(key, []).append(value)
    return answer
