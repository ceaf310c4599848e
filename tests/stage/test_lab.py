"""Several nodes, each with a /mnt of its own. A mount on a node hides a shared folder from it."""

import importlib.util
import os
import shutil
import sysconfig
import textwrap
from pathlib import Path

import pytest

from support import lab

pytestmark = pytest.mark.lab

PRELUDE = """
hide() { lab-ssh "$1" mount -t tmpfs "${@:3}" tmpfs "$2"; }
fails() { if "$@" 2>&1; then return 1; fi; }
printf 'node001\\nnode002\\n' >hosts
mkdir -m 700 .ezpz-packs-0
export OMPI_MCA_plm_rsh_agent=lab-ssh HYDRA_LAUNCHER=ssh HYDRA_LAUNCHER_EXEC=$(command -v lab-ssh)
"""
# PALS's flags and variables over Hydra, whose MPI library has the same binary interface.
PALS = """#!/bin/bash
while [[ $1 == -* ]]; do
  case $1 in
    -n | --ppn | --hostfile) flags+=("$1" "$2") && shift ;;
    --cpu-bind) shift ;;
  esac
  shift
done
exec mpiexec.hydra "${flags[@]}" sh -c \\
  'PALS_RANKID=$PMI_RANK PALS_LOCAL_RANKID=$MPI_LOCALRANKID exec "$@"' sh "$@"
"""
TRAIN = """
import hashlib, sys, torch, ezpz
rank = ezpz.setup_torch(seed=3)
model = torch.nn.Linear(8, 2)
ezpz.broadcast_tensors(model.parameters())
for _ in range(5):
    model.zero_grad()
    model(torch.randn(4, 8)).square().mean().backward()
    for parameter in model.parameters():
        torch.distributed.all_reduce(parameter.grad)
        parameter.data -= 0.1 * parameter.grad
weights = hashlib.sha256(model.weight.detach().numpy().tobytes()).hexdigest()
print(weights, torch.__file__, sys.executable)
"""


@pytest.fixture
def cluster(tmp_path, env, active):
    def in_lab(script, nodes=2):
        (tmp_path / "machines.yaml").write_text("machines: {lab: {scratch: /mnt}}")
        table = {"EZPZ_MACHINES": tmp_path / "machines.yaml", "EZPZ_MACHINE": "lab"}
        script = PRELUDE + textwrap.dedent(script)
        return lab(script, tmp_path, nodes, env=active | table)

    return in_lab


def test_sbcast_serves_just_the_nodes_that_lack_a_copy(cluster, env):
    done = cluster(
        """
        for node in node00{1,2,3}; do
          hide $node "$PWD/.ezpz-packs-0"; hide $node "$VIRTUAL_ENV"
        done
        salloc -Q -N3 --exclusive bash -euc '
          ezpz launch --stage --nhosts 2 tool
          lab-ssh node003 ls /mnt
          srun "$(ezpz stage)/bin/tool"
          ezpz stage >/dev/null'
        """,
        nodes=3,
    )
    lines = done.stdout.splitlines()
    assert len(lines) == 5 and len(set(lines)) == 1 and lines[0].startswith("/mnt/ezpz-0/")
    assert done.stderr.count("packing") == 1 and "on 3 nodes already" in done.stderr
    assert "to 2 nodes with sbcast" in done.stderr and "to 1 node with sbcast" in done.stderr


@pytest.fixture
def pals(tmp_path):
    program = tmp_path / "pals" / "bin" / "mpiexec"
    program.parent.mkdir(parents=True)
    program.write_text(PALS)
    program.chmod(0o755)


@pytest.mark.needs("mpiexec.openmpi", "mpiexec.hydra")
def test_under_mpi_launchers_only_the_first_node_reads_the_pack(cluster, env, pals):
    (env / "several-chunks").write_bytes(os.urandom(20 << 20))
    done = cluster(
        """
        hide node002 "$PWD/.ezpz-packs-0"; hide node002 "$VIRTUAL_ENV"
        mkdir pals/lib
        ln -s "$(ldconfig -p | awk '$1 == "libmpich.so.12" { print $NF }')" pals/lib/libmpi.so.12
        for launcher in openmpi hydra pals; do
          [[ $launcher != pals ]] || PATH=$PATH:$PWD/pals/bin
          EZPZ_SCRATCH=/mnt/$launcher ezpz launch --stage --hostfile hosts --launcher $launcher tool
        done
        """
    )
    places = [line.split("/")[2] for line in done.stdout.splitlines()]
    assert places == ["openmpi"] * 2 + ["hydra"] * 2 + ["pals"] * 2
    assert done.stderr.count("to 2 nodes with MPI") == 3 and "no broadcast" not in done.stderr


@pytest.mark.needs("mpiexec.hydra")
def test_without_an_mpi_library_each_node_reads_the_pack_and_ezpz_says_so(cluster, pals):
    done = cluster(
        "PATH=$PATH:$PWD/pals/bin ezpz launch --stage --hostfile hosts --launcher pals tool"
    )
    assert done.stdout.count("/mnt/ezpz-0/") == 2
    assert "each node reads the pack itself: libmpi.so.12" in done.stderr


def test_a_full_or_silent_node_is_named_and_nothing_runs(cluster, env, tmp_path):
    # The pack is small enough to arrive, and its many files are not.
    for number in range(200):
        (env / f"file-{number}").write_text("x")
    done = cluster(
        """
        export -f fails hide
        salloc -Q -N2 --exclusive bash -euc '
          hide node002 /mnt -o size=16k
          fails ezpz launch --stage --quiet touch ran
          hide node002 /mnt -o size=512k
          fails ezpz launch --stage --quiet touch ran
          echo "left: $(lab-ssh node002 ls /mnt/ezpz-0)."
          lab-ssh node002 ip link set hsn0 down
          EZPZ_NODE_TIMEOUT=5 fails ezpz stage'
        """
    )
    errors = [line for line in done.stdout.splitlines() if "cannot stage" in line]
    assert [line.partition(": cannot stage on ")[2][:8] for line in errors] == ["node002:"] * 3
    assert "17 kB free" in errors[0] and "tar: " in errors[1] and "no answer" in errors[2]
    assert "left: ." in done.stdout and not (tmp_path / "ran").exists()


def test_auto_retry_swaps_a_node_that_is_full(cluster):
    done = cluster(
        """
        hide node002 /mnt -o size=16k
        salloc -Q -N3 --exclusive --no-kill ezpz launch --stage --spare-nodes 1 -ppn 1 hostname
        """,
        nodes=3,
    )
    assert "cannot stage on node002" in done.stderr
    assert sorted(done.stdout.split()) == ["node001", "node003"]


def test_a_scratch_folder_that_nodes_share_is_filled_once_with_a_warning(cluster, tmp_path):
    done = cluster("EZPZ_SCRATCH=$PWD/shared salloc -Q -N2 ezpz launch --stage tool")
    assert done.stdout.count(f"{tmp_path}/shared/ezpz-0/") == 2
    assert "to 1 node" in done.stderr and "is shared between nodes" in done.stderr


def test_a_fixed_seed_gives_the_same_weights_from_a_staged_torch(cluster, env, site, tmp_path):
    torch = Path(importlib.util.find_spec("torch").origin).parent
    unused = shutil.ignore_patterns("include", "test", "test_*", "protoc*", "onnx")
    shutil.copytree(torch, site / "torch", ignore=unused)
    packages = sysconfig.get_path("purelib")
    (site / "rest.pth").write_text(f"import site; site.addsitedir({packages!r})\n")
    (tmp_path / "train.py").write_text(TRAIN)
    done = cluster(
        """
        salloc -Q -N2 --exclusive bash -euc '
          python -m ezpz launch python train.py
          for node in node00{1,2}; do lab-ssh $node mount -t tmpfs tmpfs "$VIRTUAL_ENV"; done
          python -m ezpz launch --stage python train.py
          python -m ezpz launch --stage --preload "${VIRTUAL_ENV##*/}/bin/python" train.py'
        """
    )
    shutil.rmtree(tmp_path)  # it holds torch twice
    results = [line.split() for line in done.stdout.splitlines()]
    assert len(results) == 6 and len({weights for weights, *_ in results}) == 1
    assert all(path.startswith(str(env)) for result in results[:2] for path in result[1:])
    assert all(path.startswith("/mnt/ezpz-0/") for result in results[2:] for path in result[1:])
    assert "warning" not in done.stderr
