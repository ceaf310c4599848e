"""Healthy and broken clusters, made for real. Mounts and rules live in the lab's namespaces."""

import importlib.util
import sys
from pathlib import Path

import pytest

from doctor.kit import Report, dummy_torch, package
from support import lab

pytestmark = pytest.mark.lab

TORCH = Path(importlib.util.find_spec("torch").origin).parent
HELPERS = f"""
on() {{ lab-ssh "$1" "cd '$PWD' && PATH=/usr/sbin:/sbin:\\$PATH && ${{*:2}}"; }}
use_torch() {{ on "$1" mount --bind "$2/torch" '{TORCH}'; }}
firewall() {{
  echo "table inet lab {{ chain c {{ type filter hook $2 priority 0; $3; }}; }}" | on "$1" nft -f -
}}
doctor() {{
  echo 0 >"$1.status"; ezpz doctor --json "${{@:2}}" >"$1.json" || echo $? >"$1.status"
}}
"""


def in_job(script, folder, nodes, flags="", **options):
    """Runs the script in an allocation of every node, and returns a reader of its reports."""
    (folder / "home").mkdir()
    (folder / "job.sh").write_text(HELPERS + script)
    env = {"HOME": folder / "home", "XDG_CACHE_HOME": None, **options.pop("env", {})}
    command = f"salloc -Q -N{nodes} {flags} bash -eu job.sh"
    lab(command, folder, nodes=nodes, env=env, timeout=400, **options)

    def read(name):
        report = Report((folder / f"{name}.json").read_text())
        has_error = any(finding["status"] == "error" for finding in report)
        assert int((folder / f"{name}.status").read_text()) == has_error
        return report

    return read


@pytest.mark.needs("script")
def test_a_healthy_cluster_raises_no_alarm_from_an_interactive_shell(tmp_path):
    script = """
    export -f doctor
    SHELL=$BASH script -qec "srun -n2 --pty bash -c '((SLURM_PROCID)) || doctor all'" /dev/null
    ! srun -n2 ezpz doctor 2>copies
    """
    report = in_job(script, tmp_path, 2)("all")
    assert not report.problems
    assert "2 copies of ezpz doctor" in (tmp_path / "copies").read_text()
    report.one("hostfile", "ok", "2 nodes (node001, node002)")
    report.one("torch", "ok", TORCH.parent)
    report.one("all-reduce", "ok", "correct on 2 ranks with gloo; latency", "GB/s")
    assert len({finding["name"] for finding in report}) == len(report)
    assert sorted(path.name for path in tmp_path.rglob("*")) == [
        *("all.json", "all.status", "copies", "home", "job.sh")
    ]


@pytest.fixture(scope="module")
def odd_nodes(tmp_path_factory):
    folder = tmp_path_factory.mktemp("odd")
    dummy_torch(folder / "other", "2.9.0")
    dummy_torch(folder / "old", "2.1.2")
    dummy_torch(folder / "crash", first="import ctypes; ctypes.string_at(0)")
    dummy_torch(folder / "nolib", first="import ctypes; ctypes.CDLL('libcudnn.so.99')")
    (folder / "none" / "torch").mkdir(parents=True)
    package(folder / "extra", "numpy", "1.0.1")
    script = """
    sed 's/^10.77.0.11 /127.0.1.1 /' /etc/hosts >hosts2
    on node002 mount --bind hosts2 /etc/hosts
    use_torch node003 other
    use_torch node004 none
    on node004 'mount -t tmpfs -o size=4k tmpfs /dev/shm && head -c 4096 /dev/zero >/dev/shm/x'
    use_torch node005 crash
    on node005 ip link set hsn0 mtu 1400
    use_torch node006 nolib
    on node006 cp -r extra /mnt/extra
    use_torch node007 old
    sed 's/^10.77.0.10 /127.0.1.1 /' /etc/hosts >hosts7
    on node007 mount --bind hosts7 /etc/hosts
    on node007 mount -t tmpfs tmpfs "$PWD"
    use_torch node008 none
    sed '/node001/d' /etc/hosts >hosts8
    on node008 mount --bind hosts8 /etc/hosts
    WANDB_API_KEY=$(printf %040d 7) PYTHONPATH=/mnt/extra doctor odd
    """
    return in_job(script, folder, 8)("odd")


ODD_NODES = {
    "name_is_loopback": (
        "network",
        "warning",
        "node002: ",
        "127.0.1.1, by line 4 of /etc/hosts",
    ),
    "another_torch": ("torch", "error", "node003: torch 2.9.0", "where 2 other nodes have torch"),
    "no_torch": ("torch", "error", "node004, node008: not installed"),
    "shared_memory_full": ("space", "error", "node004: shared memory /dev/shm is full"),
    "torch_crashes": ("torch", "error", "node005: importing it", "crashes with SIGSEGV"),
    "another_mtu": ("network", "warning", "node005: MTU 1400, where", "MTU 1500"),
    "library_missing": ("torch", "error", "node006: importing it", "libcudnn.so.99"),
    "pythonpath_wins": ("packages", "warning", "node006: in /mnt/extra, numpy 1.0.1 hides"),
    "another_package": ("packages", "warning", "node006: numpy 1.0.1, where 7 other nodes"),
    "torch_too_old": ("torch", "error", "node007: 2.1.2", "older than 2.5"),
    "folder_not_shared": ("space", "error", "node007: the working folder", "not shared"),
    "master_is_loopback": ("network", "error", "node007: the master, node001", "line 3 of"),
    "wandb_has_no_route": ("wandb", "warning", "node001, ", "neither a default route nor a proxy"),
    "master_unknown": ("network", "error", "node008: the master's address, node001, does not"),
}


@pytest.mark.parametrize("fault", ODD_NODES)
def test_an_odd_node_is_named(odd_nodes, fault):
    odd_nodes.one(*ODD_NODES[fault])


def test_sound_nodes_are_not_blamed_and_still_meet(odd_nodes):
    assert len(odd_nodes.problems) == len(ODD_NODES)
    odd_nodes.one("all-reduce", "ok", "correct on 2 ranks", "(2 of 8 nodes)")


@pytest.mark.needs("nft")
def test_nodes_that_do_not_answer_are_named_within_the_time_limit(tmp_path):
    dummy_torch(tmp_path / "hang", first="import time; time.sleep(999)")
    dummy_torch(tmp_path / "old", "2.1.2")
    script = f"""
    use_torch node001 old
    firewall node002 input drop
    use_torch node003 hang
    on node004 mount -t tmpfs tmpfs '{Path(sys.executable).parent}'
    on node005 mkfifo /mnt/netrc
    NETRC=/mnt/netrc timeout 60 ezpz doctor --json --timeout 42 >dead.json || echo $? >dead.status
    """
    report = in_job(script, tmp_path, 5)("dead")
    report.one("torch", "error", "node001: 2.1.2")
    report.one("launcher", "error", "node002: did not answer srun within 7 s")
    report.one("torch", "error", "node003: importing it", "hangs after 14 s", "__init__.py:1")
    report.one("launcher", "error", f"node004: {sys.executable} does not exist there")
    report.one("wandb", "error", "node005: this check did not end in time")
    assert len(report.problems) == 5


@pytest.mark.needs("nft")
def test_a_node_cut_off_from_its_peers_is_named_and_the_remedy_leaves_it_out(tmp_path):
    script = """
    firewall node002 input 'ip saddr { 10.77.0.10, 10.77.0.12 } drop'
    doctor cut --timeout 120
    remedy=$(python -c 'import json; print(json.load(open("cut.json"))[-1]["remedy"])')
    [[ $remedy != grep* ]] || eval "$remedy"
    ezpz launch --quiet hostname >hosts.txt
    """
    report = in_job(script, tmp_path, 3)("cut")
    assert report.problems == [report.one("all-reduce", "error", "node002: cut off", "node001")]
    assert sorted((tmp_path / "hosts.txt").read_text().split()) == ["node001", "node003"]


@pytest.mark.needs("nft")
def test_the_side_of_a_failed_rendezvous_that_is_at_fault_is_told_apart(tmp_path):
    """The dummy fails its all-reduce at once, which spares the wait for the rendezvous."""
    script = """
    export PYTHONPATH=$PWD/dummy
    firewall node001 input 'ip saddr != 10.77.0.1 tcp flags == syn drop'
    doctor master --timeout 48 &
    first=$!
    hold='import socket, time; s = socket.create_server((\\"\\", 29999)); time.sleep(99)'
    on node002 "$(command -v python) -c \\"$hold\\"" &>/dev/null &
    printf 'node002\\nnode003\\nnode004\\n' >rest
    HOSTFILE=rest doctor program --timeout 48
    HOSTFILE=rest MASTER_PORT=29999 doctor port
    firewall node004 input 'ip saddr != 10.77.0.1 tcp flags == syn drop'
    HOSTFILE=rest doctor inbound --timeout 48
    wait $first
    """
    dummy_torch(tmp_path / "dummy")
    read = in_job(script, tmp_path, 4)
    read("master").one("all-reduce", "error", "node001: cut off from every other node")
    read("program").one("all-reduce", "error", "failed on node00", "Error: ")
    taken = read("port").one("all-reduce", "error", "node002: port 29999 (MASTER_PORT) is taken")
    assert taken["remedy"] == "unset MASTER_PORT"
    read("inbound").one("all-reduce", "error", "node004: cut off: it accepts no connection")


SECRETS = {
    "HF_TOKEN": "hf_" + "t0k3n" * 6,
    "WANDB_API_KEY": "5ec2e7" * 7,
    "https_proxy": "http://me:pr0xy-pass@proxy.invalid:3128",
    "http_proxy": "me:bare-pa55@proxy.invalid:3128",
}


@pytest.fixture(scope="module")
def bad_settings(tmp_path_factory):
    folder = tmp_path_factory.mktemp("settings")
    dummy_torch(folder / "dummy")
    script = """
    export PYTHONPATH=$PWD/dummy GLOO_SOCKET_IFNAME=^lo,docker NCCL_SOCKET_IFNAME=ib7
    export TP_SOCKET_IFNAME=lo OMP_NUM_THREADS=64 SLURM_CPU_BIND=quiet,mask_cpu:0x1
    export WANDB_MODE="$HF_TOKEN $WANDB_API_KEY $https_proxy $http_proxy" RANK=3 WORLD_SIZE=4
    mount -t tmpfs -o size=4k tmpfs "$HOME"
    head -c 4096 /dev/zero >"$HOME/x"
    doctor before
    ezpz doctor >before.txt 2>&1 || :
    eval "$(grep -E '^ +fix: (export|unset) ' before.txt | grep -v PYTHONPATH | cut -d: -f2-)"
    doctor after

    export TORCH_DEVICE=cpu
    printf 'node001\\nlogin\\n' >strangers
    HOSTFILE=strangers doctor stranger
    """
    read = in_job(script, folder, 2, "--gres=gpu:2", gpus=2, env=SECRETS)
    return read, (folder / "before.txt").read_text()


BOTH = "node001, node002: "
BAD_SETTINGS = {
    "gloo_exclusion": (
        "network",
        "error",
        BOTH + "GLOO_SOCKET_IFNAME=^lo",
        "only NCCL",
        "hsn0",
    ),
    "nccl_absent": ("network", "error", BOTH + "NCCL_SOCKET_IFNAME=ib7", "are lo, hsn0"),
    "loopback_interface": ("network", "error", BOTH + "TP_SOCKET_IFNAME=lo is loopback"),
    "too_many_threads": ("threads", "warning", BOTH + "OMP_NUM_THREADS=64"),
    "stale_mask": ("variables", "warning", "SLURM_CPU_BIND=quiet,mask_cpu:0x1"),
    "stale_rank": ("variables", "warning", "RANK=3"),
    "wandb_mode": ("wandb", "error", BOTH + "WANDB_MODE="),
    "cpu_build_on_gpus": ("devices", "error", BOTH + "torch is a CPU build"),
    "home_full": ("space", "error", "the home folder", "/home is full"),
    "torch_hidden": ("packages", "warning", BOTH, "torch 2.9.0 hides torch", TORCH.parent),
}


@pytest.mark.parametrize("fault", BAD_SETTINGS)
def test_a_bad_setting_is_one_line_for_all_nodes(bad_settings, fault):
    read, _ = bad_settings
    read("before").one(*BAD_SETTINGS[fault])


def test_pasting_the_remedies_cures_the_settings(bad_settings):
    read, _ = bad_settings
    assert len(read("before").problems) == len(BAD_SETTINGS)
    assert {finding["name"] for finding in read("after").problems} == {
        *("devices", "space", "packages")
    }


def test_a_host_outside_the_job_is_named(bad_settings):
    read, _ = bad_settings
    read("stranger").one("hostfile", "error", "login is not in this job")


def test_no_secret_is_shown(bad_settings):
    read, text = bad_settings
    assert "proxy.invalid" in text
    for secret in ("t0k3n", "5ec2e7", "pr0xy-pass", "bare-pa55"):
        assert secret not in text + str(read("before"))
