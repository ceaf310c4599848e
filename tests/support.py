"""Running ezpz the way its users do: in real processes, with a deadline."""

import os
import signal
import subprocess
import sys
import textwrap
from pathlib import Path

ROOT = Path(__file__).resolve().parent.parent
LAB = ROOT / "tests" / "lab" / "slurm-lab"
TOOLS = Path(os.environ.get("TEST_TOOLS", ROOT / ".tools"))
FIRST_JOB = 12345678  # the id of a lab's first job, which is as long as a real cluster's
LIBRARY = ROOT / "shell" / "ezpz.sh"


def run(command, cwd, env=None, timeout=180, check=True, input=None):
    """Run a command and capture its text. A value of None in `env` unsets the variable."""
    environ = {**os.environ, **(env or {})}
    with subprocess.Popen(
        [str(word) for word in command],
        cwd=cwd,
        env={name: str(value) for name, value in environ.items() if value is not None},
        stdin=subprocess.DEVNULL if input is None else subprocess.PIPE,
        stdout=subprocess.PIPE,
        stderr=subprocess.PIPE,
        errors="replace",
        start_new_session=True,
    ) as process:
        try:
            stdout, stderr = process.communicate(input, timeout)
        except BaseException:
            os.killpg(process.pid, signal.SIGKILL)  # the whole group, or a lab would live on
            raise
    done = subprocess.CompletedProcess(command, process.returncode, stdout, stderr)
    if check:
        assert done.returncode == 0, f"status {done.returncode}\n{done.stdout}\n{done.stderr}"
    return done


def ezpz(*args, cwd, **options):
    return run([sys.executable, "-m", "ezpz", *args], cwd, **options)


def launch(program, ranks, cwd, *flags, **options):
    """Run Python source, or a file, on local ranks. They start the default way, unless flagged."""
    if isinstance(program, str):
        source, program = program, Path(cwd) / "program.py"
        program.write_text(textwrap.dedent(source))
    flags = ("--launcher", "local", "-n", ranks, *flags)
    return ezpz("launch", *flags, "--", sys.executable, program, cwd=cwd, **options)


def lab(script, cwd, nodes=2, gpus=0, env=None, **options):
    """Run a bash script on the login node of a throwaway Slurm cluster."""
    env = {"LAB_NODES": nodes, "LAB_GPUS": gpus, "EZPZ_LIB": LIBRARY, **(env or {})}
    command = [LAB, "bash", "-euo", "pipefail", "-c", textwrap.dedent(script)]
    return run(command, cwd, env=env, **options)
