"""Locks, quotas, mounts, interruptions and many tasks at once."""

import os
import shutil
import signal
import tempfile
import time

import pytest

UV = shutil.which("uv")


def finished(process):
    output = process.communicate(timeout=180)[0]
    assert process.returncode == 0, output
    return output


def stalled(user):
    """A first set-up, stopped in the middle of its install."""
    user.fake("uv", f'[[ $1 == venv ]] && exec {UV} "$@"; touch ~/stalled; exec sleep 180')
    process = user.start()
    deadline = time.monotonic() + 120
    while not (user.home / "stalled").exists():
        assert process.poll() is None and time.monotonic() < deadline
        time.sleep(0.02)
    user.has_only("uv")
    return process


def test_many_tasks_at_once_make_one_venv(user):
    user.library = user.download
    tasks = [user.start("ezpz_setup_python; python -c 'import ezpz, typer'") for _ in range(8)]
    assert "".join(map(finished, tasks)).count("making") == 1
    assert [path.name for path in user.project.iterdir()] == [".venv"]


def test_with_no_flock_at_home_the_cache_moves(user):
    user.fake("flock", "echo 'flock: Function not implemented' >&2; exit 1")
    user.fake(
        "uv",
        f"""
        [[ ${{UV_CACHE_DIR:-$HOME}} == "$HOME"* ]] || exec {UV} "$@"
        echo "error: Could not acquire lock: Function not implemented (os error 38)"; exit 2
        """,
    )
    said = "".join(map(finished, [user.start(), user.start()]))
    assert said.count("no file locks; trying with a cache in") == 1
    assert user.version("typer") == "99.0"
    assert [path.name for path in user.project.iterdir()] == [".venv"]


def test_with_no_flock_anywhere_venv_and_pip_take_over(user):
    user.fake("uv", "echo 'error: Unknown error 524 (os error 524)'; exit 2")
    assert "uv cannot lock files; using venv and pip" in user.run().stderr
    assert user.version("typer") == "99.0"


def test_a_cache_on_another_mount_means_copying(user):
    user.set_up()
    user.fake("uv", f'echo "${{UV_LINK_MODE-default}}" >~/mode; exec {UV} "$@"')
    with tempfile.TemporaryDirectory(dir="/dev/shm") as cache:
        assert os.stat(cache).st_dev != user.project.stat().st_dev
        modes = []
        for env in ({}, {"UV_LINK_MODE": "hardlink"}, {"UV_CACHE_DIR": None}):
            user.run("ezpz_install demo", **{"UV_CACHE_DIR": cache, **env})
            modes.append((user.home / "mode").read_text().strip())
    assert modes == ["copy", "hardlink", "default"]


def test_a_full_quota_is_named_and_its_remains_are_not_trusted(user):
    user.fake(
        "uv",
        """
        venv=${@: -1}; mkdir -p "$venv/bin"; echo 'home = /' >"$venv/pyvenv.cfg"
        touch "$venv/bin/activate"; echo 'error: Disk quota exceeded (os error 122)'; exit 1
        """,
    )
    assert f"no space or quota is left in {user.project}" in user.fails()
    user.has_only("uv")
    user.run()
    assert user.version("typer") == "99.0"


@pytest.mark.lab
def test_on_file_systems_that_are_really_full(user):
    user.library = user.download

    def with_full(folder):
        fill = f"mount -t tmpfs -o size=8k tmpfs '{folder}'; head -c 8192 /dev/zero >'{folder}/x'"
        script = f'{fill}; cd "$PWD"; source "$0"; ezpz_setup_python'
        return user.run('unshare -m bash -c "$SCRIPT" "$0"', check=False, SCRIPT=script)

    done = with_full(user.project)
    assert done.returncode == 1 and f"no space or quota is left in {user.project}" in done.stderr
    done = with_full(user.home)
    assert done.returncode == 0 and "no space; trying with a cache in" in done.stderr


@pytest.mark.parametrize("how", [signal.SIGINT, signal.SIGKILL], ids=lambda how: how.name)
def test_an_interrupted_first_run_is_repaired(user, how):
    process = stalled(user)
    os.killpg(process.pid, how)
    assert "Traceback" not in process.communicate(timeout=60)[0]
    assert user.venv.exists() == (how == signal.SIGKILL)
    user.run()
    assert user.version("typer") == "99.0"
    assert user.in_venv("torch[-]*") == []
    assert [path.name for path in user.project.iterdir()] == [".venv"]


def test_a_lock_held_on_another_node_is_broken_only_when_it_goes_silent(user):
    lock = user.project / ".venv.ezpz-lock"
    lock.mkdir()
    holder = lock / "node7 1 4242 abc"
    holder.touch()
    impatient = user.folder / "ezpz.sh"
    before, after = user.download.read_text().split("STALE_AFTER = 90.0")
    impatient.write_text(f"{before}STALE_AFTER = 5.0{after}")  # still longer than a heartbeat
    user.library = user.download
    waiter = user.start()
    assert "node7 is setting up" in waiter.stdout.readline()
    assert not user.venv.exists()
    user.library = impatient
    assert (user.run().stderr + finished(waiter)).count("making") == 1


def test_a_project_that_was_moved_gets_a_working_venv(user):
    user.set_up()
    user.project = user.project.rename(user.folder / "renamed")
    done = user.run("ezpz_setup_python; command -v python")
    assert done.stdout == f"{user.project}/.venv/bin/python\n"
    assert "it was moved" in done.stderr


def test_a_marker_of_a_later_format_is_left_alone(user):
    user.venv.mkdir()
    (user.venv / ".ezpz-venv").write_text("format=2\nowner=ezpz\nstate=building\n")
    assert "newer ezpz" in user.fails()
    assert (user.venv / ".ezpz-venv").exists()
