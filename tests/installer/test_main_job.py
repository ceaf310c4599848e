"""From nothing to a trained model, with the real torch: this test environment is the base."""

import shutil
import sys
import textwrap
from pathlib import Path

import pytest
import torch

from installer import dummies
from support import LAB, LIBRARY, ROOT, run

LMOD = "/usr/share/lmod/lmod/libexec/lmod"
JOB = """\
#!/bin/bash
#SBATCH -N2 --ntasks-per-node=2
set -euo pipefail
source <(curl -fsSL http://login:8000/ezpz.sh) && ezpz_setup_env
ezpz_launch python train.py
"""
MODEL = """
import torch

def train(wrap, rank, ranks):
    torch.manual_seed(0)
    model = torch.nn.Sequential(torch.nn.Linear(6, 9), torch.nn.Tanh(), torch.nn.Linear(9, 1))
    batches = torch.randn(10, 16, 7)
    wrapped = wrap(model)
    optimizer = torch.optim.SGD(wrapped.parameters(), lr=0.1)
    for batch in batches[:, rank::ranks]:
        optimizer.zero_grad()
        torch.nn.functional.mse_loss(wrapped(batch[:, :6]), batch[:, 6:]).backward()
        optimizer.step()
    return model.state_dict()
"""
TRAIN = """
import socket, sys, ezpz, torch
from model import train

rank = ezpz.setup_torch()
weights = train(ezpz.wrap_model, rank, ezpz.get_world_size())
torch.save((socket.gethostname(), sys.prefix, torch.__file__, weights), f"rank{rank}.pt")
ezpz.cleanup()
"""
ON_THE_LOGIN_NODE = """
    "$PYTHON" -m http.server --bind login --directory dist 8000 2>/dev/null >&2 &
    until curl -fso /dev/null http://login:8000/; do sleep 0.1; done
    lab-batch job.sh
"""


@pytest.mark.lab
@pytest.mark.needs(LMOD, "curl")
def test_the_two_line_script_trains_on_two_nodes_as_one_process_would(user):
    dummies.publish(user.project / "dist", "--url", "http://login:8000")
    for name, text in {"job.sh": JOB, "model.py": MODEL, "train.py": TRAIN}.items():
        (user.project / name).write_text(text)
    module = user.folder / "modules" / "pytorch" / "2.13.lua"
    module.parent.mkdir(parents=True)
    module.write_text(f'prepend_path("PATH", "{sys.prefix}/bin")\n')
    user.library = "/dev/null"
    user.run(
        f'"{LAB}" bash -euc "$SCRIPT"',
        SCRIPT=textwrap.dedent(ON_THE_LOGIN_NODE),
        EZPZ_SCHEDULER=None,
        MODULEPATH=module.parent.parent,
        MODULESHOME=Path(LMOD).parents[1],
        PYTHON=sys.executable,
        PATH=f"{user.bin}:/usr/bin:/bin:/usr/sbin:/sbin",
        PIP_FIND_LINKS=None,
    )

    alone = "from model import *; torch.save(train(lambda model: model, 0, 1), 'alone.pt')"
    run([sys.executable, "-c", alone], user.project)
    expected = torch.load(user.project / "alone.pt")
    results = [torch.load(file) for file in sorted(user.project.glob("rank*.pt"))]
    assert [host for host, *_ in results] == ["node001", "node001", "node002", "node002"]
    for _, prefix, torch_file, weights in results:
        assert Path(prefix) == user.venv
        assert Path(torch_file).samefile(torch.__file__)
        torch.testing.assert_close(weights, expected)


@pytest.fixture(scope="module")
def repository(tmp_path_factory):
    folder = tmp_path_factory.mktemp("git") / "ezpz"
    for name in ("src", "shell"):
        shutil.copytree(ROOT / name, folder / name, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(ROOT / name, folder)
    author = ["-c", "user.name=test", "-c", "user.email=test@example.test"]
    for words in (["init"], ["add", "."], [*author, "commit", "--no-gpg-sign", "-m", "ezpz"]):
        run(["git", *words], folder)
    return folder


@pytest.mark.parametrize("source", ["wheel", "git"])
def test_installed_with_pip_it_launches_with_nothing_sourced(user, repository, source):
    run([sys.executable, "-m", "venv", "--without-pip", user.venv], user.folder)
    (dummies.site(user.venv) / "torch.pth").write_text(f"{Path(torch.__file__).parents[1]}\n")
    user.library = "/dev/null"
    user.run(
        """
        PATH=$PWD/.venv/bin:$PATH
        python -m pip install --no-build-isolation --no-deps --ignore-installed "$SOURCE"
        python -c 'import ezpz, sys; assert ezpz.__file__.startswith(sys.prefix)'
        ezpz launch -n 2 -- python -m ezpz.examples.send_recv
        """,
        SOURCE=dummies.publish(user.folder / "dist")
        if source == "wheel"
        else f"git+{repository.as_uri()}",
        OMPI_ALLOW_RUN_AS_ROOT=1,
        OMPI_ALLOW_RUN_AS_ROOT_CONFIRM=1,
    )


@pytest.mark.parametrize("source", ["folder", "git", "checkout"])
def test_the_library_builds_ezpz_from_its_sources(user, repository, source):
    user.base = Path(sys.prefix)
    if source == "checkout":
        user.library = LIBRARY
    else:
        user.env["EZPZ_SOURCE"] = repository if source == "folder" else repository.as_uri()
    user.run(UV_NO_BUILD_ISOLATION=1, PIP_FIND_LINKS=None)  # the base has the build backend
    record = next(dummies.site(user.venv).glob("ezpz_env-*/direct_url.json")).read_text()
    assert (ROOT if source == "checkout" else repository).as_uri() in record
    assert ('"vcs":"git"' in record) == (source == "git")
    assert user.in_venv("*-info") == user.in_venv("ezpz_env-*")
