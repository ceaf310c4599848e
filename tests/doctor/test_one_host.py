"""The doctor on a laptop or a login node."""

import os
import signal
import site
import subprocess
import sys
import time
from pathlib import Path

import pytest

from doctor.kit import Report, dummy_torch, package
from support import FIRST_JOB, ROOT, ezpz, lab, launch, run

LAPTOP = {"EZPZ_SCHEDULER": "none"}
LMOD = "/usr/share/lmod/lmod"


@pytest.fixture
def venv(tmp_path):
    """A real venv on a base that holds ezpz, what it needs, and a site's dummy torch."""
    base = dummy_torch(tmp_path / "base", "2.5.0a0+site", cuda="12.4")
    for entry in Path(site.getsitepackages()[0]).iterdir():
        if not entry.name.startswith(("torch", "wandb", "ezpz")):
            (base / entry.name).symlink_to(entry)
    run([sys.executable, "-m", "venv", "--without-pip", "venv"], tmp_path)
    (own,) = tmp_path.glob("venv/lib/*/site-packages")
    (own / "base.pth").write_text(f"{ROOT / 'src'}\n{base}\n")
    (tmp_path / "project").mkdir()
    return own


@pytest.fixture
def doctor(tmp_path, venv):
    (tmp_path / "cli.py").write_text("from ezpz.cli import main; main()")

    def ask(before="", **env):
        env = {**LAPTOP, "HOME": tmp_path, "EZPZ_LAUNCHER": "local", "VIRTUAL_ENV": None, **env}
        script = (
            f"source ../venv/bin/activate\n{before}\n../venv/bin/python ../cli.py doctor --json"
        )
        done = run(["bash", "-c", script], tmp_path / "project", env, check=False)
        report = Report(done.stdout)
        assert done.returncode == any(finding["status"] == "error" for finding in report)
        return report

    return ask


def table(folder, entry):
    (folder / "table.yaml").write_text(f"machines:\n  box: {{{entry}}}\n")
    return {"EZPZ_MACHINES": folder / "table.yaml", "EZPZ_MACHINE": "box"}


def test_a_laptop_raises_no_alarm_whatever_its_name_resolves_to(tmp_path):
    text = ezpz("doctor", cwd=tmp_path, env={**LAPTOP, "HOME": tmp_path}).stdout
    *lines, gap, summary = text.splitlines()
    assert (gap, summary) == ("", "No problem found.")
    assert all(line.startswith("ok ") for line in lines) and len(lines) < 16
    assert "cpu, with gloo" in text
    assert not list(tmp_path.iterdir())


@pytest.mark.lab
def test_a_login_node_queues_nothing_and_excuses_the_tables_interface(tmp_path, venv):
    env = table(tmp_path, "gpu_type: AMD, gpus_per_node: 8, env: {NCCL_SOCKET_IFNAME: hsn}")
    script = (
        "venv/bin/python -m ezpz doctor --json; sbatch --parsable -o /dev/null --wrap=true >first"
    )
    env |= {"NCCL_SOCKET_IFNAME": "hsn", "VIRTUAL_ENV": None}
    report = Report(lab(script, tmp_path, nodes=1, env=env).stdout)
    assert (tmp_path / "first").read_text() == f"{FIRST_JOB}\n"
    report.one("scheduler", "ok", "slurm, but this shell is in no job")
    assert report.problems == [report.one("devices", "warning", "CUDA build", "the AMD GPUs")]


def test_a_torch_over_the_sites_is_shown_with_both_paths(doctor, venv, tmp_path):
    package(tmp_path / "base", "demo", "1.0")
    package(venv, "demo", "2.0")  # a venv may cover any other package of its base
    assert not doctor().problems
    dummy_torch(venv, "2.9.0")
    (finding,) = doctor().problems
    both = f"in {venv}, torch 2.9.0 hides torch 2.5.0a0+site in {tmp_path / 'base'}"
    assert finding["message"].endswith(both)
    assert "uninstall" in finding["remedy"]


@pytest.mark.needs(f"{LMOD}/libexec/lmod")
def test_a_modules_pythonpath_is_said_to_win_and_the_remedy_keeps_the_rest(doctor, venv, tmp_path):
    package(tmp_path / "site", "demo", "1.0")
    package(venv, "demo", "2.0")
    (tmp_path / "modules/ml").mkdir(parents=True)
    (tmp_path / "modules/ml/1.0.lua").write_text(f'prepend_path("PYTHONPATH", "{tmp_path}/site")')
    env = table(tmp_path, f"module_paths: [{tmp_path}/modules], modules: [ml]")
    env |= {"PYTHONPATH": "/my code", "HOME": tmp_path / "project"}
    init = f"source {LMOD}/init/bash"

    report = doctor(f"{init}; module use ../modules; module load ml", **env)
    report.one("modules", "ok", "ml/1.0")
    found = report.one("packages", "warning", "demo 1.0 hides demo 2.0", "PYTHONPATH outranks")
    assert found["remedy"] == "export PYTHONPATH='/my code'"

    # With a venv of the user's own active, ezpz loads no modules, and so misses none.
    doctor(f"{init}; deactivate", **env).one("modules", "warning", "needs ml/1.0")
    env |= table(tmp_path, f"module_paths: [{tmp_path}/modules], modules: [ml/0.9]")
    found = doctor(f"{init}; deactivate", **env).one("modules", "error", "ml/0.9", "table.yaml")
    assert found["remedy"] == "module avail ml"


def test_an_untidy_environment(doctor, tmp_path):
    project = tmp_path / "project"
    (project / "random.py").write_text("raise SystemExit(3)")
    (project / "wandb").mkdir()
    report = doctor(
        ": >../venv/bin/activate; PATH=${PATH#*:}",
        UV_CACHE_DIR="/dev/shm",
        WANDB_PROJECT="mine",
        TORCH_BACKEND="nickel",
    )
    report.one("space", "warning", "UV_CACHE_DIR=/dev/shm is on another file system")
    report.one("python", "error", "venv/bin/activate is missing or empty")
    report.one("python", "warning", "python3 on PATH is")
    report.one("packages", "warning", "random.py hides the module")
    report.one("wandb", "warning", "not installed")
    report.one("devices", "error", "no nickel backend")
    assert len(report.problems) == 6


@pytest.mark.parametrize(
    ("env", "status", "words"),
    [
        ({"DUMMY_GPUS": 2}, "ok", "2 x Dummy H100, with nccl"),
        ({"DUMMY_GPUS": 1}, "error", "torch sees 1 of 2 GPUs"),
        ({"DUMMY_GPUS": 2, "DUMMY_FAULT": "no kernel image"}, "error", "cuda:0 cannot compute"),
    ],
)
def test_gpus_are_counted_and_tried(doctor, tmp_path, env, status, words):
    machine = table(tmp_path, "gpu_type: NVIDIA, gpus_per_node: 2")
    doctor(**machine, **env).one("devices", status, words)


def test_a_launcher_that_starts_nothing_is_quoted_and_the_rest_still_checked(doctor, tmp_path):
    mpiexec = tmp_path / "venv/bin/mpiexec"
    mpiexec.write_text("#!/bin/sh\necho 'Open MPI: error loading libmpi.so.40' >&2; exit 127\n")
    mpiexec.chmod(0o755)
    report = doctor(EZPZ_LAUNCHER=None)
    found = report.one("launcher", "error", "openmpi started nothing", "libmpi.so.40")
    assert report.problems == [found]
    report.one("torch", "ok", "2.5.0a0+site")
    assert not doctor(found["remedy"], EZPZ_LAUNCHER=None).problems


@pytest.mark.parametrize(
    ("variable", "value", "name"),
    [
        ("HOSTFILE", "gone", "hostfile"),
        ("EZPZ_MACHINE", "nowhere", "machine"),
        ("EZPZ_LAUNCHER", "teleport", "launcher"),
        ("EZPZ_SCHEDULER", "cron", "scheduler"),
    ],
)
def test_what_the_library_refuses_is_a_finding(doctor, variable, value, name):
    report = doctor(**{variable: value})
    assert report.one(name, "error", value)["remedy"] == f"unset {variable}"
    report.one("torch", "ok")


def test_an_interrupted_doctor_leaves_no_process(tmp_path):
    hang = (
        "import os, time; open('pid.new', 'w').write(str(os.getpid())); os.rename('pid.new', 'pid')"
    )
    dummy_torch(tmp_path / "hang", first=f"{hang}; time.sleep(999)")
    env = {**os.environ, **LAPTOP, "PYTHONPATH": str(tmp_path / "hang")}
    with subprocess.Popen(
        [sys.executable, "-m", "ezpz", "doctor"], cwd=tmp_path, env=env
    ) as doctor:
        _eventually((tmp_path / "pid").exists)
        doctor.send_signal(signal.SIGTERM)
        assert doctor.wait(30) == 128 + signal.SIGTERM
    pid = (tmp_path / "pid").read_text()
    state = ["ps", "-o", "stat=", "-p", pid]
    _eventually(lambda: run(state, tmp_path, check=False).stdout[:1] in ("", "Z"))


def _eventually(condition):
    deadline = time.monotonic() + 40
    while not condition():
        assert time.monotonic() < deadline
        time.sleep(0.05)


def test_an_all_reduce_with_one_wrong_sum_fails(tmp_path):
    program = """
    import torch.distributed as dist
    from ezpz.doctor.probes import all_reduce
    from ezpz.doctor import finding

    def faulty(tensor, *args, real=dist.all_reduce, **options):
        work = real(tensor, *args, **options)
        if dist.get_rank() == 1 and tensor.numel() > 1000:
            tensor[999] += 1
        return work

    dist.all_reduce = faulty
    all_reduce.main(finding.CheckContext(600, "."))
    """
    done = launch(program, 2, tmp_path, "--preload", check=False)
    assert "first failure: rank 1" in done.stderr and "got 1 of 262,144 sums wrong" in done.stderr
    assert "correct" not in done.stdout


def test_a_laptops_threads_are_those_of_a_launch_there(tmp_path):
    said = ezpz("doctor", cwd=tmp_path, env={**LAPTOP, "OMP_NUM_THREADS": 4096}, check=False).stdout
    assert "puts 2 ranks of 4,096 threads" in said
    assert f"\n{' ' * len('warning threads     ')}fix: unset OMP_NUM_THREADS\n" in said
