import json
import socket
import sys

import pytest

import ezpz
from ezpz.errors import EzpzError
from support import lab, run

KEYS = """DEVICE DEVICE_ID DISTRIBUTED_BACKEND GPUS_PER_NODE HOSTS HOSTFILE HOSTNAME LOCAL_RANK
MACHINE NUM_NODES NGPUS NODE_ID RANK SCHEDULER WORLD_SIZE_TOTAL WORLD_SIZE_IN_USE world_size"""
GETTERS = (
    "import ezpz; print(ezpz.get_scheduler(), ezpz.get_num_nodes(), ezpz.get_gpus_per_node(), "
    "ezpz.get_world_size(total=True), ezpz.get_world_size(in_use=True), ezpz.get_machine())"
)


@pytest.mark.lab
def test_the_job_is_known_with_nothing_sourced(tmp_path):
    (tmp_path / "getters.py").write_text(GETTERS)
    script = "salloc -N2 --gpus-per-node=2 srun -N1 -n1 python getters.py >out"
    lab(script, tmp_path, gpus=2)
    assert (tmp_path / "out").read_text() == "SLURM 2 2 4 1 node001\n"


def test_the_scheduler_of_a_laptop_is_unknown(tmp_path):
    done = run([sys.executable, "-c", GETTERS], tmp_path, {"EZPZ_SCHEDULER": "none"})
    assert done.stdout.startswith("UNKNOWN 1 ")


def test_a_forced_machine_has_its_title_and_no_job(tmp_path):
    env = {"EZPZ_MACHINE": "sunspot", "NGPU_PER_HOST": 12}
    done = run([sys.executable, "-c", GETTERS], tmp_path, env)
    assert done.stdout == "PBS 1 12 12 1 SunSpot\n"


@pytest.mark.parametrize(
    ("host", "machine"),
    [("x4117c4s5b0n0", "Aurora"), ("frontier01234", "Frontier"), ("laptop", "laptop")],
)
def test_the_machine_of_a_host(host, machine):
    assert ezpz.get_machine(host) == machine


def test_dist_info_with_a_hostfile(tmp_path):
    hostfile = tmp_path / "hosts"
    hostfile.write_text("b slots=4\nb\n\n# spare\na:2\n")
    info = json.loads(json.dumps(ezpz.get_dist_info(hostfile=hostfile)))
    assert list(info) == KEYS.split()
    assert (info["HOSTS"], info["NUM_NODES"], ezpz.get_num_nodes(hostfile)) == (["b", "a"], 2, 2)
    assert info["HOSTNAME"] == socket.gethostname().lower()
    assert "rank=0/1 local_rank=0/1 node=0/2" in ezpz.print_dist_setup(hostfile, display=False)
    with pytest.raises(EzpzError, match="missing or empty"):
        ezpz.get_num_nodes(tmp_path / "gone")
