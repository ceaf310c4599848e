import os
import shutil
import signal
import sys
from pathlib import Path

import pytest
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

LAB_PROGRAMS = ("slurmd", "slurmctld", "srun", "munged", "ip")
DEBIANS = os.environ.get("TEST_DEBIANS", "trixie").split()
ENVIRON = os.environ
INHERITED = ("SLURM_", "PBS_", "EZPZ_", "MASTER_", "WANDB_", "OMP_NUM_THREADS", "MAKEFLAGS")
# These run first, as they are long or mostly wait. Short files then keep the CPUs busy to the end.
LONG = (
    *("test_recipes", "launch/", "stage/", "doctor/", "examples/", "diagnosis/", "faults/"),
    *(
        "installer/",
        "project/",
        "harm/",
        "slow/",
        "submit/",
        "scheduler/test_site",
        "sweep/",
        "probe/",
        "preload/",
    ),
    *("plan/", "supervisor/", "test_docs"),
)


def pytest_configure():
    if sys.version_info < (3, 11):  # torch 2.5's Triton needs it, and it fails once pip is imported
        import setuptools  # noqa: F401
    # A shell's background job starts with SIGINT ignored, and every process of a test would inherit that.
    if signal.getsignal(signal.SIGINT) == signal.SIG_IGN:
        signal.signal(signal.SIGINT, signal.default_int_handler)
    for name in [name for name in os.environ if name.startswith(INHERITED)]:
        del os.environ[name]
    os.environ["PATH"] = f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}"
    os.environ["OMPI_ALLOW_RUN_AS_ROOT"] = os.environ["OMPI_ALLOW_RUN_AS_ROOT_CONFIRM"] = "1"
    # Idle threads sleep at once. They would spin, and the lab's nodes claim more CPUs than there are.
    os.environ |= {"OMP_WAIT_POLICY": "passive", "OPENBLAS_THREAD_TIMEOUT": "4"}
    os.environ["TEST_QUICK_IMPORTS"] = "1"  # see quick_imports.py


def pytest_collection_modifyitems(items):
    starts = [f"tests/{start}" for start in LONG] + [""]
    items.sort(key=lambda item: [*map(item.nodeid.startswith, starts)].index(True))


def pytest_generate_tests(metafunc):
    newer = [pytest.param(suite, marks=pytest.mark.debian) for suite in DEBIANS]
    if metafunc.definition.get_closest_marker("every_slurm"):
        metafunc.parametrize("lab_debian", [pytest.param("", id="host"), *newer], indirect=True)
    elif metafunc.definition.get_closest_marker("newer_slurms"):
        metafunc.parametrize("lab_debian", newer, indirect=True)


@pytest.fixture(autouse=True)
def lab_debian(request, monkeypatch):
    if hasattr(request, "param"):
        monkeypatch.setenv("LAB_DEBIAN", request.param)


@pytest.fixture(autouse=True)
def real_environ():
    """`datasets.map` with several processes leaves a plain dict in os.environ's place."""
    os.environ = ENVIRON  # noqa: B003


def pytest_runtest_setup(item):
    if item.get_closest_marker("hydra") and sys.version_info >= (3, 14):
        pytest.skip("Hydra's argument parser fails on Python 3.14")
    programs = [program for mark in item.iter_markers("needs") for program in mark.args]
    missing = []
    if item.get_closest_marker("lab"):
        programs += LAB_PROGRAMS
        missing += ["root"] if os.geteuid() else []
    if item.get_closest_marker("debian"):
        programs += ["debootstrap"]
    missing += [program for program in programs if not shutil.which(program)]
    if missing:
        (pytest.fail if os.environ.get("CI") else pytest.skip)(f"needs {', '.join(missing)}")
