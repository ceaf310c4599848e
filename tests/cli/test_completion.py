"""The Tab key, in real shells on a real terminal."""

import os
import pty
import select
import subprocess
import time

import pytest

SHELLS = {
    "bash": (["bash", "--norc", "-i"], ""),
    "zsh": (["zsh", "-f", "-i"], "autoload -Uz compinit && compinit -u -D; "),
}
TYPED = {
    "ezpz sub": "submit",
    "ezpz launch -n 2 --prel": "launch -n 2 --preload",
    "ezpz submit -N 2 --fol": "submit -N 2 --follow",
    "ezpz submit --spare-n": "submit --spare-nodes",
    "ezpz launch python tra": "launch python train.py",
}


def read_until(terminal, text):
    seen, deadline = b"", time.monotonic() + 120
    while text not in seen:
        assert time.monotonic() < deadline, seen
        if select.select([terminal], [], [], 1)[0]:
            seen += os.read(terminal, 4096)


@pytest.mark.parametrize("shell", ["bash", pytest.param("zsh", marks=pytest.mark.needs("zsh"))])
def test_tab_completes_commands_flags_and_files(shell, tmp_path):
    (tmp_path / "train.py").touch()
    command, prelude = SHELLS[shell]
    terminal, its_end = pty.openpty()
    env = os.environ | {"HOME": str(tmp_path), "TERM": "vt100"}
    process = subprocess.Popen(
        ["setsid", "--ctty", *command],
        cwd=tmp_path,
        env=env,
        **dict.fromkeys(("stdin", "stdout", "stderr"), its_end),
    )
    try:
        set_up = f"{prelude}source <(ezpz --show-completion); echo step$((0))\n"
        os.write(terminal, set_up.encode())
        read_until(terminal, b"step0")
        for number, typed in enumerate(TYPED, 1):
            # Ctrl-A goes to the start of the line, to put `echo` before it.
            keys = f"{typed}\t\x01echo >>lines \nsleep 0.1; echo step$(({number}))\n"
            os.write(terminal, keys.encode())
            read_until(terminal, b"step%d" % number)
    finally:
        process.kill()
        process.wait()
        os.close(terminal)
        os.close(its_end)
    lines = (tmp_path / "lines").read_text().splitlines()
    assert lines == [f"ezpz {line}" for line in TYPED.values()]
