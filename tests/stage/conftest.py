import os
import shutil
import sys
import uuid
import venv
from pathlib import Path

import pytest

SITE = f"lib/python{sys.version_info.major}.{sys.version_info.minor}/site-packages"


@pytest.fixture
def env(tmp_path):
    """A small venv with a package and a script. Its name is free in /tmp, where its link goes."""
    folder = tmp_path / f"env-{uuid.uuid4().hex[:8]}"
    venv.create(folder, symlinks=True)
    (folder / SITE / "demo.py").write_text("VALUE = 1\n")
    tool = folder / "bin" / "tool"
    tool.write_text(f"#!{folder}/bin/python\nimport demo\nprint(demo.__file__, demo.VALUE)\n")
    tool.chmod(0o755)
    yield folder
    link = Path("/tmp", folder.name)
    if link.is_symlink():
        link.unlink()
    shutil.rmtree(link, ignore_errors=True)


@pytest.fixture
def site(env):
    return env / SITE


@pytest.fixture
def active(env):
    return {"VIRTUAL_ENV": env, "PATH": f"{env}/bin:{os.environ['PATH']}"}
