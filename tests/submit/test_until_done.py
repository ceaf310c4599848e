"""--until-done on a real Slurm, and on an imitation of PBS."""

import json
import re
import textwrap

import pytest

from submit import fake_pbs
from submit.scenes import FUNCTIONS, PREEMPTION, progress
from support import FIRST_JOB, ezpz, lab, run

# `sh acts.sh A B` does A in its first start, and B in its second. It never imports ezpz.
ACTS = """
[ "${RANK:-0}" = 0 ] || exec sh -c 'until [ -e over-$SLURM_JOB_ID ]; do sleep 0.1; done'
echo >>starts; start=$(wc -l <starts); shift $((start - 1))
echo "start $start: $1"
case $1 in
  save) trap 'touch over-$SLURM_JOB_ID; exit 0' USR1 ;;
  crash) exit 7 ;;
  done) touch over-$SLURM_JOB_ID; exit ;;
esac
touch "up-$start"
until [ -e go ]; do sleep 0.1; done
"""


@pytest.fixture
def slurm(tmp_path):
    (tmp_path / "acts.sh").write_text(ACTS)

    def play(script, nodes=1):
        script = f"{FUNCTIONS}\n{textwrap.dedent(script)}\nawait is_idle\n"
        return lab(script, tmp_path, nodes, env={"LAB_CONF": PREEMPTION}, timeout=400).stdout

    return play


@pytest.fixture
def pbs(tmp_path):
    (tmp_path / "acts.sh").write_text(ACTS)
    env = fake_pbs.install(tmp_path / "site")

    def play(script):
        idle = 'is_idle() { [[ -z $(qselect) ]]; }; FLAGS="--until-done --launcher local -n 1"'
        script = f"{FUNCTIONS}\n{idle}\n{textwrap.dedent(script)}\nawait is_idle\n"
        return run(["bash", "-euc", script], tmp_path, env, timeout=400).stdout

    yield play
    fake_pbs.close(tmp_path / "site")


def starts(printed):
    return re.findall(r"^start \d+: (\w+)", printed, re.MULTILINE)


def ending(folder):
    record = progress(folder)
    return record["outcome"], len(record["jobs"]), record["successor"]


@pytest.mark.lab
def test_a_run_outlasts_a_warning_a_preemption_and_each_of_its_nodes(slurm, tmp_path):
    printed = slurm(
        """
        export SLURM_HINT=multithread
        ezpz submit --until-done -N2 --follow -- sh -c 'echo "$SLURM_HINT"; exec sh acts.sh "$@"' - \\
          save wait wait wait done &
        is_up() {  # both ranks have started, and the log has their lines
          [[ -e up-$1 && $(grep -c '^multithread\\|^start' "sh-$(job "$1").log") == 3 ]]
        }
        await is_up 1; scancel --batch --signal=USR1 "$(job 1)"
        await is_up 2; sbatch -Q -p urgent -N4 --exclusive -o /dev/null --wrap true
        node() { scontrol show hostnames "$(squeue -h -j "$(job "$1")" -o %N)" | sed -n "$2p"; }
        await is_up 3; kill_node "$(node 3 1)"
        await is_up 4; kill_node "$(node 4 2)"
        wait $!
        """,
        nodes=4,
    )
    assert starts(printed) == ["save", "wait", "wait", "wait", "done"]
    assert printed.count("multithread\n") == 10
    for why in ("ended after a warning signal", "was preempted", "lost a node"):
        assert f"{why}; the run goes on" in printed
    assert ending(tmp_path) == ("done", 5, "")
    launches = [json.loads(file.read_text()) for file in tmp_path.glob("outputs/runs/*/run.json")]
    (stem,) = {launch["until_done"] for launch in launches}
    assert len(launches) == 5 and list(tmp_path.glob("outputs/jobs/*.sh")) == [
        tmp_path / f"{stem}.sh"
    ]


@pytest.mark.lab
def test_a_program_that_crashes_uses_one_job_after_its_retries(slurm, tmp_path):
    printed = slurm(
        "ezpz submit --until-done --follow --retries 1 -- sh acts.sh crash crash || echo status $?"
    )
    assert starts(printed) == ["crash", "crash"] and printed.endswith("\nstatus 7\n")
    assert ending(tmp_path) == ("failed", 1, "")


@pytest.mark.lab
@pytest.mark.parametrize("how", ["scancel", "scancel --signal=KILL --full"])
def test_scancel_ends_the_run(slurm, tmp_path, how):
    printed = slurm(
        f"""
        ezpz submit --until-done --follow -- sh acts.sh wait done &
        await test -e up-1; {how} {FIRST_JOB}
        wait $! || echo "status $?"
        """
    )
    assert starts(printed) == ["wait"] and printed.endswith("\nstatus 143\n")
    assert ending(tmp_path) == ("stopped", 1, "")


@pytest.mark.lab
def test_a_program_that_never_got_the_warning_is_done_when_it_ends_well(slurm, tmp_path):
    slurm(
        """
        ezpz submit --until-done -- sh acts.sh wait
        await test -e up-1; scancel --batch --signal=USR1 "$(job 1)"
        await grep -qr 'kept from ranks' --include='*.log'; touch go
        """
    )
    assert ending(tmp_path) == ("done", 1, "")


@pytest.mark.lab
def test_a_run_that_resumes_goes_on_and_one_that_does_not_is_stopped(slurm, tmp_path):
    (tmp_path / "counts.sh").write_text(
        'trap "exit 0" USR1; first=$(cat "${2-none}" 2>/dev/null || echo 0)\n'
        'for step in $first $((first + 1)); do echo "$1 step $step"; done\n'
        'echo $((first + 2)) >"$1"; [ $first != 6 ] || exit 0\n'
        'scancel --batch --signal=USR1 "$SLURM_JOB_ID"; while :; do sleep 0.1; done\n'
    )
    printed = slurm(
        """
        ezpz submit --until-done -n 1 --resume-with good --follow -- sh counts.sh good 2>&1
        ! ezpz submit --until-done -n 1 --follow -- sh counts.sh bad 2>&1
        """
    )
    assert re.findall(r"good step (\d)", printed) == list("01234567")
    assert re.findall(r"bad step (\d)", printed) == list("010101")
    assert printed.count("warning: the program began again from step 0") == 2
    assert "the run ends: 2 jobs began again from the first step, and got no further" in printed


@pytest.mark.lab
def test_a_rerun_resumes_an_unfinished_run_and_repeats_a_finished_one(slurm, tmp_path):
    (tmp_path / "once.sh").write_text('echo "start $*" >>starts; [ "$1" ]\n')
    slurm(
        """
        ezpz submit --until-done -n 1 --resume-with resumed --follow -- sh once.sh || true
        for _ in 1 2; do ezpz rerun; ezpz logs -f; done
        """
    )
    assert (tmp_path / "starts").read_text().splitlines() == ["start ", "start resumed", "start "]


@pytest.mark.lab
def test_trials_that_slurm_refuses_at_the_time_limit_run_in_the_next_job(slurm, tmp_path):
    # Slurm refuses steps as soon as the limit has passed, and ends the job at its next look.
    (tmp_path / "trials.txt").write_text("".join(f"sh -c 'echo {n} >>ran'\n" for n in range(4)))
    (tmp_path / "job.sh").write_text(
        'mkdir once && scontrol update JobId="$SLURM_JOB_ID" EndTime=now+1 && sleep 2\n'
        "exec ezpz sweep --at-once 1 --cpu-bind none trials.txt\n"
    )
    slurm("ezpz submit --until-done --follow --no-launch -- sh job.sh")
    assert (tmp_path / "ran").read_text().split() == list("0123")
    assert ending(tmp_path) == ("done", 2, "")


@pytest.mark.lab
def test_a_sweep_goes_on_with_the_trials_that_are_left(slurm, tmp_path):
    (tmp_path / "my trials.txt").write_text("sh -c 'echo >>first'\nsh acts.sh save done\nfalse\n")
    printed = slurm(
        """
        ezpz submit --until-done --follow --sweep 'my trials.txt' --at-once 1 &
        await test -e up-1; scancel --batch --signal=USR1 "$(job 1)"
        wait $! || echo "status $?"
        """
    )
    assert "2 done, 1 failed" in printed and printed.endswith("\nstatus 1\n")
    assert [(tmp_path / name).read_text() for name in ("first", "starts")] == ["\n", "\n\n"]
    assert ending(tmp_path) == ("failed", 2, "")


@pytest.mark.parametrize("flags", ["$FLAGS", "--until-done --no-launch"])
def test_a_program_that_should_stop_is_not_done(pbs, tmp_path, flags):
    (tmp_path / "train.py").write_text("import ezpz\nassert ezpz.should_stop(margin=7200)\n")
    end = "-x EZPZ_JOB_END=1" if "no-launch" in flags else ""
    printed = pbs(f"ezpz submit {flags} {end} --max-jobs 1 --follow python train.py || echo $?")
    assert "(--max-jobs); the last stopped for time" in printed
    assert printed.endswith("ended with status 0\n75\n")
    for file in tmp_path.glob("outputs/runs/*/verdict.json"):
        verdict = json.loads(file.read_text())
        assert (verdict["kind"], verdict["status"]) == ("stopped", 0)
        assert "ezpz: stopped for time" in printed and "ended well" not in printed


def test_on_pbs_a_run_outlasts_a_preemption_and_its_node(pbs, tmp_path):
    printed = pbs(
        """
        ezpz submit $FLAGS --follow -x KEY=kept -- sh -c 'echo $KEY; exec sh acts.sh "$@"' - \\
          wait wait wait wait done &
        await test -e up-1; preempt 0
        await test -e up-2; kill-node 0
        await test -e up-3; touch site/no-rerun; kill-node 0
        await test -e up-4; evict "$(job 2)"
        wait $!
        """
    )
    assert starts(printed) == [*["wait"] * 4, "done"] and printed.count("kept\n") == 5
    assert "was preempted; the run goes on" in printed
    assert "was put back in the queue" in printed and "cancelled" not in printed
    assert ending(tmp_path) == ("done", 3, "")


def test_on_pbs_the_wall_time_is_not_taken_for_qdel(pbs, tmp_path):
    printed = pbs(
        """
        touch site/no-history
        ezpz submit $FLAGS --max-jobs 2 --follow -- sh acts.sh wait wait &
        await test -e up-1; expire 0
        await test -e up-2; expire 1
        wait $! || echo $?
        """
    )
    assert "job 0.login reached its time limit; the run goes on in job 1.login" in printed
    assert printed.endswith("\n75\n") and ending(tmp_path) == ("stopped", 2, "")


@pytest.mark.parametrize("site", ["touch site/no-history", "echo 0 >site/kill-delay"])
def test_qdel_ends_the_run(pbs, tmp_path, site):
    printed = pbs(
        f"""
        {site}
        ezpz submit $FLAGS --follow -- sh acts.sh wait done &
        await test -e up-1; qdel 0
        wait $! || echo "status $?"
        """
    )
    assert starts(printed) == ["wait"] and printed.endswith("\nstatus 143\n")
    assert ending(tmp_path) == ("stopped", 1, "")


def test_on_pbs_a_crash_uses_one_job_and_the_script_starts_the_run_again(pbs, tmp_path):
    printed = pbs(
        """
        ezpz submit $FLAGS --follow -- sh acts.sh crash wait || echo "status $?"
        await is_idle; qsub outputs/jobs/*.sh; await test -e up-2
        qsub outputs/jobs/*.sh; await grep -qr 'is at work on this run' --include='*.log'
        touch go
        """
    )
    assert "\nstatus 7\n" in printed and (tmp_path / "starts").read_text() == "\n\n"
    assert progress(tmp_path)["jobs"] == ["3.login"] and ending(tmp_path) == ("done", 1, "")


@pytest.mark.parametrize(
    ("before", "during", "cause", "status"),
    [
        ("touch site/no-qsub-in-jobs", "", "its next job could not be queued", 75),
        ("", "qdel 1;", "its next job, 1.login, was cancelled", 143),
    ],
)
def test_a_run_with_no_next_job_is_not_called_done(pbs, before, during, cause, status):
    printed = pbs(
        f"""
        {before}
        ezpz submit $FLAGS --follow -- sh -c 'echo $PPID >agent; exec sh acts.sh save save' &
        await test -e up-1; {during} kill -USR1 "$(cat agent)"
        [[ "{during}" ]] || {{ await test -e up-2; kill -USR1 "$(cat agent)"; }}
        wait $! || echo "status $?"
        """
    )
    assert cause in printed and printed.endswith(f"\nstatus {status}\n")


def test_a_job_that_qsub_queued_without_saying_so_does_not_repeat_a_finished_run(pbs, tmp_path):
    real = (tmp_path / "site/bin/qsub").rename(tmp_path / "site/bin/real")
    (tmp_path / "site/bin/qsub").write_text(
        f'#!/bin/sh\n[ "$PBS_JOBID" ] || exec {real} "$@"\n'
        f'{real} "$@" >/dev/null; echo "qsub: Request timed out"; exit 1\n'
    )
    (tmp_path / "site/bin/qsub").chmod(0o755)
    pbs("ezpz submit $FLAGS -- sh acts.sh done done")
    assert "the run has ended already" in (tmp_path / "sh-2.log").read_text()
    assert (tmp_path / "starts").read_text() == "\n"


def test_where_nodes_cannot_submit_every_job_is_queued_at_once(pbs, tmp_path):
    (tmp_path / "table.yaml").write_text("machines: {closed: {submit: {login_only: true}}}\n")
    printed = pbs(
        """
        touch site/no-qsub-in-jobs
        export EZPZ_MACHINES=$PWD/table.yaml EZPZ_MACHINE=closed
        ezpz submit $FLAGS --max-jobs 5 --follow -- sh acts.sh wait wait done &
        await test -e up-1; expire 0
        await test -e up-2; expire 1
        wait $!
        """
    )
    assert starts(printed) == ["wait", "wait", "done"] and "cannot queue" not in printed
    assert ending(tmp_path) == ("done", 3, "") and not list(tmp_path.glob("sh-[34].log"))


def test_a_queue_that_the_table_says_takes_one_job_is_refused(tmp_path):
    flags = ("submit", "--dry-run", "--until-done", "-A", "mine")
    env = {"EZPZ_MACHINE": "aurora"}
    refused = ezpz(*flags, "true", cwd=tmp_path, env=env, check=False)
    assert refused.returncode == 1 and "fix: use -q capacity" in refused.stderr
    assert "#PBS -r y\n" in ezpz(*flags, "-q", "capacity", "true", cwd=tmp_path, env=env).stdout


def test_without_its_records_a_run_ends_in_a_sentence(pbs, tmp_path):
    pbs(
        """
        ezpz submit $FLAGS -- sh acts.sh wait done
        await test -e up-1; rm -r outputs; expire 0
        """
    )
    log = (tmp_path / "sh-1.log").read_text()
    assert "the run ends: the submission's record" in log and "Traceback" not in log
