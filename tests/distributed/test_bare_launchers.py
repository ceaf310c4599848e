"""setup_torch without `ezpz launch`, on the lab's real launchers."""

import json
from pathlib import Path

import pytest

from support import lab

pytestmark = pytest.mark.lab
WHERE = {"WHERE": Path(__file__).parent / "programs" / "where.py", "OMP_NUM_THREADS": 1}


def in_job(script, folder, options="-N2 --ntasks-per-node=2", prelude="", **lab_options):
    (folder / "job.sh").write_text(f"#!/bin/bash\nset -euo pipefail\n{script}")
    # `sbatch --wait` asks at ever longer intervals, and would waste most of a minute.
    submit = f"""{prelude}
        job=$(sbatch --parsable {options} -o job.out job.sh)
        while [[ $(squeue -h -t PD,CF,R) ]]; do sleep 0.3; done
        [[ $(scontrol show job "$job") == *ExitCode=0:0* ]] || {{ cat job.out; exit 1; }}
    """
    lab(submit, folder, env=WHERE, timeout=400, **lab_options)
    return (folder / "job.out").read_text()


def assert_layout(folder, label, nodes):
    """`nodes` maps each host to its ranks. Returns rank 0's exports."""
    size = sum(map(len, nodes.values()))
    records = [json.loads((folder / f"{label}.{rank}.json").read_text()) for rank in range(size)]
    for number, (host, ranks) in enumerate(nodes.items()):
        assert (folder / f"{label}.{host}.order").read_text().split() == list(map(str, ranks))
        for local_rank, rank in enumerate(ranks):
            record = records[rank]
            assert (record["host"], record["node"], record["sum"]) == (host, number, size)
            assert (record["local"], record["local_rank"]) == (ranks, local_rank)
            assert record["first"] == ["" if local_rank else "first"] * 2
            names = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")
            assert [int(record["env"][name]) for name in names] == [
                rank,
                size,
                local_rank,
                len(ranks),
            ]
            for name in ("MASTER_ADDR", "MASTER_PORT"):
                assert record["env"][name] == records[0]["env"][name]
    return records[0]["env"]


def test_plain_python_in_a_batch_script_is_alone_and_srun_is_not(tmp_path):
    script = """
        python "$WHERE" plain
        srun -K -n3 -m cyclic --job-name=interactive python "$WHERE" cyclic
    """
    output = in_job(script, tmp_path)
    assert_layout(tmp_path, "plain", {"node001": [0]})
    assert output.count("ezpz_launch python") == 1
    exports = assert_layout(tmp_path, "cyclic", {"node001": [0, 2], "node002": [1]})
    assert exports["MASTER_ADDR"] == "node001"
    assert exports["GLOO_SOCKET_IFNAME"] is None


@pytest.mark.every_slurm
def test_the_master_is_where_an_arbitrary_order_puts_rank_0(tmp_path):
    (tmp_path / "order").write_text("node002\nnode001\n")
    (tmp_path / "meet.py").write_text(
        "from ezpz.cluster.identity import identity\n"
        "from ezpz.distributed.master import master_address\n"
        "print(master_address(identity()))\n"
    )
    script = "SLURM_HOSTFILE=order srun -n2 -m arbitrary python meet.py"
    assert lab(script, tmp_path).stdout.split() == 2 * ["node002"]


@pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra")
def test_bare_mpiexec_on_uneven_nodes(tmp_path):
    script = """
        mpiexec.openmpi --bind-to none -n 3 python "$WHERE" openmpi
        mpiexec.hydra -hosts node001:1,node002:2 -n 3 python "$WHERE" hydra
    """
    in_job(script, tmp_path)
    assert_layout(tmp_path, "openmpi", {"node001": [0, 1], "node002": [2]})
    assert_layout(tmp_path, "hydra", {"node001": [0], "node002": [1, 2]})


@pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra")
def test_ranks_agree_on_a_port_for_each_launch_or_name_master_addr(tmp_path):
    (tmp_path / "meet.py").write_text(
        "import os, sys, time\n"
        "from ezpz.cluster.identity import identity\n"
        "from ezpz.distributed.master import master_address, master_port\n"
        "os.write(1, f'{master_address(identity())} {master_port(identity(), None)}\\n'.encode())\n"
        "time.sleep(int(sys.argv[1]) if sys.argv[1:] else 0)  # like a rank that waits in vain\n"
    )
    script = """
        for turn in 1 2; do
          srun python meet.py >srun.$turn
          mpiexec.openmpi -n 4 python meet.py >openmpi.$turn
          mpiexec.hydra -n 4 -ppn 2 python meet.py >hydra.$turn
        done
        over_ssh="mpiexec.hydra -launcher ssh -launcher-exec lab-ssh -n 4 -ppn 2"
        $over_ssh -hosts node002,node001 python meet.py 600 2>reversed || true
        unset "${!SLURM_@}"
        $over_ssh -hosts node001,node002 python meet.py 600 2>unknown || true
    """
    in_job(script, tmp_path)
    for launcher in ("srun", "openmpi", "hydra"):
        ports = set()
        for turn in (1, 2):
            lines = (tmp_path / f"{launcher}.{turn}").read_text().splitlines()
            assert lines == lines[:1] * 4
            host, port = lines[0].split()
            assert host == "node001" and 1024 < int(port) < 32768
            ports.add(port)
        assert len(ports) == 2, launcher
    for failure in ("reversed", "unknown"):
        assert "MASTER_ADDR is not set" in (tmp_path / failure).read_text()


def test_nodes_whose_own_names_are_loopback_still_meet(tmp_path):
    # Each node gets a hosts file of its own, the way Debian writes them.
    prelude = """
        for node in node001 node002; do
          sed "s/.* $node\\$/127.0.1.1 $node/" /etc/hosts >hosts.$node
          lab-ssh $node mount --bind "$PWD/hosts.$node" /etc/hosts
        done
    """
    in_job('srun -K python "$WHERE" run', tmp_path, "-N2", prelude)
    exports = assert_layout(tmp_path, "run", {"node001": [0], "node002": [1]})
    assert (exports["MASTER_ADDR"], exports["GLOO_SOCKET_IFNAME"]) == ("node001", "hsn0")


def test_torchrun_slurm_and_local_helpers_on_the_programs_own_group(tmp_path):
    script = """
        srun -K --ntasks-per-node=1 -n2 torchrun_slurm --nproc-per-node 2 "$WHERE" run own
        srun -N1 -n1 torchrun_slurm --no-python false 2>/dev/null || echo "status $?"
        srun torchrun_slurm "$WHERE" twice || echo "refused"
    """
    output = in_job(script, tmp_path)
    assert_layout(tmp_path, "run", {"node001": [0, 1], "node002": [2, 3]})
    assert "status 1\n" in output
    assert "once on each node" in output and output.endswith("refused\n")
