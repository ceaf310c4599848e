import sys

import pytest

from support import lab, launch, run

PROGRAM = """
import os, pathlib, sys, ezpz
rank = ezpz.setup_torch()
def train(secret):
    ezpz.breakpoint(rank=int(sys.argv[1]) if sys.argv[1:] else 1)
    assert pathlib.Path("visited").exists() or not os.getenv("VISIT")
    total = ezpz.all_reduce(1)
    pathlib.Path(f"done.{rank}").write_text(str(total))
train(secret=rank * 1111)
"""


@pytest.mark.lab
def test_a_prompt_for_rank_3_on_another_node_while_the_others_wait(tmp_path):
    (tmp_path / "train.py").write_text(PROGRAM)
    commands = (
        "p secret, os.uname().nodename\n!open('visited', 'w').close()\nuntil 8\np total * 111\nc\n"
    )
    (tmp_path / "commands").write_text(commands)
    script = """
        VISIT=1 salloc -N2 --ntasks-per-node=2 \\
          ezpz launch --preload --stdin-rank 3 python train.py 3 <commands
    """
    done = lab(script, tmp_path)
    assert "(Pdb) (3333, 'node002')" in done.stdout and "(Pdb) 444" in done.stdout
    assert [file.read_text() for file in tmp_path.glob("done.*")] == ["4"] * 4


@pytest.mark.parametrize(
    ("flags", "typed"),
    [((), None), (("--preload",), "for rank 0\n"), (("--stdin-rank", "1"), "")],
    ids=["batch", "input goes elsewhere", "input ends"],
)
def test_without_input_the_rank_says_where_it_is_and_all_go_on(flags, typed, tmp_path):
    done = launch(PROGRAM, 2, tmp_path, *flags, input=typed)
    assert "in train\n" in done.stderr and "ezpz_launch --stdin-rank 1" in done.stderr
    assert [file.read_text() for file in tmp_path.glob("done.*")] == ["2"] * 2


def test_the_debugger_reads_input_in_a_forked_worker_and_restores_stdin(tmp_path):
    program = """
import multiprocessing, sys, ezpz
def work(secret, stdin=None):
    stdin = sys.stdin
    ezpz.utils.ForkedPdb().set_trace()
    print("restored:", sys.stdin is stdin)
multiprocessing.get_context("fork").Process(target=work, args=[41]).start()
"""
    done = run([sys.executable, "-c", program], tmp_path, input="p secret + 1\nc\n")
    assert "(Pdb) 42" in done.stdout and "restored: True" in done.stdout
