"""In the lab: a firewall in front of the supervisor, a dead controller, and job scripts' signals."""

import pytest

from support import lab

pytestmark = [pytest.mark.lab, pytest.mark.needs("nft", "mpiexec.openmpi", "mpiexec.hydra")]

FIREWALL = """
nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }'
nft 'add rule inet wall in tcp dport 31000-31009 reject with tcp reset'
"""
WAIT = "until [[ -e up-0 && -e up-1 ]]; do sleep 0.05; done"


@pytest.mark.parametrize("launcher", ["srun", "openmpi", "hydra"])
def test_behind_a_firewall_a_job_runs_and_fails_rightly(tmp_path, launcher):
    start = (
        f"EZPZ_PORT_RANGE=31000-31009 salloc -Q -N2 ezpz launch --quiet -n 2 --launcher {launcher}"
    )
    done = lab(
        f"""{FIREWALL}
        {start} sh -c 'seq -f "$RANK %.0f" 5000' >out
        {start} sh -c '[ $RANK = 1 ] && exit 7; exec sleep 987' || echo "status $?"
        for _ in {{1..100}}; do pgrep -f 'sleep 98[7]$' >/dev/null || exit 0; sleep 0.1; done; false
        """,
        tmp_path,
    )
    printed = (tmp_path / "out").read_text()
    assert sorted(printed) == sorted("".join(f"{r} {n}\n" for r in "01" for n in range(1, 5001)))
    assert done.stdout == "status 7\n"
    assert done.stderr.count("cannot reach the supervisor") == 2
    assert "ezpz: first failure: rank 1 on node002: exit code 7" in done.stderr


def test_from_a_login_node_it_listens_among_sruns_ports(tmp_path):
    script = """
    echo SrunPortRange=31000-31099 >>"$SLURM_CONF"; scontrol reconfigure
    nft 'add table inet wall; add chain inet wall in { type filter hook input priority 0; }'
    nft 'add rule inet wall in tcp flags == syn tcp dport 32768-65535 reject with tcp reset'
    salloc -Q -N2 ezpz launch --quiet -n 2 true
    """
    assert lab(script, tmp_path).stderr == ""


def test_with_the_controller_down_the_others_are_still_stopped(tmp_path):
    (tmp_path / "scenario.sh").write_text(
        f"""
        ezpz launch -n 2 sh -c 'touch up-$RANK; [ $RANK = 0 ] && exec sleep 987
          until [ -e go ]; do sleep 0.1; done; exit 7' &
        {WAIT}
        controller=$(<"${{SLURM_CONF%/*}}/slurmctld.pid")
        kill -STOP "$controller"; touch go
        wait $! || echo "status $?"
        pgrep -f 'sleep 98[7]$' || kill -CONT "$controller"
        """
    )
    assert lab("salloc -Q -N2 bash -eu scenario.sh", tmp_path).stdout == "status 7\n"


def test_a_launch_in_the_background_gets_the_signal_that_the_scripts_trap_passes_on(tmp_path):
    (tmp_path / "job.sh").write_text(
        f"""#!/bin/bash
        source "$EZPZ_LIB"
        trap 'kill -USR1 $launch; wait $launch; echo "ended with $?"; exit' USR1
        ezpz_launch --quiet sh -c 'trap "sleep 1; echo saved; exit 0" USR1; touch up-$RANK; while :; do sleep 0.1; done' &
        launch=$!
        {WAIT}
        scancel --batch --signal=USR1 $SLURM_JOB_ID &
        wait $launch
        """
    )
    assert lab("lab-batch -N2 job.sh", tmp_path).stdout.endswith("saved\nsaved\nended with 0\n")


def test_a_job_that_slurm_kills_while_it_saves_is_recorded_as_stopped(tmp_path):
    done = lab(
        f"""
        id=$(sbatch --parsable -N2 -o log --wrap "exec ezpz launch sh -c 'trap : TERM; touch up-\\$RANK; while :; do sleep 1; done'")
        {WAIT}
        scancel "$id"
        until [[ -z $(squeue -h) ]]; do sleep 0.2; done
        ezpz report
        """,
        tmp_path,
    )
    assert "ezpz: stopping on SIGTERM" in (tmp_path / "log").read_text()
    assert "\nezpz: stopped " in done.stdout
    assert "state     running" not in done.stdout
