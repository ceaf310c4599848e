"""ezpz_sync on projects as their authors left them, with the real uv. Each `fix:` is followed."""

import hashlib
import importlib.metadata
import io
import re
import shutil
import sys
import tarfile
from pathlib import Path

import pytest
import yaml

from installer import dummies
from project.samples import SITE, installed, write_project

# Builds the wheel that lies beside it, after it has run `code`.
BACKEND = """
import glob, os, shutil

def build_wheel(folder, *_, **__):
    exec({code!r})
    return os.path.basename(shutil.copy(glob.glob("*.whl")[0], folder))

build_editable = build_wheel
"""
GIT = "git -c user.name=a -c user.email=a@a.test"


@pytest.fixture
def plain(user):
    """A user whose project has no pyproject.toml, after a set-up."""
    user.venv = user.project / ".venv"
    user.set_up()
    return user


def write(folder, files):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)


def source_folder(folder, name, version, code="", build="[]", needs=()):
    dummies.wheel(folder, name, version, *needs)
    pyproject = (
        f'[build-system]\nrequires = {build}\nbuild-backend = "backend"\nbackend-path = ["."]'
    )
    write(folder, {"pyproject.toml": pyproject, "backend.py": BACKEND.format(code=code)})
    return folder


def sdist(user, name, version, code="", build="[]"):
    folder = source_folder(user.folder / f"{name}-{version}", name, version, code, build)
    with tarfile.open(user.wheels / f"{folder.name}.tar.gz", "w:gz") as archive:
        archive.add(folder, folder.name)
        text = f"Metadata-Version: 2.2\nName: {name}\nVersion: {version}\n".encode()
        info = tarfile.TarInfo(f"{folder.name}/PKG-INFO")
        info.size = len(text)
        archive.addfile(info, io.BytesIO(text))


def compiled(user, name, version, python):
    wheel = dummies.wheel(user.wheels, name, version)
    wheel.rename(wheel.with_name(wheel.name.replace("py3-none", f"{python}-none")))


def add_setuptools(user):
    dist = importlib.metadata.distribution("setuptools")
    code = {
        str(file).replace(f"setuptools-{dist.version}.", "setuptools-70.0."): file.read_binary()
        for file in dist.files
        if file.suffix != ".pyc" and "/tests/" not in str(file)
        if file.parts[0] != f"setuptools-{dist.version}.dist-info"
        or file.name == "entry_points.txt"
    }
    dummies.wheel(user.wheels, "setuptools", "70.0", code=code)


def command_in(said, number=0):
    """Return one of the commands that the last `fix:` offers."""
    fix = said.rpartition("fix: ")[2]
    return re.findall(r"(?:\w+=\S+ )?ezpz_(?:sync|install)[^;\n]*", fix)[number]


def test_a_conda_export_is_installed_without_conda_and_without_namesakes(plain):
    (plain.folder / "module").mkdir()
    (plain.folder / "module/yaml").symlink_to(Path(yaml.__file__).parent)
    for name in ("pytorch", "zlib", "mkl", "lemur", "ezpz", "vole"):
        dummies.wheel(plain.wheels, name, "1.2.3")
    dummies.wheel(plain.wheels, "opencv-python-headless", "4.6.0.66")
    lines = """\
name: paper
dependencies:
  - python=3.8.5=h7579374_1
  - pytorch::pytorch=1.7.0=py3.8_cuda11.0
  - torchvision=0.8.1=py38_cu110
  - cudatoolkit=11.0
  - zlib=1.2.3=h7b6447c_3
  - mkl=1.2.3
  - opencv=4.6.0=py38hd653453_2
  - vole=1.2.3=pyhd8ed1ab_0
  - lemur
  - ezpz
  - pip:
      - demo==1.0
"""
    (plain.project / "environment.yml").write_bytes(lines.replace("\n", "\r\n").encode("utf-16"))
    plain.env["PYTHONPATH"] = plain.folder / "module"
    said = plain.run("ezpz_sync").stderr
    wanted = {"demo": "1.0", "opencv_python_headless": "4.6.0.66", "vole": "1.2.3"}
    assert installed(plain) == wanted | {"torchvision": "0.20.0"}
    assert (
        "not for pip: cudatoolkit, ezpz, mkl, zlib\n" in said and "left out conda's lemur:" in said
    )
    assert "the file has 3.8.5" in said and "in step with environment.yml" in said


def test_a_lone_setup_py_is_built_against_the_sites_torch_and_its_needs_are_read(plain):
    add_setuptools(plain)
    setup = """
import setuptools, torch
open("built-with", "w").write(torch.__version__)
setuptools.setup(name="vole", version="1", packages=[], install_requires=["torch==1.4", "demo"],
                 extras_require={"more": ["extra; os_name == 'posix'"], "lint": ["linter"]})
"""
    write(plain.project, {"setup.py": setup, "vole/model.py": "__version__ = 'here'"})
    said = plain.run("ezpz_sync --extra more; cd /; python -c 'import vole.model'").stderr
    assert installed(plain) == {"vole": "1", "demo": "2.0", "extra": "1.0"}
    assert (plain.project / "built-with").read_text() == SITE
    assert "wants torch==1.4 (setup.py)" in said and "in step with setup.py" in said
    untracked = plain.run("git init -q; git status --short").stdout
    assert (plain.project / "vole.egg-info").is_dir() and "egg-info" not in untracked


def test_a_lone_setup_cfg_is_installed_and_a_script_named_setup_py_is_not_run(plain):
    add_setuptools(plain)
    config = "[metadata]\nname = vole\nversion = 1\n[options]\npy_modules = vole\ninstall_requires = demo"
    write(plain.project, {"setup.cfg": config, "vole.py": ""})
    plain.run("ezpz_sync; cd /; python -c 'import vole, demo'")
    write(plain.project, {"setup.py": "open('ran', 'w')", "requirements.txt": "extra"})
    assert "in step with requirements.txt" in plain.run("ezpz_sync").stderr
    assert not (plain.project / "ran").exists()


def test_a_project_that_cannot_be_built_still_gets_its_dependencies(user):
    user.set_up()
    write_project(user, "demo", lock=False)
    (user.project / "backend.py").write_text("raise SystemExit('no nvcc')")
    user.run(command_in(user.fails("ezpz_sync")))
    assert installed(user) == {"demo": "2.0"}


def test_poetrys_tables_and_its_locked_commit_are_installed(user):
    user.set_up()
    origin = source_folder(user.folder / "vole", "vole", "1")
    commit = user.run(
        f"cd {origin}; git init -q; git add .; {GIT} commit -qm a; git rev-parse HEAD"
    )
    user.run(f"cd {origin}; git rm -q backend.py; {GIT} commit -qm b")
    pyproject = f"""
        [tool.poetry]
        package-mode = false
        [tool.poetry.dependencies]
        python = "^3.9"
        torch = {{ version = "^1.12", source = "cuda" }}
        demo = "^1"
        vole = {{ git = "{origin.as_uri()}" }}
        [tool.poetry.group.dev.dependencies]
        linter = "*"
        [[tool.poetry.source]]
        name = "cuda"
        url = "file:///nowhere"
    """
    source = f'url = "{origin.as_uri()}", resolved_reference = "{commit.stdout.strip()}"'
    lock = f'[[package]]\nname = "vole"\nversion = "1"\nsource = {{ {source} }}'
    write(user.project, {"pyproject.toml": pyproject, "poetry.lock": lock})
    assert "in step with pyproject.toml and poetry.lock" in user.run("ezpz_sync").stderr
    assert installed(user) == {"demo": "1.0", "linter": "1.0", "vole": "1"}


def test_a_lone_pylock_is_held_to_its_hashes_but_for_the_sites_own_builds(plain):
    def entry(name, version, digest=""):
        wheel = plain.wheels / f"{name}-{version}-py3-none-any.whl"
        digest = digest or hashlib.sha256(wheel.read_bytes()).hexdigest()
        return f'[[packages]]\nname = "{name}"\nversion = "{version}"\nwheels = [{{ hashes.sha256 = "{digest}" }}]\n'

    lock = f'lock-version = "1.0"\n{entry("torch", "2.9.0")}{entry("demo", "1.0")}'
    write(plain.project, {"pylock.toml": lock + entry("extra", "1.0", "0" * 64)})
    assert "Hash mismatch" in plain.fails("ezpz_sync")
    dummies.wheel(plain.wheels, "extra", "1.0+site")
    assert "the site's builds of extra, without" in plain.run("ezpz_sync").stderr
    assert installed(plain) == {"demo": "1.0", "extra": "1.0+site"}


def test_each_build_gets_the_sites_torch_and_no_wheel_that_was_built_for_another(plain):
    log = plain.folder / "built"
    code = f"import torch, numpy; print(torch.__version__, file=open('{log}', 'a'))"
    sdist(plain, "undeclared", "1.0", code)
    sdist(plain, "pinning", "1.0", code, build='["torch==2.9.0"]')
    write(plain.project, {"requirements.txt": "undeclared\npinning"})
    assert f"a build asks for torch==2.9.0, and gets {SITE}" in plain.run("ezpz_sync").stderr
    assert set(log.read_text().split()) == {SITE}
    assert installed(plain) == {"pinning": "1.0", "undeclared": "1.0"}
    plain.base = dummies.base_python(plain.folder / "site", torch="2.6.0+rocm", numpy="99.0")
    plain.run("ezpz_setup_python other; ezpz_install undeclared")
    assert log.read_text().split()[-1] == "2.6.0+rocm"


@pytest.mark.parametrize("flags", ["--torch=site", "--torch=project"])
def test_uvs_recipe_for_building_against_torch_works(user, flags):
    user.set_up()
    log = user.folder / "built"
    sdist(user, "kernels", "1.0", f"import torch; open('{log}', 'w').write(torch.__version__)")
    recipe = 'extra-build-dependencies.kernels = [{ requirement = "torch", match-runtime = true }]'
    write_project(user, "torch", "kernels", uv=f"package = false\n{recipe}")
    user.run(f"ezpz_sync {flags}")
    assert log.read_text() == user.version("torch") == (SITE if "site" in flags else "2.9.0")


def test_pins_that_cannot_be_installed_fail_until_they_are_loosened(plain):
    here = f"py3{sys.version_info.minor}"
    for version, python in {"1.0": "cp27", "1.5": here, "2.0": here}.items():
        compiled(plain, "old", version, python)
    dummies.wheel(plain.wheels, "namesake", "0.1")
    dummies.wheel(plain.wheels, "stale", "1.0", code={"stale/__init__.py": "import torch._six"})
    for version in ("1.1", "2.0"):
        dummies.wheel(plain.wheels, "stale", version)
    sdist(plain, "broken", "1.0", "raise SystemExit('no compiler')")
    sdist(plain, "inner", "1.0", "raise SystemExit('no compiler')")
    dummies.wheel(plain.wheels, "outer", "1.0", "inner")
    lines = "outer\ntorch==1.4\nold==1.0\ndemo==1.0\nmodern\nnamesake==1.0\nbroken==1.0\nstale==1.0"
    write(plain.project, {"requirements.txt": lines, "train.py": "import stale"})
    fix = command_in(plain.fails("ezpz_sync"))
    assert not installed(plain)
    said = plain.run(fix).stderr
    assert installed(plain) == {"old": "1.5", "demo": "1.0", "modern": "1.0", "stale": "1.1"}
    assert "old is 1.5, not 1.0; stale is 1.1, not 1.0" in said and "in step" not in said
    assert all(f"left out {name}" in said for name in ("broken", "namesake", "outer"))


def test_a_package_that_is_slow_to_build_is_compiled_only_on_request(plain):
    sdist(plain, "scipy", "1.0")
    write(plain.project, {"requirements.txt": "scipy==1.0"})
    plain.run(command_in(plain.fails("ezpz_sync"), -1))
    assert installed(plain) == {"scipy": "1.0"}


def test_imports_that_no_file_provides_get_a_command(plain):
    dummies.wheel(plain.wheels, "scikit-learn", "1.0", code={"sklearn.py": ""})
    write(plain.project, {"train.py": "import torch, model", "model.py": "import sklearn"})
    fix = command_in(plain.fails("ezpz_sync"))
    assert "nothing was installed" in plain.run(f"{fix}; ezpz_sync; python train.py").stderr
    write(plain.project, {"requirements/gpu.txt": "demo", "model.py": "import demo, einops"})
    dummies.wheel(plain.wheels, "einops", "1.0")
    said = plain.run(command_in(plain.fails("ezpz_sync"))).stderr
    assert "train.py imports einops, which the venv lacks" in said
    said = plain.run(f"{command_in(said)}; python train.py").stderr
    assert "in step with requirements/gpu.txt" in said


def test_old_packages_that_install_but_do_not_import_are_mended(plain):
    dummies.wheel(plain.wheels, "stale", "1.0", code={"stale/__init__.py": "import pkg_resources"})
    dummies.wheel(plain.wheels, "setuptools", "80.0", code={"pkg_resources.py": ""})
    dummies.wheel(plain.wheels, "setuptools", "84.0")
    dummies.wheel(plain.wheels, "vole", "1.0", code={"vole/__init__.py": "import torch._six"})
    dummies.wheel(plain.wheels, "vole", "1.1")
    write(plain.project, {"requirements.txt": "stale\nvole==1.0", "train.py": "import stale, vole"})
    said = plain.run("ezpz_sync; python -c 'import stale'").stderr
    assert "setuptools<81, since importing stale fails" in said
    assert "vole is 1.1, not 1.0" in plain.run(f"{command_in(said)}; python train.py").stderr


def test_a_build_gets_a_module_that_it_imports_without_declaring_it(plain):
    dummies.wheel(plain.wheels, "pybind11", "1.0")
    sdist(plain, "kernels", "1.0", "import pybind11")
    write(plain.project, {"requirements.txt": "kernels"})
    plain.run(command_in(plain.run("ezpz_sync", check=False).stderr))
    assert "kernels" in installed(plain)


def test_code_that_is_older_than_its_unpinned_package_is_offered_the_release_of_its_day(plain):
    folder, links = plain.folder / "index/vole", ""
    for version, year, code in (("1.0", 2020, "old = 1"), ("2.0", 2024, "")):
        wheel = dummies.wheel(folder, "vole", version, code={"vole/__init__.py": code})
        links += f'<a href="{wheel.name}" data-upload-time="{year}-01-01T00:00:00Z">vole</a>'
    write(folder, {"index.html": links})
    write(plain.project, {"requirements.txt": "vole", "train.py": "from vole import old"})
    plain.env |= {"PIP_NO_INDEX": None, "PIP_INDEX_URL": folder.parent.as_uri()}
    commit = (
        f"git init -q; git add train.py; GIT_COMMITTER_DATE=2021-01-01T12:00 {GIT} commit -qm a"
    )
    said = plain.run(f"{commit}; ezpz_sync").stderr
    plain.run(f"{command_in(said)}; python train.py")
    assert installed(plain) == {"vole": "1.0"}


def test_an_editable_git_line_is_cloned_as_pip_would(plain):
    origin = source_folder(plain.folder / "vole", "vole", "1", needs=["demo"])
    plain.run(f"cd {origin}; git init -q; git add .; {GIT} commit -qm a; git tag first")
    write(plain.project, {"requirements.txt": f"-e git+{origin.as_uri()}@first#egg=vole"})
    for flags in ("", "--loose"):
        plain.run(f"ezpz_sync {flags}")
        assert installed(plain) == {"vole": "1", "demo": "2.0"}
    assert (plain.venv / "src/vole/backend.py").exists()


def test_a_project_for_an_older_python_can_be_tried_on_this_one(user):
    user.set_up()
    write_project(user, "demo", lock=False)
    said = user.fails("sed -i 's/>=3.10/==3.8.*/' pyproject.toml; ezpz_sync")
    user.run(command_in(said))
    assert installed(user) == {"demo": "2.0", "marmot": "0.1"}


def test_the_uv_that_a_project_requires_is_fetched_and_uv_run_stays_in_the_venv(user):
    user.set_up()
    groups = '[dependency-groups]\ntrain = ["extra"]'
    settings = 'required-version = "==1.0"\ndefault-groups = ["train", "dev"]\ndev-dependencies = ["linter"]'
    write_project(user, more=groups, uv=settings, lock=False)
    script = f"""#!/bin/bash
        [[ $1 != --version ]] || exec echo uv 1.0
        exec {shutil.which("uv")} --no-config "$@"
    """
    dummies.wheel(user.wheels, "uv", "1.0", code={"uv-1.0.data/scripts/uv": script})
    user.run("ezpz_sync")
    assert installed(user) == {"extra": "1.0", "linter": "1.0", "marmot": "0.1"}
    write(user.project, {".python-version": "3.99", "pyproject.toml": "[project]"})
    run = "uv run python -c 'import extra'; deactivate; echo ${UV_PYTHON-unset}"
    assert user.run(f"source .venv-ezpz/bin/activate; {run}").stdout == "unset\n"


def test_every_import_that_fails_is_named_at_every_sync(plain):
    dummies.wheel(
        plain.wheels,
        "text",
        "1.0",
        code={"text/__init__.py": "raise OSError('undefined symbol: c10')"},
    )
    dummies.wheel(plain.wheels, "game", "1.0", code={"game/__init__.py": "{}.specs"})
    dummies.wheel(plain.wheels, "spare", "1.0", code={"spare/__init__.py": "import absent"})
    script = "import text, torch._six\ntry:\n  import game, spare\nexcept ImportError:\n  pass"
    write(plain.project, {"requirements.txt": "text\ngame\nspare", "training/sweep.py": script})
    for _ in range(2):
        said = plain.run("ezpz_sync").stderr
        assert "fix: text was compiled for another torch" in said
        assert f"; fix: the code is for another torch than {SITE}" in said
        assert "importing game fails: AttributeError" in said and "importing spare" not in said


def test_a_hook_that_fails_on_pip_does_not_make_the_venv_seem_broken(plain):
    hook = "import sys\nclass Hook:\n  def find_spec(name, *_): return {}[name] if name == 'pip' else None\nsys.meta_path.insert(0, Hook)"
    dummies.wheel(plain.wheels, "hooked", "1.0", code={"hook.py": hook, "hook.pth": "import hook"})
    write(plain.project, {"requirements.txt": "hooked"})
    assert "in step" in plain.run("ezpz_sync").stderr


def test_an_installer_that_is_killed_is_said_to_be(plain):
    plain.fake("uv", "kill -XFSZ $$")
    assert "was ended by SIGXFSZ" in plain.fails("ezpz_install demo")
