"""What a copy is like, and how it is kept. One node is enough for that."""

import os
import shutil
import signal
import subprocess
import sys
import sysconfig
import tarfile
import time
from pathlib import Path

import pytest

from ezpz.errors import EzpzError
from ezpz.stage.source import active_environment, read_source
from support import ezpz, run


@pytest.fixture
def scratch(tmp_path, monkeypatch):
    (tmp_path / "scratch").mkdir()
    monkeypatch.setenv("EZPZ_SCRATCH", str(tmp_path / "scratch"))
    return tmp_path / "scratch" / f"ezpz-{os.geteuid()}"


@pytest.fixture
def stage(tmp_path, scratch):
    return lambda *args, name="stage", **options: ezpz(name, *args, cwd=tmp_path, **options)


def copy_of(done):
    return Path(done.stdout.strip()).resolve()


def activated(copy, command):
    return run(["bash", "-c", f'source "$0/bin/activate" && {command}', copy], "/").stdout.split()


def test_the_copy_works_without_the_original(env, site, active, stage, scratch, tmp_path):
    for folder, name in ((tmp_path / "project", "outer"), (env / "src", "inner")):
        folder.mkdir()
        (folder / f"{name}.py").touch()
        (site / f"{name}.pth").write_text(f"{folder}\n")
    (env / "near").symlink_to("../project")
    done = stage(env=active)
    copy = copy_of(done)
    assert Path("/tmp", env.name).readlink() == copy
    assert copy.parent.parent == scratch and scratch.stat().st_mode & 0o777 == 0o700
    shutil.rmtree(env)
    python = "python -c 'import inner, outer; print(inner.__file__, outer.__file__)'"
    assert activated(done.stdout.strip(), f"echo $VIRTUAL_ENV; tool; {python}") == [
        *(str(copy), f"{copy}/{site.relative_to(env)}/demo.py", "1"),
        *(f"{copy}/src/inner.py", f"{tmp_path}/project/outer.py"),
    ]
    assert (copy / "near" / "outer.py").exists()


def test_pack_and_copy_are_reused_until_the_environment_changes(env, site, stage, scratch):
    first = copy_of(stage(env))
    run([env / "bin" / "tool"], "/", env={"PYTHONDONTWRITEBYTECODE": None})
    assert (site / "__pycache__").exists()
    assert "already" in stage("--src", env, "--copy", name="yeet").stderr

    (first / "bin" / "tool").unlink()  # as a cleaner of /tmp would
    repaired = stage(env, name="yeet-env")
    assert "packing" not in repaired.stderr and (first / "bin" / "tool").exists()

    (first / "results.csv").write_text("1")
    (first / "bin" / "tool").unlink()
    kept = stage(env).stderr.partition("is now in ")[2].split()[0]
    assert Path(kept, first.name, "results.csv").read_text() == "1"

    whole = (first / "bin" / "tool").read_text()
    os.truncate(first / "bin" / "tool", 5)
    stage(env)
    assert (first / "bin" / "tool").read_text() == whole

    (site / "demo.py").write_text("VALUE = 22\n")
    second = copy_of(stage(env, "--compress"))
    assert [activated(copy, "tool")[1] for copy in (first, second)] == ["1", "22"]
    assert [pack.suffix for pack in env.parent.glob(".ezpz-packs-*/*.tar*")] == [".gz"]
    assert not list(scratch.glob("incoming-*"))


def test_each_path_goes_on_showing_its_own_source(env, stage, tmp_path):
    printed = {}
    for part in ("train", "val"):
        (tmp_path / part / env.name).mkdir(parents=True)
        (tmp_path / part / env.name / "a").write_text(part)
        printed[part] = stage(f"{part}/{env.name}").stdout.strip()
    assert [Path(path, "a").read_text() for path in printed.values()] == ["train", "val"]


def test_no_copy_that_differs_is_reused_and_nothing_written_there_is_lost(stage, scratch, tmp_path):
    (tmp_path / "data").mkdir()
    for label in "01":
        (tmp_path / "data/a").write_text(label)
        os.utime(tmp_path / "data/a", (1, 1))
        copy = copy_of(stage("data", "--dst", "scratch/data"))
        assert (copy / "a").read_text() == label
    for name in ("a", "results"):
        (copy / name).write_text("x")
        kept = stage("data", "--dst", "scratch/data").stderr.partition("is now in ")[2].split()[0]
        assert Path(kept, "data", name).read_text() == "x"
        assert {file.name: file.read_text() for file in copy.iterdir()} == {"a": "1"}


def test_tar_env_replaces_only_its_own_tarball(env, stage, tmp_path):
    tarball = Path(stage(env, name="tar-env").stdout.strip())
    stage(env, name="tar-env")
    with tarfile.open(tarball, "w:gz") as archive:
        archive.add(env / "pyvenv.cfg")
    mine = tarball.read_bytes()
    assert "did not make it" in stage(env, name="tar-env", check=False).stderr
    assert tarball.read_bytes() == mine


def test_a_damaged_pack_is_never_put_in_place_and_is_made_again(env, stage, scratch):
    copy = copy_of(stage(env))
    shutil.rmtree(copy.parent)
    (pack,) = env.parent.glob(".ezpz-packs-*/*.tar")
    pack.write_bytes(pack.read_bytes().replace(b"VALUE = 1", b"VALUE = 7"))
    done = stage(env, check=False)
    assert done.returncode == 1 and "checksum" in done.stderr
    assert os.listdir(scratch) == [".id"]
    assert activated(copy_of(stage(env)), "tool")[1] == "1"


@pytest.mark.parametrize("wrapped", [True, False])
def test_a_tarball_ends_up_as_a_working_venv(env, stage, wrapped):
    with tarfile.open(f"{env}.tar.gz", "w:gz") as archive:
        archive.add(env, env.name if wrapped else ".")
    shutil.rmtree(env)
    done = stage(f"{env.name}.tar.gz", name="yeet")
    assert activated(f"/tmp/{env.name}", "tool")[0].startswith(str(copy_of(done)))


def test_tar_env_packs_the_active_venv_for_yeet_env(env, active, stage, tmp_path):
    tarball = stage(name="tar-env", env=active).stdout.strip()
    assert tarball == f"{tmp_path}/{env.name}.tar.gz"
    with tarfile.open(tarball) as archive:
        assert f"{env.name}/pyvenv.cfg" in archive.getnames()
    shutil.rmtree(env)
    done = stage("--src", tarball, name="yeet-env")
    assert activated(f"/tmp/{env.name}", "tool")[0].startswith(str(copy_of(done)))


def test_a_tarballs_links_do_not_lead_the_rewriting_out_of_the_copy(env, stage, tmp_path):
    outside = tmp_path / "outside"
    outside.write_text(f"{env}\n")
    (env / "bin" / "link").symlink_to(outside)
    shutil.make_archive(env, "tar", env)
    stage(f"{env}.tar")
    assert outside.read_text() == f"{env}\n"


@pytest.mark.needs("uv")
def test_a_uv_venv_in_an_awkward_folder_takes_uvs_python_along(stage, tmp_path):
    # uv's own downloads need a network, so this one is a copy of ours, with uv's note in it.
    managed, stdlib = tmp_path / "cpython", Path(sysconfig.get_path("stdlib"))
    library = managed / "lib" / stdlib.name
    bulk = ("site-packages", "test", "__pycache__", "config-*", "idlelib", "ensurepip")
    shutil.copytree(stdlib, library, ignore=shutil.ignore_patterns(*bulk))
    (library / "EXTERNALLY-MANAGED").write_text(
        "[externally-managed]\nError=This Python installation is managed by uv\n"
    )
    (managed / "bin").mkdir()
    shutil.copy(os.path.realpath(sys.executable), managed / "bin" / "python3")
    venv = tmp_path / "it's here" / "my env"
    run(["uv", "venv", "--offline", "--no-cache", "-p", managed / "bin/python3", venv], tmp_path)
    copy = copy_of(stage(venv, "--dst", tmp_path / "scratch" / "env"))
    shutil.rmtree(managed)
    shutil.rmtree(venv)
    found = activated(copy, "python -c 'import json, sys; print(sys.prefix, json.__file__)'")
    assert found == [str(copy), f"{copy}/.ezpz-python/lib/{stdlib.name}/json/__init__.py"]


def test_it_says_when_torch_stays_behind(env, site, stage, tmp_path):
    (tmp_path / "stack" / "torch").mkdir(parents=True)
    (tmp_path / "stack" / "torch" / "__init__.py").touch()
    (site / "stack.pth").write_text(f"{tmp_path}/stack\n")
    assert f"torch is not part of the environment, and stays in {tmp_path}" in stage(env).stderr
    shutil.move(tmp_path / "stack" / "torch", site)
    assert "torch is" not in stage(env).stderr


def test_names_that_are_not_ours_are_never_replaced(env, stage, scratch, tmp_path):
    taken = Path("/tmp", env.name)
    taken.symlink_to(tmp_path)
    done = stage(env)
    assert "left alone" in done.stderr and done.stdout.startswith(str(scratch))
    assert taken.readlink() == tmp_path

    (tmp_path / "mine").mkdir()
    (tmp_path / "mine" / "notes").touch()
    done = stage(env, "--dst", "mine", check=False)
    assert done.returncode == 1 and "ezpz did not make it" in done.stderr
    assert os.listdir(tmp_path / "mine") == ["notes"]


def test_a_folder_that_others_can_write_is_not_used(env, stage, scratch):
    scratch.mkdir()
    scratch.chmod(0o777)
    done = stage(env, check=False)
    assert done.returncode == 1 and "only you can write" in done.stderr
    assert os.listdir(scratch) == []


@pytest.mark.parametrize("name", ["SLURM_TMPDIR", "PBS_JOBFS"])
def test_a_jobs_own_disk_is_used_if_it_is_there(env, stage, tmp_path, name):
    for folder, used in ((tmp_path / "scratch", tmp_path / "scratch"), (tmp_path / "gone", "/tmp")):
        done = stage(env, "--dry-run", env={"EZPZ_SCRATCH": None, name: folder})
        assert f"to     {used}/ezpz-" in done.stdout


def test_a_dry_run_writes_nothing(env, stage, scratch):
    done = stage(env, "--dry-run")
    assert f"to     {scratch}/" in done.stdout and f"link   /tmp/{env.name}\n" in done.stdout
    assert not scratch.exists() and not list(env.parent.glob(".ezpz-packs-*"))


def test_bad_sources_are_refused(stage, tmp_path, monkeypatch):
    (tmp_path / "cut.tar.gz").write_bytes(b"\x1f\x8b\x08 and no more")
    assert "tar -tf" in stage("cut.tar.gz", "--dst", "scratch/cut", check=False).stderr
    assert "which is part of it" in stage(".", check=False).stderr
    with pytest.raises(EzpzError, match="No such file"):
        read_source(str(tmp_path / "missing"))
    monkeypatch.setattr(os, "geteuid", lambda: tmp_path.stat().st_uid + 1)
    with pytest.raises(EzpzError, match="is the site's"):
        active_environment({"CONDA_PREFIX": str(tmp_path)})


def test_a_launch_that_is_told_to_end_while_staging_does_so(env, active, scratch, tmp_path):
    (env / "bin" / "tar").write_text(f"#!/bin/sh\ntouch {tmp_path}/busy\nexec sleep 60\n")
    (env / "bin" / "tar").chmod(0o755)
    command = [sys.executable, "-m", "ezpz", "launch", "--stage", "touch", "ran"]
    environ = os.environ | {name: str(value) for name, value in active.items()}
    with subprocess.Popen(command, cwd=tmp_path, env=environ) as launch:
        while launch.poll() is None and not (tmp_path / "busy").exists():
            time.sleep(0.05)
        launch.terminate()
        assert launch.wait(30) == 128 + signal.SIGTERM
    assert not (tmp_path / "ran").exists() and os.listdir(scratch) == [".id"]
