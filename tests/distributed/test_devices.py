"""Accelerators are mocked here: these tests show the choices, not that a GPU accepts them."""

import re
from unittest import mock

import pytest
import torch
import torch.distributed as dist

import ezpz
from ezpz.distributed import devices, lifecycle
from ezpz.errors import EzpzError
from support import lab

FOURTH_TASK = {"SLURM_STEP_ID": "0", "SLURM_NTASKS": "4", "SLURM_PROCID": "3", "SLURM_LOCALID": "3"}


@pytest.fixture
def fit(monkeypatch, environ):
    """fit(cuda=4) gives this machine devices, and returns the list of calls made to them."""
    calls = []
    monkeypatch.setattr(devices, "_chosen_index", None)
    monkeypatch.setattr(devices, "_has_selected", False)

    def fit(mps=False, **counts):
        monkeypatch.setattr(torch.backends.mps, "is_available", lambda: mps)
        for kind in ("cuda", "xpu"):
            module, count = getattr(torch, kind), counts.get(kind, 0)
            monkeypatch.setattr(module, "is_available", lambda count=count: count > 0)
            monkeypatch.setattr(module, "device_count", lambda count=count: count)
            for name in ("set_device", "synchronize", "reset_peak_memory_stats"):
                monkeypatch.setattr(
                    module, name, lambda on, name=name: calls.append(f"{name} {on}")
                )
        return calls

    return fit


@pytest.mark.parametrize(
    ("hardware", "forced", "expected"),
    [
        ({}, "", "cpu cpu cpu gloo"),
        ({"cuda": 4}, "", "cuda cuda cuda:3 nccl"),
        ({"cuda": 4}, "cpu", "cpu cpu cpu gloo"),
        ({"cuda": 4}, "cuda:1", "cuda cuda:1 cuda:1 nccl"),
        ({"cuda": 4, "xpu": 12}, "", "xpu xpu xpu:3 xccl"),
        ({"mps": True}, "", "cpu cpu cpu gloo"),
        ({"mps": True}, "mps", "mps mps mps gloo"),
    ],
)
def test_device_and_backend_of_local_rank_3(hardware, forced, expected, fit, environ, monkeypatch):
    fit(**hardware)
    monkeypatch.setattr(dist, "is_xccl_available", lambda: True, raising=False)
    environ.update(FOURTH_TASK, TORCH_DEVICE=forced)
    kind, name, indexed, backend = expected.split()
    assert (ezpz.get_torch_device_type(), ezpz.get_torch_backend()) == (kind, backend)
    assert ezpz.get_torch_device() == ezpz.dist.get_device() == name
    assert ezpz.get_torch_device(as_torch_device=True) == torch.device(name)
    assert ezpz.get_device() == torch.device(indexed)
    assert ezpz.get_torch_device(device_type="cpu") == "cpu"


def test_fallbacks_and_overrides(fit, environ, monkeypatch):
    fit(mps=True)
    assert ezpz.get_torch_device() == "mps"
    fit(xpu=1)
    monkeypatch.delattr(dist, "is_xccl_available", raising=False)
    assert ezpz.get_torch_backend() == "ccl"
    environ.update(TORCH_BACKEND="mpi", TORCH_DEVICE="cuda")
    assert ezpz.get_torch_backend() == "mpi"
    with pytest.raises(EzpzError, match="sees 0 cuda devices"):
        ezpz.setup_torch()
    with pytest.raises(ValueError, match="device_type=tpu"):
        ezpz.get_torch_device_type("tpu")


@pytest.mark.parametrize("mask", ["CUDA_VISIBLE_DEVICES", "ROCR_VISIBLE_DEVICES"])
def test_a_rank_that_sees_one_masked_gpu_takes_that_one(mask, fit, environ):
    calls = fit(cuda=1)
    environ.update(FOURTH_TASK | {mask: "3"})
    devices.select_device()
    assert calls == ["set_device cuda:0"]
    assert (ezpz.get_local_rank(), environ[mask]) == (3, "3")


@pytest.mark.parametrize(
    ("start", "device", "backend"),
    [
        (lambda: ezpz.setup_torch(), 0, "nccl"),
        (lambda: ezpz.setup_torch(device_id=1), 1, "nccl"),
        (lambda: ezpz.init_distributed(), 0, "cpu:gloo,cuda:nccl"),
    ],
)
def test_the_device_is_selected_before_the_group_is_made(start, device, backend, fit, monkeypatch):
    calls, real = fit(cuda=2), dist.init_process_group

    def init_process_group(backend, **options):
        calls.append(backend)
        with monkeypatch.context() as patch:
            patch.setattr(torch.cuda, "is_available", lambda: False)
            real("gloo", **options)

    monkeypatch.setattr(lifecycle.dist, "is_backend_available", lambda name: True)
    monkeypatch.setattr(lifecycle.dist, "init_process_group", init_process_group)
    start()
    ezpz.synchronize()
    assert calls == [f"set_device cuda:{device}", backend, f"synchronize cuda:{device}"]


@pytest.mark.parametrize("kind", ["cuda", "xpu"])
def test_memory_figures(kind, fit, monkeypatch):
    calls = fit(**{kind: 1})
    sizes = ("memory_allocated", "max_memory_allocated", "memory_reserved", "max_memory_reserved")
    for gib, name in enumerate(sizes, 1):
        monkeypatch.setattr(getattr(torch, kind), name, lambda device, gib=gib: gib * 2**30)
    expected = {"mem_alloc": 1, "mem_peak_alloc": 2, "mem_reserved": 3, "mem_peak_reserved": 4}
    assert ezpz.get_memory_metrics(reset_peak=False) == expected and not calls
    assert list(ezpz.get_memory_metrics(0, prefix="a/")) == [f"a/{name}" for name in expected]
    assert calls == [f"reset_peak_memory_stats {kind}:0"]
    assert ezpz.get_max_memory_allocated(torch.device(kind)) == 2.0 * 2**30
    assert ezpz.get_max_memory_reserved(torch.device(kind)) == 4.0 * 2**30
    for device in ("cpu", "mps"):
        assert (ezpz.get_memory_metrics(device), ezpz.get_max_memory_allocated(device)) == ({}, 0.0)


@pytest.fixture
def own_group(fit, monkeypatch):
    """own_group(bound, current): the program made its group on a node with 4 GPUs."""

    def make(bound, current):
        dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
        if bound is not None:
            dist.group.WORLD.bound_device_id = torch.device("cuda", bound)
        monkeypatch.setattr(torch.cuda, "is_initialized", lambda: current is not None)
        monkeypatch.setattr(torch.cuda, "current_device", lambda: current)
        return fit(cuda=4)

    return make


@pytest.mark.parametrize(
    ("bound", "current", "device_id", "expected"),
    [(3, None, None, 3), (0, 2, None, 0), (None, 2, None, 2), (None, 0, None, 1), (None, 2, 0, 0)],
)
def test_a_gpu_that_the_program_chose_is_kept(
    bound, current, device_id, expected, own_group, environ, monkeypatch
):
    environ.update(RANK="1", WORLD_SIZE="2", LOCAL_RANK="1", LOCAL_WORLD_SIZE="2")
    calls = own_group(bound, current)
    if device_id is None:
        assert ezpz.get_device().index == expected
    devices.select_device(device_id)
    monkeypatch.setattr(torch.cuda, "current_device", lambda: 3)  # as in `with cuda.device(3)`
    assert (calls, ezpz.get_device().index) == ([f"set_device cuda:{expected}"], expected)


def test_the_grid_is_not_split_from_a_bound_group(own_group, environ, monkeypatch):
    own_group(bound=3, current=None)
    environ.update(TORCH_DEVICE="cpu")
    world, seen = dist.group.WORLD, []

    def new_subgroups(*_):
        seen.append(world.bound_device_id)
        return world, None

    monkeypatch.setattr(dist, "new_subgroups_by_enumeration", new_subgroups)
    ezpz.tp.initialize_tensor_parallel(tensor_parallel_backend="gloo")
    assert (seen, world.bound_device_id) == ([None], torch.device("cuda:3"))


@pytest.mark.parametrize(("ranks", "lazy"), [(8, None), (10_000, "1")])
def test_gloo_beside_nccl_connects_lazily_in_a_large_job(ranks, lazy, fit, environ, monkeypatch):
    fit(cuda=4)
    monkeypatch.setattr(dist, "is_backend_available", lambda name: True)
    environ.update(FOURTH_TASK, SLURM_NTASKS=str(ranks))
    assert lifecycle._prepare_backend(lifecycle.place(), cpu_too=True) == "cpu:gloo,cuda:nccl"
    assert environ.get("TORCH_GLOO_LAZY_INIT") == lazy


@pytest.mark.parametrize(
    ("answers", "seconds"), [([False, False, True], 60), ([False], 0), ([RuntimeError], 60)]
)
def test_the_wait_for_queued_work_ends(answers, seconds, fit, monkeypatch):
    fit(cuda=1)
    stream = mock.Mock(**{"query.side_effect": answers})
    monkeypatch.setattr(torch.cuda, "is_initialized", lambda: True)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda: stream)
    devices.wait_for_queued_work(seconds)
    assert stream.query.call_count == len(answers)


@pytest.mark.parametrize(
    ("build", "vendor", "job", "variables", "cause"),
    [
        (None, "NVIDIA", "", {}, "a CPU build, which cannot use NVIDIA GPUs"),
        ("13.0", "AMD", "7", {}, "a CUDA build, which cannot use AMD GPUs"),
        ("13.0", "NVIDIA", "7", {}, "driver on your system is too old \\(found version 12040\\)$"),
        (None, "NVIDIA", "7", {"TORCH_DEVICE": "cpu"}, ""),
        (None, "NVIDIA", "7", {"CUDA_VISIBLE_DEVICES": ""}, ""),
        (None, "AMD", "", {}, ""),
    ],
)
def test_gpus_that_torch_cannot_use_are_an_error_unless_the_cpu_is_meant(
    build, vendor, job, variables, cause, fit, environ, monkeypatch
):
    fit()
    environ.update(variables, NGPU_PER_HOST="4")
    too_old = "The NVIDIA driver on your system is too old (found version 12040). Please update"
    monkeypatch.setattr(torch.version, "cuda", build)
    monkeypatch.setattr(torch.cuda, "init", mock.Mock(side_effect=RuntimeError(too_old)))
    held = mock.Mock(gpus_per_host=4, gpu_type=vendor, id=job)
    monkeypatch.setattr(devices, "current_job", lambda: held)
    try:
        devices.refuse_unusable_gpus()
    except EzpzError as error:
        assert cause and re.search(cause, error.cause) and "TORCH_DEVICE=cpu" in error.fix
    else:
        assert not cause


@pytest.mark.lab
def test_in_a_job_with_gpus_set_up_fails_and_any_other_program_runs_with_a_warning(tmp_path):
    script = """
        ours='import ezpz; ezpz.setup_torch(); print("trained")'
        old='import warnings; warnings.warn("CUDA initialization: The driver is too old. See")'
        ezpz launch python -c "$ours" >ours 2>&1 || echo failed >>ours
        ezpz launch -x TORCH_DEVICE=cpu python -c "$ours" >asked 2>&1
        ezpz launch python -c 'import torch' >theirs 2>&1
        ezpz launch python -c "$old" >driver 2>&1
        ezpz launch python -c pass >other 2>&1
        srun python -c "$ours" >bare 2>&1 || :
    """
    (tmp_path / "job.sh").write_text(script)
    lab("salloc -Q -N1 --gpus-per-node=1 bash -e job.sh", tmp_path, gpus=1)
    said = {file.name: file.read_text() for file in tmp_path.iterdir() if file.is_file()}
    why = "cannot start the GPUs" if torch.version.cuda else "CPU build"
    assert re.search(rf"first failure: .*1 GPU .*{why}", said["ours"]), said["ours"]
    assert said["ours"].endswith("failed\n") and "\ntrained" in said["asked"]
    is_warned = "warning: the launch has GPUs, and torch is a CPU build" in said["theirs"]
    assert is_warned == (not torch.version.cuda)
    assert "torch cannot start them: The driver is too old;" in said["driver"]
    assert why in said["bare"]
    assert "warning" not in said["asked"] + said["other"]
