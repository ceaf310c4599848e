import itertools
import resource
import socket
import subprocess
import sys
import types
import warnings
from pathlib import Path
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import ezpz
from ezpz.cluster.identity import identity
from ezpz.distributed import lifecycle, master, rendezvous, workers
from ezpz.errors import EzpzError
from support import launch

FIRST_OF_TWO = {"RANK": "0", "WORLD_SIZE": "2", "LOCAL_RANK": "0", "LOCAL_WORLD_SIZE": "2"}
SRUN = {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "2", "SLURM_STEP_TASKS_PER_NODE": "1(x2)"}
SRUN |= {"SLURM_PROCID": "1", "SLURM_NODEID": "1", "SLURM_LOCALID": "0"}
PALS = {"PALS_RANKID": "5", "PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "4", "PMI_SIZE": "8"}


def test_set_up_and_clean_up_in_any_mix(tmp_path):
    launch(Path(__file__).parent / "programs" / "lifecycle.py", 2, tmp_path)
    assert [(tmp_path / f"at-exit.{rank}").read_text() for rank in (0, 1)] == ["2", "2"]


def test_a_lone_process_gets_a_group_of_one_and_starts_no_process(environ, monkeypatch):
    monkeypatch.setattr(subprocess, "Popen", None)
    assert ezpz.query_environment() == {"world_size": 1, "rank": 0, "local_rank": 0}
    assert (ezpz.broadcast("x"), ezpz.all_reduce(2.5), ezpz.barrier()) == ("x", 2.5, None)
    assert ezpz.setup_torch() == 0
    assert (dist.get_world_size(), dist.get_backend()) == (1, "gloo")
    names = ("RANK", "LOCAL_RANK", "WORLD_SIZE", "LOCAL_WORLD_SIZE", "MASTER_ADDR")
    assert [environ[name] for name in names] == ["0", "0", "1", "1", "127.0.0.1"]
    model = torch.nn.Linear(1, 1)
    assert ezpz.wrap_model(model) is model
    assert ezpz.wrap_model_for_ddp(model).module is model


@pytest.mark.newer_torch
def test_the_programs_own_barrier_does_not_warn_of_the_device_that_we_chose(environ, monkeypatch):
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        filters = list(warnings.filters)
        ezpz.setup_torch()
        monkeypatch.setattr(torch._C, "_get_accelerator", lambda: torch.device("cuda"))
        monkeypatch.setattr(dist.distributed_c10d, "_get_object_coll_device", lambda _: "cuda")
        group = mock.Mock(bound_device_id=None, rank=lambda: 0)
        dist.barrier(group)
        assert not [each for each in caught if "barrier" in str(each.message)]
        warnings.filters[:] = filters
        with pytest.warns(UserWarning, match="barrier"):  # as it would without our filter
            dist.barrier(group)


def test_groups_are_made_while_the_local_rank_names_the_chosen_gpu(environ, monkeypatch):
    seen, init = [], dist.init_process_group

    def record(*args, **options):
        seen.append(environ["LOCAL_RANK"])
        init(*args, **options)

    monkeypatch.setattr(dist, "init_process_group", record)
    monkeypatch.setattr(lifecycle.devices, "get_device", lambda: torch.device("cuda", 3))
    monkeypatch.setattr(torch.cuda, "set_device", lambda device: None)
    ezpz.setup_torch()
    assert (seen, environ["LOCAL_RANK"]) == (["3"], "0")


@pytest.mark.parametrize(
    ("arguments", "variables", "message"),
    [
        ({"port": "horovod"}, {}, "port='horovod' is no port"),
        ({"port": 70000}, {}, "port=70000"),
        ({}, {"MASTER_PORT": "x"}, "MASTER_PORT='x'"),
        ({"backend": "nccl"}, {}, "TORCH_BACKEND"),
        ({"timeout": "1h"}, {}, "timeout='1h'"),
        ({}, {"TORCH_DDP_TIMEOUT": "-1"}, "TORCH_DDP_TIMEOUT='-1'"),
        ({}, {"TORCH_DEVICE": "tpu"}, "TORCH_DEVICE=tpu"),
        ({}, {"TORCH_BACKEND": "pigeon"}, "no pigeon backend"),
    ],
)
def test_bad_settings_are_named_before_a_group_is_made(arguments, variables, message, environ):
    environ.update(variables)
    with pytest.raises((ValueError, EzpzError), match=message):
        ezpz.setup_torch(**arguments)
    assert not dist.is_initialized()


def test_a_taken_port_fails_at_once_and_is_named(environ):
    with socket.create_server(("127.0.0.1", 0)) as taken:
        port = taken.getsockname()[1]
        environ.update(FIRST_OF_TWO, MASTER_PORT=str(port))
        with pytest.raises(EzpzError, match=f"port {port} on .* is taken"):
            ezpz.setup_torch(timeout=30)


def test_a_wait_is_announced_and_the_timeout_names_who_is_missing(environ, monkeypatch, caplog):
    monkeypatch.setattr(rendezvous, "SILENT_SECONDS", 0)
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = probe.getsockname()[1]
    environ.update(FIRST_OF_TWO, TORCH_DDP_TIMEOUT="1")
    with pytest.raises(dist.DistStoreError, match=r"1 of 2 ranks did not come \(1\)"):
        ezpz.setup_torch(port)
    assert (
        f"still waiting for all 2 ranks to meet at MASTER_ADDR=127.0.0.1, MASTER_PORT={port}"
        in caplog.text
    )


@pytest.mark.parametrize("given", [{"SLURM_STEP_NODELIST": "n[1-2]"}, {"MASTER_ADDR": "n1"}])
def test_loopback_is_never_handed_to_a_second_host(given, environ, monkeypatch):
    monkeypatch.setattr(socket, "gethostbyname", {"n1": "127.0.1.1"}.get)
    environ.update(SRUN | given)
    with pytest.raises(EzpzError, match=r"MASTER_ADDR would be n1.*loopback address 127\.0\.1\.1"):
        master.master_address(identity())
    environ.update(SLURM_STEP_TASKS_PER_NODE="2", SLURM_NODEID="0", SLURM_LOCALID="1")
    assert master.master_address(identity()) == given.get("MASTER_ADDR", "127.0.0.1")


def test_the_master_under_pals(environ, tmp_path):
    (tmp_path / "nodes").write_text("\nc9.test\nc9.test\nc2.test\n")
    (tmp_path / "own").write_bytes(b"\xef\xbb\xbf# mine\r\n c2 slots=4\r\nc9:4\r\n")
    environ.update(PALS, PBS_NODEFILE=str(tmp_path / "nodes"), PALS_APID="one")
    assert master.master_address(identity()) == "c9.test"
    port = master.master_port(identity(), None)
    environ.update(PALS_APID="two", HOSTFILE=str(tmp_path / "own"), EZPZ_MASTER_SUFFIX="-ib")
    assert master.master_port(identity(), None) != port
    assert master.master_address(identity()) == "c2-ib"
    environ.update(EZPZ_JOB_KEY="/another.job")
    assert master.master_address(identity()) == "c9.test"  # only a short name gets the suffix
    environ.update(MASTER_ADDR="mine")
    assert master.master_address(identity()) == "mine"
    environ.update(MASTER_ADDR="[fd00::1]")
    assert master.master_address(identity()) == "fd00::1"


@pytest.mark.parametrize(("mpi", "forked"), [(True, False), (False, False), (True, True)])
def test_mpi_settings_apply_only_once_mpi_is_started(mpi, forked, environ, monkeypatch):
    monkeypatch.setitem(sys.modules, "mpi4py.MPI", types.ModuleType("MPI") if mpi else None)
    monkeypatch.setattr("ezpz.cluster.identity._innermost", lambda found, pid: found[0])
    environ.update(PALS, EZPZ_MPI_FIRST="1", EZPZ_MPI_ENV="KVS=mpi OWN=site", OWN="user")
    environ.update(FIRST_OF_TWO if forked else {})
    lifecycle._prepare_backend(identity(), cpu_too=False)
    assert (environ.get("KVS"), environ["OWN"]) == ("mpi" if mpi and not forked else None, "user")


def test_a_master_that_is_unknown_or_silent_is_named(environ, monkeypatch):
    with socket.socket() as silent:
        silent.bind(("127.0.0.1", 0))
        port = silent.getsockname()[1]
        environ.update(FIRST_OF_TWO, RANK="1", LOCAL_RANK="1")
        with pytest.raises(dist.DistNetworkError, match=f"did not answer at 127.0.0.1:{port}"):
            ezpz.setup_torch(port, timeout="0.1")
    monkeypatch.setattr(socket, "getaddrinfo", mock.Mock(side_effect=socket.gaierror))
    monkeypatch.setattr(rendezvous, "NAME_SERVER_SECONDS", 0)
    environ.update(MASTER_ADDR="typo")
    with pytest.raises(EzpzError, match="MASTER_ADDR=typo is unknown"):
        ezpz.setup_torch()


@pytest.mark.parametrize(("hard", "raised"), [(2**20, 265_536), (-1, 265_536), (4096, 4096)])
def test_the_limit_on_open_files_leaves_room_for_every_rank(hard, raised, environ, monkeypatch):
    hard = resource.RLIM_INFINITY if hard == -1 else hard
    environ.update(FIRST_OF_TWO, WORLD_SIZE="100000")
    monkeypatch.setattr(resource, "getrlimit", lambda _: (1024, hard))
    monkeypatch.setattr(resource, "setrlimit", setrlimit := mock.Mock())
    workers.prepare_for_workers()
    setrlimit.assert_called_once_with(resource.RLIMIT_NOFILE, (raised, hard))


def test_no_two_of_many_ranks_share_a_stream_in_runs_with_nearby_seeds():
    starts = sorted(rank * lifecycle.SEED_STRIDE % 2**32 for rank in range(130_000))
    assert min(later - earlier for earlier, later in itertools.pairwise([*starts, 2**32])) > 10_000
