"""Starting launches on local ranks, and reading what they leave."""

import json
import subprocess
import sys

from support import ezpz

LOCAL = ("launch", "--launcher", "local")


def local(*args, cwd, **options):
    return ezpz(*LOCAL, *args, cwd=cwd, **{"check": False, **options})


def python(code):
    return ("--", sys.executable, "-c", code)


def start(*args, cwd, **options):
    command = [sys.executable, "-m", "ezpz", *LOCAL, *args]
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "stdin": subprocess.DEVNULL}
    return subprocess.Popen(command, cwd=cwd, text=True, **{**pipes, **options})


def read_until(process, text):
    seen = ""
    while text not in seen:
        line = process.stdout.readline()
        assert line, f"the launch ended without {text!r}:\n{seen}"
        seen += line
    return seen


def the_run(folder):
    (found,) = folder.glob("outputs/runs/*")
    return found


def verdict_of(folder):
    return json.loads((the_run(folder) / "verdict.json").read_text())
