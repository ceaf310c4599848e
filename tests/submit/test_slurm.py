"""From the login node of a real Slurm cluster."""

import json
import re

import pytest

from support import FIRST_JOB, lab

pytestmark = pytest.mark.lab

AWKWARD = ["a\n#SBATCH --nodes=2\n#PBS -l nodes=2", "$(touch ran)", "`touch ran`", "it's", "", "*"]
ECHO = """
import json, os, sys
print(json.dumps([sys.argv[1:], os.environ["SLURM_JOB_NUM_NODES"], os.environ["KEY"][::-1]]))
"""
WAIT = """
import os, pathlib, signal, time
warned = pathlib.Path("warned")
if os.environ["RANK"] == "0":
    signal.signal(signal.SIGUSR1, lambda *_: warned.touch())
pathlib.Path("ready" + os.environ["RANK"]).touch()
while not warned.exists():
    time.sleep(0.05)
time.sleep(1)
left = float(os.environ["EZPZ_JOB_END"]) - time.time()
print("went on, with tens of minutes left:", round(left / 600))
"""


def test_a_job_runs_on_two_nodes_and_a_failure_comes_back(tmp_path):
    (tmp_path / "fail.py").write_text(
        "import os, time\nif os.environ['RANK'] == '1':\n    raise SystemExit(7)\ntime.sleep(60)\n"
    )
    done = lab(
        """
        ezpz submit --follow -N 2 -- python -m ezpz.examples.send_recv >ran
        ezpz submit --follow -N 2 -- python fail.py || echo "status $?"
        """,
        tmp_path,
        timeout=400,
    )
    ran = (tmp_path / "ran").read_text()
    assert "2 ranks on 2 nodes" in ran and "rank 0 on node001 got 1 from rank 1" in ran
    assert "ezpz: first failure: rank 1 on node002" in done.stdout
    assert done.stdout.endswith("status 7\nstatus 7\n")


@pytest.mark.every_slurm
def test_words_stay_text_and_secrets_stay_private(tmp_path):
    project = tmp_path / "a $(touch ran)\n#SBATCH -N2"
    project.mkdir()
    (project / "echo.py").write_text(ECHO)
    words = " ".join(f'"$WORD{index}"' for index in range(len(AWKWARD)))
    done = lab(
        f"""
        umask 000
        ezpz submit --follow --job-name "$WORD0 $WORD1" -x KEY=hunter2 python echo.py {words}
        scontrol show job >shown
        """,
        project,
        env={"SBATCH_OUTPUT": "elsewhere"} | {f"WORD{i}": word for i, word in enumerate(AWKWARD)},
    )
    (line,) = [line for line in done.stdout.splitlines() if line.startswith("[")]
    assert json.loads(line) == [AWKWARD, "1", "2retnuh"]
    assert not list(tmp_path.rglob("ran")) and "hunter2" not in done.stdout + done.stderr
    files = [file for file in tmp_path.rglob("*") if file.is_file()]
    (holder,) = [file for file in files if b"hunter2" in file.read_bytes()]
    assert holder.suffix == ".env" and holder.stat().st_mode & 0o077 == 0


def test_the_warning_reaches_a_handler_and_kills_nobody(tmp_path):
    (tmp_path / "wait.py").write_text(WAIT)
    done = lab(
        """
        ezpz submit --follow -N 2 --spare-nodes 1 -t 20 -- python wait.py &
        until [[ -e ready0 && -e ready1 ]]; do kill -0 $!; sleep 0.1; done
        squeue -h -o 'nodes %D'
        scancel --batch --signal=USR1 "$(squeue -h -o %A)"
        wait $!
        """,
        tmp_path,
        nodes=3,
    )
    assert done.stdout.count("went on, with tens of minutes left: 2") == 2
    assert "nodes 3" in done.stdout and "--no-kill" not in done.stdout


def test_following_shows_the_queue_and_a_cancelled_job_is_no_success(tmp_path):
    done = lab(
        """
        ezpz submit -N 9 -q nope true 2>&1 || echo "refused $?"
        first=$(ezpz submit --no-launch sleep 100)
        ezpz submit --follow true 2>state &
        until grep -q queued state; do kill -0 $!; sleep 0.1; done
        scancel --state=PENDING --name=true
        wait $! || echo "cancelled $?"
        cat state
        scancel "$first"
        """,
        tmp_path,
        nodes=1,
    )
    assert "invalid partition" in done.stdout and "refused 1" in done.stdout
    assert (
        "cancelled 1\n" in done.stdout and "before its script did: it was cancelled" in done.stdout
    )


@pytest.mark.every_slurm
def test_a_job_that_can_never_start_is_withdrawn_and_an_array_names_its_logs(tmp_path):
    done = lab(
        """
        ezpz submit -N 5 -x KEY=hunter2 -- true || echo "refused $?"
        ezpz submit -t 5h -- true || echo "too long $?"
        job=$(ezpz submit --array 0-1 -c 1 --no-launch -- true 2>array)
        until [[ -z $(squeue -h) ]]; do sleep 0.2; done
        ls "true-${job}_0.log" "true-${job}_1.log"
        """,
        tmp_path,
        nodes=1,
    )
    assert "refused 1" in done.stdout and "(PartitionTimeLimit), so it was" in done.stderr
    assert "debug has 1 x (8 CPUs" in done.stderr and "debug allows 1 h 00 min" in done.stderr
    assert "too long 1" in done.stdout
    assert len({file.stem for file in tmp_path.glob("outputs/jobs/[!.]*")}) == 1
    assert "warning" not in (tmp_path / "array").read_text()


def test_neither_an_old_log_nor_a_variable_outranks_this_submission(tmp_path):
    (tmp_path / f"false-{FIRST_JOB}.log").write_text(f"ezpz: job {FIRST_JOB} ended with status 0\n")
    done = lab(
        """
        export SBATCH_MEM_PER_CPU=100 SBATCH_ARRAY_INX=5 SBATCH_NETWORK=kept
        env -u SBATCH_ARRAY_INX ezpz submit --follow --no-launch false || echo "status $?"
        scontrol show job "$(ezpz submit --hold --mem 200 --array 1-2 true)"
        """,
        tmp_path,
        nodes=1,
    )
    assert "status 0" not in done.stdout and "\nstatus 1\n" in done.stdout
    assert {"MinMemoryNode=200M", "ArrayTaskId=1-2", "Network=kept"} <= set(done.stdout.split())


def test_values_are_kept_while_slurm_could_run_their_job(tmp_path):
    done = lab(
        """
        export EZPZ_KEEP_SUBMISSIONS=0
        held() { ezpz submit --hold -x KEY="$1" true >/dev/null; }
        held queued; held ended; held again; held forgotten; held elsewhere
        ids=($(squeue -h -o %A | sort -n))
        scancel "${ids[1]}" "${ids[3]}"
        stem() { grep -l "KEY=$1" outputs/jobs/*.env | sed 's/.env$//'; }
        sed -i -E "s/\\"(${ids[2]}|${ids[3]}|${ids[4]})\\"/\\"99\\"/" outputs/jobs/*.json
        sed -i 's/"login"/"another"/' "$(stem elsewhere).json"
        for name in forgotten elsewhere; do
          old=$(stem $name); for suffix in json env; do mv "$old.$suffix" "outputs/jobs/$name.$suffix"; done
        done
        SQUEUE_NAMES=other held last
        cat outputs/jobs/*.env
        """,
        tmp_path,
        nodes=1,
    )
    kept = set(re.findall(r"KEY=(\w+)", done.stdout))
    assert kept == {"queued", "ended", "again", "elsewhere", "last"}
