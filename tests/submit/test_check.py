"""The check before the queue. What it says of a program is held against what Python does."""

import json
import os
import re
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from ezpz.cli import main
from ezpz.cli.submit import SBATCH_SWITCHES, SBATCH_VALUES, meant_for
from ezpz.doctor.program import check_commands
from ezpz.plan.options import SPELLINGS

# No venv of the tests has this package, and names.py knows it.
LACKING = "import pyrallis\n"
HIDDEN = {"lib/pyrallis.py": ""}
TRAIN = "python train.py"


@pytest.fixture
def write(monkeypatch, tmp_path):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}:{os.environ['PATH']}")
    monkeypatch.setenv("VIRTUAL_ENV", sys.prefix)

    def write(files):
        for name, text in files.items():
            Path(name).parent.mkdir(parents=True, exist_ok=True)
            Path(name).write_text(text)
            Path(name).chmod(0o755 if text.startswith("#!") else 0o644)

    return write


@pytest.fixture
def ezpz(write, capsys):
    """Run a command line, with an sbatch that notes each job in the file `queued`."""
    write(
        {"bin/sbatch": "#!/bin/sh\ntouch queued; echo 7", "bin/squeue": "#!/bin/sh\necho 7 RUNNING"}
    )
    os.environ["PATH"] = f"{os.path.abspath('bin')}:{os.environ['PATH']}"

    def run(line):
        with pytest.raises(SystemExit) as ended:
            main(shlex.split(line.replace("submit", "submit --scheduler=slurm -q any", 1)))
        return ended.value.code, "".join(capsys.readouterr())

    return run


def check(command):
    found = check_commands([shlex.split(command)], os.environ)
    return "\n".join(f"{each.status} {each.message}: {each.remedy}" for each in found)


MUST_FAIL = [
    ({"train.py": "import a", "a.py": f"\n{LACKING}"}, TRAIN, r"a.py:2 imports pyrallis.*: ezpz_install pyrallis"),
    ({"train.py": "from a import b", "a/__init__.py": "", "a/b.py": "\ndef f(:"}, TRAIN, "a/b.py:2: SyntaxError"),
    ({"train.py": "def f(): pass\nreturn"}, TRAIN, "train.py:2: SyntaxError"),
    ({"train.py": "import a.b.c", "a/b/d.py": ""}, TRAIN, "imports a.b.c,"),
    ({"train.py": "from a import c", "a/__init__.py": ""}, TRAIN, "imports a.c,"),
    ({"train.py": "from . import a", "a.py": ""}, TRAIN, "relative import"),
    ({"train.py": 'def f():\n """\nfrom here\ndef g"""\nimport voles\n'}, TRAIN, "5 imports voles.*look up"),
    ({"train.py": f'"""Uses sys.path."""\nimport subprocess\ndef f():\n subprocess.run("a")\n{LACKING}'}, TRAIN, "pyrallis"),
    ({"train.py": f"import sys\n{LACKING}sys.path.append('lib')", **HIDDEN}, TRAIN, "pyrallis"),
    ({"train.py": "try: import a\nexcept ImportError: pass\nimport a", "a.py": LACKING}, TRAIN, "a.py:1"),
    ({"run/train.py": "import a", "a/__init__.py": ""}, "python run/train.py", r"export PYTHONPATH=\.\$"),
    ({"a/__init__.py": "from .b import c", "a/b.py": LACKING, "a/d.py": ""}, "python -u -m a.d", "a/b.py:1"),
    ({"a/__init__.py": ""}, "python -m a", "the command runs a.__main__"),
    ({"go": f"#!/usr/bin/env python3\n{LACKING}"}, "./go", "go:2"),
    ({"bin/go": f"#!{sys.executable}\nfrom a import main", "src/a.py": LACKING}, "env PYTHONPATH=src bin/go", "src/a.py:1"),
    ({"go": "true"}, "env ./go", "chmod"),
    ({}, TRAIN, "there is no train.py here"),
    ({"train.py": ""}, "python trian.py", "did you mean train.py"),
    ({"train.py": ""}, "env pyhton train.py", "did you mean python"),
    ({"train.py": ""}, "accelerate launch --config_file a.yaml train.py", "there is no a.yaml"),
    ({}, "bash go.sh", "there is no go.sh here"),
]  # fmt: skip
CAN_RUN = [
    {"train.py": f"try:\n {LACKING}except ImportError: pass\nif 0:\n {LACKING}def f():\n {LACKING}"},
    {"train.py": "try: import a\nexcept Exception: pass", "a.py": "def f(:", "unused.py": "("},
    {"train.py": f"import sys; sys.path.append('lib'); {LACKING}", **HIDDEN},
    {"train.py": f"from sys import path as p\np += ['lib']\n{LACKING}", **HIDDEN},
    {"train.py": f"import sys as s\ns.path[:0] = ['lib']\n{LACKING}", **HIDDEN},
    {"train.py": f"if 1: import a\n{LACKING}", "a.py": "import site\ndef f(): pass\nsite.addsitedir('lib')", **HIDDEN},
    {"train.py": f"from a import g as h\nh()\n{LACKING}", "a.py": "import sys\ndef g():\n f()\ndef f():\n sys.path.append('lib')", **HIDDEN},
    {"train.py": f"import sys\nclass A:\n sys.path.append('lib')\n{LACKING}", **HIDDEN},
    {"train.py": "import a.b", "a.py": "import sys\nsys.modules['a.b'] = sys"},
    {"train.py": "import a.pyrallis", "a/__init__.py": "__path__.append('lib')", **HIDDEN},
    {"train.py": "from a import b, c", "a/__init__.py": "def __getattr__(name): return 1", "a/b.py": LACKING},
    {"train.py": "from a import b", "a/__init__.py": "b = 1", "a/b.py": LACKING},
    {"train.py": "import a.b.c, wandb_logs", "a/b/c.py": "from .. import d", "a/d.py": "", "wandb_logs/x": ""},
    {"train.py": "open('made.py', 'w').close()\nimport made"},
    {"train.py": "import os\nos.system('cp lib/* .')\nimport pyrallis", **HIDDEN},
    {"train.py": "import shutil\nshutil.move('lib', 'a')\nimport a.pyrallis", **HIDDEN},
    {"train.py": f"import sys\nsys.exit()\n{LACKING}"},
    {"train.py": "import os.path, __main__, xml.etree.ElementTree, a", "a.py": "import train"},
    {"train.py": "import a, voles", "site-packages/a.py": "import b", "site-packages/b.py": "import sys\nsys.modules['voles'] = sys"},
    {"train.py": f"import a\n{LACKING}", "site-packages/a.py": "import sys\nsys.path.append('lib')", **HIDDEN},
    {"train.py": "import a", "site-packages/sitecustomize.py": "import sys, importlib.util as u\nclass F:\n def find_spec(n, *_): return u.spec_from_file_location(n, 'lib/pyrallis.py') if n == 'a' else None\nsys.meta_path.append(F)", **HIDDEN},
]  # fmt: skip


@pytest.mark.parametrize(("files", "command", "said"), MUST_FAIL)
def test_what_must_fail_is_an_error(write, files, command, said):
    write(files)
    assert re.match(f"error .*{said}", check(command))
    assert subprocess.run(shlex.split(command), capture_output=True).returncode


@pytest.mark.parametrize("files", CAN_RUN)
def test_what_can_run_is_no_error(write, files):
    write(files)
    command = f"env PYTHONPATH=site-packages {TRAIN}"
    assert not re.search("(?m)^error|no answer", check(command))
    subprocess.run(command.split(), check=True)


@pytest.mark.parametrize(("command", "status"), [("python -m a", "warning"), (TRAIN, "error")])
def test_a_main_block_counts_only_in_the_main_module(write, command, status):
    block = "if __name__ == '__main__':\n sys.path.append('lib')\nelse:\n pass\n"
    write({"train.py": "import a", "a.py": f"import sys\n{block}{LACKING}", **HIDDEN})
    assert check(command).startswith(f"{status} a.py:6")


def test_a_machines_wrapper_is_left_alone(write, monkeypatch):
    write({"table.yaml": "machines: {m: {wrapper: [apptainer, run, a.sif]}}"})
    monkeypatch.setenv("EZPZ_MACHINES", os.path.abspath("table.yaml"))
    monkeypatch.setenv("EZPZ_MACHINE", "m")
    assert check(TRAIN) == ""


def test_none_of_the_program_runs_and_nothing_is_written(write):
    names = ("a/__init__.py", "a/b/__init__.py", "a/b/c.py", "token.py", "tokenize.py", "json.py")
    write(dict.fromkeys(names, "open('ran', 'w')\nimport a.b.c, tokenize, json\n"))
    before = set(Path().rglob("*"))
    assert check("env PYTHONPATH=. python -m a.b.c") == ""
    assert set(Path().rglob("*")) == before


@pytest.mark.parametrize(
    "launcher", ["torchrun --nproc-per-node 2", "python -m torch.distributed.run"]
)
def test_the_script_behind_a_launcher_is_checked(write, launcher):
    write({"train.py": LACKING})
    assert check(f"{launcher} train.py --lr 1").startswith("error train.py:1 imports pyrallis")


def test_another_python_is_asked_itself(write):
    venv.create("other", symlinks=True)
    write({"train.py": "import yaml"})
    assert check(TRAIN) == ""
    assert check("other/bin/python train.py").endswith(": other/bin/python -m pip install pyyaml")


@pytest.mark.parametrize(
    ("files", "said"),
    [
        ({"requirements.txt": "pyrallis==1"}, "requirements.txt lists it: ezpz_sync"),
        ({"pyproject.toml": "[project]\nname = 'a'\n[project.optional-dependencies]\nall = ['x', 'pyrallis']\ncli = ['pyrallis']"}, "the extra cli lists it: ezpz_sync --extra cli"),
        ({"requirements.txt": "", "requirements-dev.txt": "Pyrallis>1"}, "requirements-dev.txt lists it: ezpz_install -r requirements-dev.txt"),
        ({"setup.py": "setup(extras_require={'cli': ['pyrallis>=1']})"}, "setup.py lists it: ezpz_install pyrallis"),
        ({"pyproject.toml": "[project]\nname = 'a'\ndependencies = ["}, "cannot find: ezpz_install pyrallis"),
    ],
)  # fmt: skip
def test_the_part_of_the_project_that_lists_a_package_is_named(write, files, said):
    write({"train.py": LACKING, **files})
    assert check(TRAIN).endswith(said)


@pytest.mark.parametrize(
    ("line", "status", "is_named"),
    [
        (TRAIN, 1, True),
        ("--sweep trials.txt", 1, True),
        (f"-x PYTHONPATH=lib {TRAIN}", 0, False),
        (f"-x PYTHONPATH=/on/the/nodes {TRAIN}", 0, True),
        (f"--live {TRAIN}", 0, True),
        (f"--dependency afterok:1 {TRAIN}", 0, True),
        (f"--no-check {TRAIN}", 0, False),
        (f"--env true {TRAIN}", 0, False),
        (f"--container a.sif {TRAIN}", 0, False),
        (f"--chdir=lib -- {TRAIN}", 0, False),
        ("python /on/the/nodes/train.py", 0, False),
    ],
)
def test_submit_refuses_only_what_must_fail(ezpz, write, line, status, is_named):
    write(
        {
            "train.py": LACKING,
            "trials.txt": f"PYTHONPATH=lib {TRAIN}\n{TRAIN} 1\n{TRAIN} 2\n",
            **HIDDEN,
        }
    )
    ended, said = ezpz(f"submit {line}")
    assert (ended, said.count("train.py:1 imports pyrallis")) == (status, is_named), said
    assert Path("queued").exists() == Path("outputs").exists() == (not status)


def test_the_doctor_checks_a_script_alone(ezpz, write):
    write({"train.py": LACKING, "fine.py": ""})
    status, said = ezpz("doctor --json train.py")
    assert (status, [each["remedy"] for each in json.loads(said)]) == (1, ["ezpz_install pyrallis"])
    assert ezpz("doctor -- python -m fine")[0] == 0


@pytest.mark.parametrize(
    ("typed", "meant"),
    [("--untill-done", "until-done"), ("--retires=2", "retries"), ("-follow", "follow"), ("--gpu-per-node=4", "gpus-per-node")],
)  # fmt: skip
def test_a_mistyped_flag_is_refused(ezpz, typed, meant):
    status, said = ezpz(f"submit --dry-run {typed} -- true")
    assert status == 1 and f"did you mean --{meant}?" in said
    assert ezpz(f"submit --dry-run {typed} --no-check -- true")[0] == 0


@pytest.mark.needs("srun", "mpiexec.hydra", "mpirun.openmpi")
def test_no_flag_of_a_real_launcher_is_taken_for_a_slip(ezpz, write):
    write({"slurm.conf": "ClusterName=a\nSlurmctldHost=localhost\n"})
    helps = "SLURM_CONF=slurm.conf srun --help; mpiexec.hydra --help; mpirun.openmpi --allow-run-as-root --help all"
    text = subprocess.run(helps, shell=True, capture_output=True, text=True).stdout
    flags = set(re.findall(r"(?<=[ |])--?[a-z][\w-]+", text))
    assert {"--gpu-bind", "-genv", "--map-by"} <= flags
    ours = [*re.findall(r"--[\w-]+", ezpz("submit --help")[1]), *SPELLINGS]
    theirs = (
        flag for flag in flags if not SBATCH_VALUES.fullmatch(flag) and flag not in SBATCH_SWITCHES
    )
    assert {flag: meant for flag in theirs if (meant := meant_for(flag, ours))} == {}


def test_the_common_flags_come_first_in_the_help(ezpz):
    common, other = ezpz("submit --help")[1].split("Other options:")
    assert "--until-done" in common and "--no-check" in other and "--stdin-rank" in other
