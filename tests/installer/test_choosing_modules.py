"""What the user has loaded or asks for comes before the search, and a bad module does no harm."""

import json
import os
import platform
import sys
import sysconfig
import tarfile
from pathlib import Path

import pytest

from installer import dummies, sites
from installer.serving import served
from support import ROOT

pytestmark = pytest.mark.needs(*sites.NEEDS)
SHOW = (
    'ezpz_setup_python; echo "$LOADEDMODULES $(python -c "import torch; print(torch.__version__)")"'
)
HERE = f"{sys.version_info.major}.{sys.version_info.minor}"


@pytest.fixture
def site(user):
    site = sites.Site(user.folder / "site")
    site.module("gcc/12", use="gcc12")
    site.module("gcc/13", use="gcc13")
    site.module("python/3.11", path=site.python())
    site.module("pytorch/2.6", "gcc12", path=site.python("old", "2.6.0"))
    site.module("pytorch/2.8", "gcc13", path=site.python("new", "2.8.0"))
    user.base = site.folder
    return site


def at(site, script):
    return f"set +eu\n{site.profile}set -eu\n{script}"


def test_a_module_that_the_user_has_loaded_is_never_replaced(user, site):
    done = user.run(at(site, f"module load gcc/12; {SHOW}"))
    assert done.stdout == "gcc/12:pytorch/2.6 2.6.0\n"
    assert "pytorch/2.8 (would replace gcc/12, which is loaded)" in done.stderr
    said = user.fails(at(site, "module load gcc/13; ezpz_setup_python"))
    fix = said.partition("fix: ")[2].partition(";")[0]
    assert user.run(at(site, f"module load gcc/13; {fix}; {SHOW}")).stdout == done.stdout


def test_a_python_that_the_user_has_loaded_stays_the_base_and_is_remembered(user, site):
    done = user.run(at(site, f"module load python; {SHOW}"))
    assert done.stdout == "python/3.11 2.9.0\n" and "would hide the Python" in done.stderr
    assert user.run(at(site, SHOW)).stdout == done.stdout


def test_a_loaded_python_that_is_too_old_is_an_error_whose_fix_works(user, site):
    site.module("python/3.6", path=sites.OLD_PYTHON)
    said = user.fails(at(site, "module load python/3.6; ezpz_setup_python"))
    assert "fix: module unload python/3.6," in said and not user.venv.exists()


def test_other_modules_and_another_python_can_be_asked_for_and_are_remembered(user, site):
    site.module("python/3.14", path=sites.NEW_PYTHON)
    script = f"ezpz_install demo; EZPZ_MODULES=pytorch/2.6 ezpz_setup_python; {SHOW}"
    assert user.run(at(site, script)).stdout == "gcc/12:pytorch/2.6 2.6.0\n"
    assert len(list(user.project.glob(".venv.old-*/lib/*/site-packages/demo"))) == 1
    assert "(from EZPZ_MODULES) does not load" in user.fails(
        at(site, "ezpz_setup_python"), EZPZ_MODULES="pytorch/9"
    )
    assert user.run(at(site, SHOW)).stdout == "gcc/12:pytorch/2.6 2.6.0\n"
    if HERE != "3.14":
        user.run(at(site, "ezpz_setup_python; EZPZ_PYTHON=3.14 ezpz_install demo"))
        assert user.run(at(site, SHOW)).stdout == "python/3.14 2.9.0\n"


@pytest.mark.skipif(HERE == "3.14", reason="it needs a newer Python than this one")
def test_the_python_that_a_sync_offers_is_found_and_the_project_installed_on_it(user, site):
    site.module("python/3.14", path=sites.NEW_PYTHON)
    (user.project / "pyproject.toml").write_text(
        '[project]\nname = "new"\nversion = "1"\nrequires-python = ">=3.14"\ndependencies = ["demo"]\n'
        "[tool.uv]\npackage = false\n"
    )
    fix = user.fails(at(site, "ezpz_sync")).partition("fix: ")[2].partition("\n")[0]
    user.run(at(site, f"ezpz_setup_python; {fix}"))
    done = user.run(at(site, "ezpz_setup_python; python -c 'import demo'; python -V"))
    assert done.stdout.startswith("Python 3.14") and "in step with" in done.stderr


def test_a_named_torch_or_the_switch_leaves_the_torch_modules_alone(user, site):
    said = user.run(at(site, "ezpz_setup_env --dry-run"), EZPZ_TORCH="torch==2.6.0").stderr
    assert "would load python/3.11, for its Python" in said and "install torch==2.6.0" in said
    said = user.run(at(site, "ezpz_setup_env --dry-run"), EZPZ_MODULES="none").stderr
    assert "modules  " not in said and "from PATH" in said
    assert not list(user.project.iterdir())


@pytest.mark.parametrize("name", ["EZPZ_PYTHON=3.9", "EZPZ_MODULES=a;b", "EZPZ_MODULE_TIMEOUT=1s"])
def test_a_bad_wish_is_refused(user, name):
    name, value = name.split("=")
    assert f"{name} is '{value}'" in user.fails(**{name: value})


def test_a_module_that_hangs_costs_the_stated_time_and_leaves_no_process(user, site):
    wait = f"echo $$ >{user.folder}/pid; exec sleep 300"
    site.module("pytorch/2.9", text=f"if mode() == 'load' then os.execute('{wait}') end")
    done = user.run(at(site, SHOW), EZPZ_MODULE_TIMEOUT=6)
    assert "pytorch/2.9 (no answer in 6 s)" in done.stderr
    assert done.stdout == "gcc/13:pytorch/2.8 2.8.0\n"
    status = Path("/proc", (user.folder / "pid").read_text().strip(), "status")
    assert not status.exists() or "zombie" in status.read_text()


def test_on_a_machine_in_the_table_later_logins_find_the_searched_venv(user, site):
    user.table("{}")
    where = 'ezpz_setup_python; echo "${VENV_DIR##*/}"'
    done = user.run(at(site, f"{where}; deactivate; module purge; {where}"))
    assert done.stdout == "my project\n" * 2 and done.stderr.count("looking for") == 1
    done = user.run(at(site, f"module load gcc/12 pytorch; {where}"))
    assert done.stdout == "my project-old\n"


def test_another_project_does_not_get_the_modules_of_the_first(user, site):
    site.module("pytorch/2.9", loads="python", pythonpath=site.torch("2.9.1"))
    for name in "ab":
        (user.folder / name / ".git").mkdir(parents=True)
    script = f"""
        cd ../a; {SHOW}
        cd ../b; EZPZ_TORCH=torch==2.6.0 ezpz_setup_python
        for name in a b; do cd ../$name; {SHOW}; done
        cd ../a; ezpz_setup_python; echo "$_EZPZ_LOADED_PYTHONPATH" "$PYTHONPATH:" | xargs -n1 | uniq | wc -l
    """
    done = user.run(at(site, script))
    first, second = "python/3.11:pytorch/2.9 2.9.1", "python/3.11 2.6.0"
    assert done.stdout.splitlines() == [first, first, second, "1"] and "warning" not in done.stderr


def test_an_old_python_that_every_login_loads_is_replaced_once_that_is_asked_for(user, site):
    site.module("python/3.6", path=sites.OLD_PYTHON)
    site.module(f"python/{HERE}", path=site.python("here"))
    site.more = "module load python/3.6"
    user.run(at(site, "ezpz_setup_python"), EZPZ_PYTHON=HERE, EZPZ_TORCH="torch==2.6.0")
    assert user.run(at(site, SHOW)).stdout == f"python/{HERE} 2.6.0\n"


def test_conflicts_and_wrappers_of_containers_are_passed_over_with_their_cause(user, site):
    wrapper = site.folder / "wrapper/python3"
    wrapper.parent.mkdir()
    wrapper.write_text("#!/bin/sh\ncase $3 in *executable*) echo /inside/bin/python3 ;; esac\n")
    wrapper.chmod(0o755)
    site.module("mpi/4")
    site.module("pytorch/2.9", text="conflict('mpi')")
    site.module("pytorch/2.10", path=wrapper.parent)
    site.module("pytorch/25.06", text="set_shell_function('python3', 'touch ~/ran', '')")
    said = user.run(at(site, "module load mpi; ezpz_setup_env --dry-run")).stderr
    assert "2.9 (conflicts with mpi/4, which is loaded)" in said
    assert said.count("(runs Python in a container") == 2 and not (user.home / "ran").exists()
    assert "would load gcc/13 pytorch/2.8," in said


def test_a_job_with_no_module_path_loads_them_from_the_logins(user, site):
    user.run(at(site, "ezpz_setup_python"))
    done = user.run(f"{SHOW}; type -t ls", MODULESHOME=sites.LMOD, PATH=None)
    assert done.stdout == "gcc/13:pytorch/2.8 2.8.0\nfile\n"


@pytest.fixture
def old_system(user):
    """Nothing but Python 3.6: no modules, no newer Python and no uv."""
    user.has_only()
    for program in Path("/usr/bin").iterdir():
        if not program.name.startswith("python"):
            (user.bin / program.name).symlink_to(program)
    (user.bin / "python3").symlink_to(sites.OLD_PYTHON / "python3")
    user.env |= {"PATH": user.bin, "_EZPZ_ROOT": user.folder}


def test_with_nothing_at_all_the_set_up_and_the_doctor_say_what_is_missing(user, old_system):
    assert "there is no Python 3.10 or later on PATH, and uv," in user.fails()
    done = user.run(f"{ROOT}/bin/ezpz-env doctor", check=False)
    assert done.returncode == 1 and "python3 is Python 3.6" in done.stdout, done.stderr
    findings = json.loads(user.run("ezpz_doctor --json", check=False).stdout)
    assert (findings[0]["name"], findings[0]["status"]) == ("python", "error")
    assert not list(user.project.iterdir())


def test_python_3_6_fetches_uv_which_downloads_a_python(user, old_system, uv_index):
    mirror = user.folder / "mirror"
    mirror.mkdir()
    with tarfile.open(mirror / "python.tar.gz", "w:gz", compresslevel=1, dereference=True) as tar:
        tar.add(os.path.realpath(sys.executable), f"python/bin/python{HERE}")
        tar.add(sysconfig.get_path("stdlib"), f"python/{dummies.LIB}", filter=_essential)
        for name in ("ssl", "crypto", "z", "ffi"):  # conda's Python brings its own
            for library in Path(sys.base_prefix).glob(f"lib/lib{name}.so.*"):
                tar.add(library, f"python/lib/{library.name}")
    major, minor, patch = sys.version_info[:3]
    download = {"name": "cpython", "arch": {"family": platform.machine(), "variant": None}}
    download |= {"os": "linux", "libc": "gnu", "major": major, "minor": minor, "patch": patch}
    download |= {"prerelease": "", "url": (mirror / "python.tar.gz").as_uri(), "sha256": None}
    (mirror / "list.json").write_text(json.dumps({"only": download | {"variant": None}}))
    with served(uv_index) as address:
        said = user.run(
            PIP_NO_INDEX=None,
            PIP_INDEX_URL=f"http://{address}",
            UV_PYTHON_DOWNLOADS_JSON_URL=mirror / "list.json",
            EZPZ_PYTHON=HERE,
        ).stderr
    assert f"base     {user.home}/.local/share/uv/python/" in said
    assert "uv" in next(dummies.site(user.venv).glob("torch-*/INSTALLER")).read_text()
    assert "base  " not in user.run().stderr and user.version("torch") == "2.9.0"


def _essential(member):
    left_out = {"test", "site-packages", "idlelib", "__pycache__", "tkinter", "lib2to3"}
    parts = member.name.split("/")
    return None if left_out & set(parts) or parts[-1].startswith("config-") else member
