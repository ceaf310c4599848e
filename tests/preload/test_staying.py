"""Retries with --preload: the ranks are forked again from the process that has the imports."""

import os
import re
import signal
import sys
import time

import pytest

from launch.local_ranks import local, read_until, start
from preload.test_preload import ABOUT_ME
from support import lab, run

FLAGS = ("--retries", "1", "--preload=once")
ONCE = "print('importing')\n"
REPORT = """
import os, sys
is_preloaded = "once" in sys.modules
import once
server = int(open(f"/proc/{os.getppid()}/stat").read().rpartition(")")[2].split()[1])
print("attempt", os.environ["EZPZ_ATTEMPT"], "from", server, "yes" if is_preloaded else "no")
is_first = os.environ["EZPZ_ATTEMPT"] == "0"
"""


@pytest.fixture
def folder(tmp_path):
    (tmp_path / "once.py").write_text(ONCE)
    return tmp_path


def importers(text):
    return [set(re.findall(rf"attempt {attempt} from (\d+) yes", text)) for attempt in (0, 1)]


def test_a_retry_imports_nothing_and_runs_the_files_as_they_now_are(folder):
    (folder / "helper.py").write_text("def step():\n    raise KeyError(1)\n")
    (folder / "train.py").write_text(f"""{REPORT}
import helper
open("helper.py", "w").write("from added import step")
open("added.py", "w").write("def step(): print('mended')")
open("train.py", "a").write("print('edited')")
helper.step()
""")
    done = local("-n", "1", *FLAGS, "python", "train.py", cwd=folder, check=True)
    first, second = importers(done.stdout)
    assert first == second and done.stdout.count("importing") == 2
    assert done.stdout.endswith("mended\nedited\n")
    assert "KeyError: 1" in done.stderr and "/ezpz/" not in done.stderr
    assert not os.path.exists(f"/proc/{first.pop()}")


def test_a_rank_runs_as_the_interpreter_would(folder):
    (folder / "about.py").write_text("import once" + ABOUT_ME.replace("exit(3)", "exit(0)"))
    command = [sys.executable, "-O", "about.py", "an argument"]
    given = {"input": "typed", "env": {"PYTHONUNBUFFERED": 1}}  # as a rank prints at once
    forked = local("-n", "1", *FLAGS, "--", *command, cwd=folder, check=True, **given)
    assert forked.stdout == run(command, folder, **given).stdout


@pytest.mark.parametrize(
    "trouble",
    ["open('once.py', 'a').write('# edited')", "os.kill(server, 9)", "os.kill(server, 15)"],
)
def test_a_server_that_is_unfit_or_gone_costs_only_an_import(folder, trouble):
    code = f"{REPORT}\nif is_first:\n {trouble}; import time; time.sleep(0.3); print('lives'); 1/0"
    done = local("-n", "1", *FLAGS, "-c", code, cwd=folder, check=True)
    first, second = importers(done.stdout)
    assert len(first | second) == 2 and "lives" in done.stdout


def test_a_retry_declines_if_the_edited_script_now_sets_what_the_import_read(folder):
    (folder / "once.py").write_text("import os; MODE = os.environ.get('MODE')")
    edited = "import os; os.environ['MODE'] = 'new'; import once; print(once.MODE)"
    (folder / "train.py").write_text(f"import once; open('train.py', 'w').write({edited!r}); 1/0")
    assert local("-n", "1", *FLAGS, "python", "train.py", cwd=folder).stdout == "new\n"


@pytest.mark.parametrize(
    ("value", "change"),
    [("os.environ['EZPZ_ATTEMPT']", ""), ("open('data').read()", "open('data', 'w').write('1')")],
)
def test_a_retry_imports_again_if_the_import_read_what_has_changed(folder, value, change):
    (folder / "once.py").write_text(f"import os; VALUE = {value}")
    (folder / "data").write_text("0")
    code = f"import once; print(once.VALUE)\n{change}\nassert once.VALUE == '1'"
    assert local("-n", "1", *FLAGS, "-c", code, cwd=folder).stdout == "0\n1\n"


def test_nothing_outlives_a_supervisor_that_is_killed(folder):
    code = f"{REPORT}\nimport time; print('rank', os.getpid(), 'ready'); time.sleep(600)"
    launch = start("-n", "1", *FLAGS, "-c", code, cwd=folder)
    pids = re.findall(r"(?:from|rank) (\d+) (?:yes|ready)", read_until(launch, " ready\n"))
    launch.send_signal(signal.SIGKILL)
    launch.communicate(timeout=60)
    deadline = time.monotonic() + 30
    assert len(pids) == 2
    while any(os.path.exists(f"/proc/{pid}/cwd") for pid in pids):
        assert time.monotonic() < deadline
        time.sleep(0.05)


@pytest.mark.lab
@pytest.mark.needs("mpiexec.openmpi")
@pytest.mark.parametrize("launcher", ["srun", "openmpi"])
def test_a_world_restarts_from_one_import_on_each_node(folder, launcher):
    (folder / "train.py").write_text(f"""{REPORT}
import torch, torch.distributed as dist
dist.init_process_group("gloo")
assert not (is_first and dist.get_rank() == 3)
total = torch.ones(1)
dist.all_reduce(total)
print("total", total.item())
dist.destroy_process_group()
""")
    line = f"ezpz launch --launcher {launcher} --retries 1 --preload=torch,once python train.py"
    done = lab(f"salloc -Q -N2 --ntasks-per-node=2 sh -ec '{line}; squeue -hs | wc -l'", folder)
    first, second = importers(done.stdout)
    assert first == second and len(first) == 2
    assert "first failure: rank 3 on node002: AssertionError" in done.stderr
    assert done.stdout.endswith("total 4.0\n" * 4 + "0\n")


@pytest.mark.lab
def test_a_retrys_rank_is_in_the_only_step_whose_term_reaches_it(folder):
    (folder / "train.py").write_text(f"""{REPORT}
import signal, time
assert not is_first
signal.signal(signal.SIGTERM, lambda *_: sys.exit(print("saved")))
print(os.environ["SLURM_JOB_ID"], os.environ["SLURM_STEP_ID"], sep=".", file=open("step", "w"), flush=True)
time.sleep(60)
""")
    (folder / "job.sh").write_text(f"""
        ezpz launch {" ".join(FLAGS)} python train.py &
        until [ -s step ]; do kill -0 $!; sleep 0.1; done
        scancel --signal=TERM "$(cat step)"; wait $! || echo "status $?"
    """)
    done = lab("salloc -Q -N1 -n1 sh -e job.sh", folder, nodes=1)
    assert (folder / "step").read_text().endswith(".0\n") and done.stdout.endswith(
        "saved\nstatus 143\n"
    )
