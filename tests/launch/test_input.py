"""Which ranks get the launch's standard input."""

import os
import shlex

import pytest

from ezpz.plan.stdin_program import LONGEST, reads_program
from launch.local_ranks import local, start
from support import lab, launch

READ = """
python
python3.12 -u -W ignore - --lr 1
/opt/bin/python -X dev /dev/stdin
bash
bash -euo pipefail
sh -s -- argument
env A=1 timeout 60 python
uv run --python python3.12 --with numpy python -
uv run -
apptainer exec image.sif python
bash wrapper.sh python
profiler --out x python -
bash -lc 'cd src && A=1 python - >log; echo done'
"""
DO_NOT_READ = """
python train.py -
python train.py --shell bash
python -um json.tool
python --version
bash -e train.sh -s
sh -c 'cat program | python -'
sh -c 'python - <program'
which python
env which bash
uv run -p python3.12 train.py -
cat -
"""


@pytest.mark.parametrize(("lines", "reads"), [(READ, True), (DO_NOT_READ, False)])
def test_a_command_that_reads_its_program_is_told_from_one_that_reads_data(lines, reads):
    wrong = [
        line for line in lines.split("\n") if line and reads_program(shlex.split(line)) != reads
    ]
    assert not wrong


def test_a_program_reaches_every_rank_of_every_attempt(tmp_path):
    program = f"""# {"é" * 40_000}
import os
assert os.environ["EZPZ_ATTEMPT"] == "1"
print(os.environ["RANK"], [name for name in os.environ if "PROGRAM" in name])"""
    flags = ("-n", "3", "--retries", "1", "--preload=csv")
    done = local(*flags, "python", "/dev/stdin", cwd=tmp_path, input=program, check=True)
    assert sorted(done.stdout.splitlines()) == ["0 []", "1 []", "2 []"]


def test_a_program_that_cannot_reach_every_rank_is_refused(tmp_path):
    done = local("-n", "2", "sh", cwd=tmp_path, input="touch ran\n".ljust(LONGEST + 1))
    assert done.returncode and "save the program in a file" in done.stderr
    ours, theirs = os.openpty()
    with open(ours), open(theirs) as terminal:
        launch = start("-n", "2", "sh", cwd=tmp_path, stdin=terminal)
        assert "here-document" in launch.communicate(timeout=60)[0] and launch.returncode
    assert not (tmp_path / "ran").exists()


@pytest.mark.lab
@pytest.mark.needs("mpiexec.openmpi")
def test_across_nodes_a_program_reaches_all_ranks_and_under_srun_so_does_data(tmp_path):
    (tmp_path / "job.sh").write_text("""
        echo 'echo $RANK' | ezpz launch --launcher openmpi sh >program
        seq 300000 | ezpz launch --preload=csv -c 'import os, sys
if os.environ["RANK"] != "1": print(sum(map(int, sys.stdin)))' >data
    """)
    lab("salloc -Q -N2 --ntasks-per-node=2 bash -e job.sh", tmp_path)
    assert sorted((tmp_path / "program").read_text().split()) == list("0123")
    assert (tmp_path / "data").read_text().split() == 3 * [str(sum(range(300_001)))]


def test_more_input_than_another_rank_can_get_is_an_error_and_never_a_part(tmp_path):
    program = "import sys; n = len(sys.stdin.read()); n and open('got', 'w').write(str(n))"
    done = launch(program, 2, tmp_path, "--stdin-rank", "1", input="x" * 70_000, check=False)
    assert done.returncode and "takes 65,536 bytes of input" in done.stderr
    assert not (tmp_path / "got").exists()
