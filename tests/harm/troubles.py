"""Troubles that a healthy job outlives. Runs inside the lab: python -m harm.troubles CASE_JSON.

Each one starts the job, strikes, lets the job finish, and asserts that it did strike.
"""

import contextlib
import fcntl
import json
import os
import random
import re
import shutil
import signal
import socket
import struct
import sys
import sysconfig
import termios
import time
import venv
from pathlib import Path

from harm.job import LONG, PORTS, RANKS, Case, Job, on_host, shell, wait_until
from support import ROOT

NODE002 = "10.77.0.11"


def send_all(pids, number):
    for pid in pids:
        with contextlib.suppress(ProcessLookupError):
            os.kill(pid, number)


def descendants(pid):
    children = [int(child) for child in shell(f"pgrep -P {pid} || :").split()]
    return children + [below for child in children for below in descendants(child)]


@contextlib.contextmanager
def stopped(pids):
    send_all(pids, signal.SIGSTOP)
    yield
    send_all(reversed(pids), signal.SIGCONT)


def assert_ranks_stood_still(job, ranks):
    pause = min(job.record_of(rank)["longest_pause"] for rank in ranks)
    assert pause > job.case.seconds - 1, f"never struck: a rank stood still for only {pause:.1f} s"


def stopped_node(job):
    job.start()
    if job.is_local:
        pids = descendants(job.pid())
    else:
        pids = [int(pid) for pid in shell("ip netns pids node002").split()]
    with stopped(pids):
        job.let_run()
    job.let_recover()
    job.finish()
    assert_ranks_stood_still(job, [2, 3])


def suspended_job(job):
    job.start()
    if job.is_local:
        with stopped([job.pid(), *descendants(job.pid())]):
            job.let_run()
    else:
        job_id = shell("squeue -h -o %i").strip()
        shell(f"scontrol suspend {job_id}")
        # Slurm sends SIGTSTP, and SIGSTOP two seconds later.
        states = "ps -o state= -p $(cat up-? | xargs | tr ' ' ,)"
        wait_until(lambda: set(shell(states).split()) == {"T"}, 30)
        job.let_run()
        shell(f"scontrol resume {job_id}")
    job.finish()
    assert_ranks_stood_still(job, range(RANKS))


class Firewall:
    """An nftables rule for the packets that arrive, on each of some hosts of the lab."""

    def __init__(self, matches, action="drop"):
        self.hosts = list(matches)
        for host, match in matches.items():
            chain = (
                f"chain arriving {{ type filter hook input priority 0; {match} counter {action}; }}"
            )
            on_host(host, f"nft 'table inet trouble {{ {chain}; }}'")

    def remove(self):
        rules = "".join(on_host(host, "nft list table inet trouble") for host in self.hosts)
        for host in self.hosts:
            on_host(host, "nft delete table inet trouble")
        assert re.search(r"packets [1-9]", rules), "never struck: no packet met the rule"


def network_cut(job):
    """Packets are dropped where they arrive, so that no sender is told."""
    job.start()
    if job.is_local:
        firewall = Firewall({"login": "iif lo"})
    else:
        from_node = f"ip saddr {NODE002}"
        firewall = Firewall({"login": from_node, "node001": from_node, "node002": "iif hsn0"})
    job.let_run()
    firewall.remove()
    job.let_recover()
    job.finish()


def port_closed(job, action):
    firewall = Firewall({job.launch_host: f"tcp dport {PORTS}"}, action)
    job.start()
    job.let_run()
    job.finish()
    firewall.remove()


def port_blocked(job):
    """The port is blocked in mid-run, and stays so."""
    job.start()
    firewall = Firewall({job.launch_host: f"tcp dport {PORTS}"})
    job.let_run()
    job.finish()
    firewall.remove()


def supervisor_port(job):
    low, high = PORTS.split("-")
    listing = on_host(job.launch_host, f"ss -Hltn 'sport >= :{low} and sport <= :{high}'")
    assert listing, f"never struck: nothing listens on {PORTS}"
    return int(listing.split()[3].rpartition(":")[2])


def broken_connection(job):
    """Resets the connections three times, at either end. The first meets a flood in flight."""
    chance = random.Random(job.case.seed)
    job.start()
    port, broken = supervisor_port(job), 0
    job.flood(20_000)
    for last in (False, False, True):
        if last and job.case.ends_meanwhile:
            Path("finish").touch()
        time.sleep(chance.uniform(0.05, 0.2))
        end = chance.choice(["sport", "dport"])
        for host in job.hosts:
            broken += len(on_host(host, f"ss -HKtn state established {end} = :{port}").splitlines())
        time.sleep(job.case.seconds / 3)
    job.finish()
    assert broken, "never struck: no connection was reset"


def stranger(job, messages):
    """Opens one connection for each message, sends it, and stays until the job has ended."""
    job.start()
    address = ("127.0.0.1" if job.is_local else job.launch_host, supervisor_port(job))
    with contextlib.ExitStack() as connections:
        for message in messages:
            connection = connections.enter_context(socket.create_connection(address, 30))
            with contextlib.suppress(ConnectionError, TimeoutError):
                connection.sendall(message)
        assert not job.has_ended(), "the launch ended as the stranger came"
        job.let_run()
        job.finish()


def rubbish(job):
    chance = random.Random(job.case.seed)
    messages = [chance.randbytes(size) for size in (1, 3, 16, 64, 1000, 100_000, 4_000_000)]
    messages += [b"GET / HTTP/1.1\r\nHost: lab\r\n\r\n", b"SSH-2.0-OpenSSH_9.2\r\n", b"{}\n"]
    messages += [b"\xff" * 4096, b"\0" * 4096, b"[" * 100_000, struct.pack("!I", 2) + b"[]"]
    stranger(job, messages)


@contextlib.contextmanager
def asked_for_stacks(job):
    """Starts the job and keeps it quiet, so that the supervisor asks for stacks during the trouble."""
    job.env["EZPZ_SILENT_AFTER"] = "3"
    job.start()
    Path("quiet").touch()
    yield
    job.finish()


def dead_controller(job):
    with asked_for_stacks(job):
        pid = int(Path(os.environ["SLURM_CONF"]).with_name("slurmctld.pid").read_text())
        os.kill(pid, signal.SIGKILL)
        assert wait_until(lambda: not Path(f"/proc/{pid}").exists(), 10), "never struck"
        job.let_run()


def deleted_run_folder(job):
    with asked_for_stacks(job):
        assert list(Path().glob("outputs/runs/*/run.json")), "never struck: there is no run folder"
        shutil.rmtree("outputs")
        job.let_run()


def threads_waiting_for_fuse():
    waiting = 0
    for file in Path("/proc").glob("[0-9]*/task/*/wchan"):
        with contextlib.suppress(OSError):
            waiting += "fuse" in file.read_text()
    return waiting


def stalled_run_folder(job):
    """Covers the folder, on every host, with a FUSE mount that no server answers.

    Every call on it blocks, as on a stalled NFS mount, and fails when the mount is taken away.
    """
    with asked_for_stacks(job), contextlib.ExitStack() as mounts:
        folder, lab = Path("outputs").resolve(), Path(os.environ["SLURM_CONF"]).parent
        for host in job.hosts:
            pid = os.getpid() if host == "login" else int((lab / f"{host}.ns").read_text())
            enter = f"nsenter --mount --target {pid}"
            device = os.open("/dev/fuse", os.O_RDWR)
            mounts.callback(os.close, device)
            options = f"fd={device},rootmode=40000,user_id=0,group_id=0"
            shell(f"{enter} mount -cin -t fuse -o {options} stalled {folder}", pass_fds=[device])
            mounts.callback(shell, f"{enter} umount -clin {folder}")
        assert wait_until(threads_waiting_for_fuse, 15), "never struck: nobody waits for the folder"
        job.let_run()


def moved_venv(job):
    """The job runs from a venv that holds its own copy of ezpz, laid out as in the wheel."""
    home = Path("venv").resolve()
    venv.create(home, symlinks=True)
    packages = next(home.glob("lib/*/site-packages"))
    shutil.copytree(ROOT / "src" / "ezpz", packages / "ezpz")
    shutil.copytree(ROOT / "shell", packages / "ezpz" / "shell")
    (packages / "dependencies.pth").write_text(sysconfig.get_path("purelib"))
    job.python = home / "bin" / "python"
    with asked_for_stacks(job):
        home.rename("moved")
        job.let_run()
    assert job.record_of(0)["prefix"] == str(home), "never struck: the ranks ran from elsewhere"


def flood(job):
    """About 60 MB at once, with which the ranks may end."""
    job.start()
    job.flood(150_000)
    if not job.case.ends_meanwhile:
        job.let_run()
    job.finish()
    assert job.record_of(0)["lines"] > 150_000, "never struck: there was no flood"


def slow_reader(job):
    """The reader of stdout takes 100 kB/s of a 15 MB flood, or in a long run nothing at all."""

    def is_backed_up():
        unread = fcntl.ioctl(job.stdout.descriptor, termios.FIONREAD, bytes(4))
        return struct.unpack("i", unread)[0] > 30_000

    job.start()
    job.stdout.bytes_per_second = 0 if job.case.seconds >= LONG else 100_000
    job.flood(40_000)
    assert wait_until(is_backed_up, 30), "never struck: the pipe did not fill"
    job.let_run()
    job.stdout.bytes_per_second = None
    job.finish()


TROUBLES = {
    "stopped-node": stopped_node,
    "network-cut": network_cut,
    "suspended-job": suspended_job,
    "slow-reader": slow_reader,
    "stalled-run-folder": stalled_run_folder,
    "deleted-run-folder": deleted_run_folder,
    "dead-controller": dead_controller,
    "moved-venv": moved_venv,
    "flood": flood,
    "broken-connection": broken_connection,
    "stranger-rubbish": rubbish,
    "stranger-silent": lambda job: stranger(job, [b""] * 300),
    "port-refused": lambda job: port_closed(job, "reject with tcp reset"),
    "port-dropped": lambda job: port_closed(job, "drop"),
    "port-blocked": port_blocked,
}

if __name__ == "__main__":
    case = Case(*json.loads(sys.argv[1]))
    TROUBLES[case.trouble](Job(case))
