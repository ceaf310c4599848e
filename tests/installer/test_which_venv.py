"""Which venv a set-up takes when one is active already."""

import pytest

from installer import dummies

NO_INSTALL = "_ezpz_installer() { return 1; }"


@pytest.fixture
def user(user):
    """Beside the user's project lies a second one, which has no venv yet."""
    user.other = user.folder / "other"
    (user.other / "src").mkdir(parents=True)
    (user.other / "requirements.txt").write_text("demo\n")
    return user


def venv_after(user, script, **env):
    """The venv whose Python runs after the script. No other may be left on PATH."""
    done = user.run(f'{script}; echo "$VIRTUAL_ENV"; echo "$PATH"', **env)
    venv, path = done.stdout.splitlines()
    assert path == f"{venv}/bin:{user.bin}:{user.base}/bin:/usr/bin:/bin"
    return venv.removeprefix(f"{user.folder}/")


def test_after_a_cd_the_set_up_takes_that_projects_venv(user):
    user.set_up()
    first, second = "my project/.venv", "other/.venv"
    assert venv_after(user, "ezpz_setup_python; cd ../other/src; ezpz_setup_python") == second
    (user.folder / "link").symlink_to(user.project)
    for folder in ("scratch", "my project/data", "my project/vendored/.git"):
        (user.folder / folder).mkdir(parents=True)
    steps = {
        "ezpz_setup_python; cd ../other": second,
        "cd ../other/src": second,
        "source .venv/bin/activate; cd ../other": second,
        "ezpz_setup_python .venv; cd ../other": second,
        "ezpz_setup_python; cd ../scratch; ezpz_setup_python; cd ../other": second,
        "ezpz_setup_python; cd ../other; ezpz_setup_python; cd -P ../link": first,
        "ezpz_setup_python; cd ../link/vendored": first,
        "ezpz_setup_python; cd data": first,
        "ezpz_setup_python; cd ../scratch": first,
        # A venv that is chosen inside a project is meant for it.
        "cd ../other; source ../my*/.venv/bin/activate; cd src": first,
        "cd ../other/src; ezpz_setup_python ~/../my*/.venv; cd ..": first,
        f"cd ../other; _ezpz_venv_activate '{user.venv}'": first,  # as `ezpz submit` writes it
    }
    for step, venv in steps.items():
        assert venv_after(user, f"{NO_INSTALL}; {step}; ezpz_setup_python") == venv, step


def test_a_job_that_inherits_another_projects_venv_takes_its_own(user):
    user.table("{}")
    job = 'bash -euc \'source "$0"; ezpz_setup_python; echo "$VENV_DIR"\' "$0"'
    done = user.run(f"ezpz_setup_python; cd ../other; {job}")
    assert done.stdout == f"{user.other}/venvs/mysite/other-base\n"


def test_a_venv_of_no_project_and_one_that_the_user_made_and_activated_stay(user):
    user.run("mkdir ~/.git; ezpz_setup_python ~/shared")
    then = "cd ../other; ezpz_setup_python"
    assert venv_after(user, f"ezpz_setup_python ~/shared; {then}") == "home/shared"
    user.run("python3 -m venv --system-site-packages --without-pip .venv")
    by_hand = "source .venv/bin/activate; ezpz_setup_python"
    assert venv_after(user, f"{by_hand}; {then}") == "my project/.venv"
    assert venv_after(user, f"ezpz_setup_python; {then}") == "other/.venv"


def test_packages_go_to_the_active_venv_unless_the_folder_has_its_own(user):
    user.set_up()
    user.run("ezpz_setup_python; cd ../other; ezpz_install app")
    assert user.in_venv("app") and not (user.other / ".venv").exists()
    user.run("ezpz_setup_python; cd ../other; ezpz_install app; ezpz_sync")
    assert (dummies.site(user.other / ".venv") / "demo").is_dir()
    user.run("cd ../other; ezpz_setup_python; cd ../my*; ezpz_install numpy==99.0")
    assert user.in_venv("numpy") and not user.in_venv("demo")
    assert not (dummies.site(user.other / ".venv") / "numpy").exists()
