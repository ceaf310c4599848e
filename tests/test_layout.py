"""The copies of the package's layout, in code that cannot import `common/layout.py`."""

import os
import re
from collections import Counter

import pytest

from ezpz.cluster import inherited
from ezpz.common import layout
from ezpz.diagnosis.stack import trimmed
from ezpz.installer.conflicts import OUR_FILE
from ezpz.preload import fork_server, forked_program
from ezpz.probe import sitecustomize
from ezpz.probe.ezpz_probe import frames
from ezpz.protocol.messages import Place
from support import ROOT

MOST_LINES = 4000


@pytest.mark.parametrize("module", [fork_server, forked_program, sitecustomize, frames, None])
def test_the_frames_that_call_a_program_are_not_the_users(module):
    file = module.__file__ if module else layout.ENTRY
    assert os.path.exists(file) and file.startswith(frames._OUR_FILES)
    assert not trimmed([Place(file, 1, "main")])


@pytest.mark.parametrize("folder", [layout.PROBE_FOLDER, layout.IN_IMAGE_FOLDER])
def test_a_queued_job_drops_our_folders_from_pythonpath(folder):
    assert os.path.isdir(folder) and folder.endswith(inherited._OUR_FOLDERS)
    pattern = f"*{folder.removeprefix(layout.PACKAGE_PARENT)}/ "
    assert pattern in (ROOT / "shell/lib/job/inherited.sh").read_text()


def test_the_shell_and_the_installer_know_this_ezpz_by_a_file_that_it_has():
    (module,) = re.findall(r"-c 'import (\S+)'", (ROOT / "shell/lib/launch/launch.sh").read_text())
    assert module.replace(".", "/") + ".py" == OUR_FILE
    assert os.path.exists(os.path.join(layout.PACKAGE_PARENT, OUR_FILE))


def test_no_folder_is_too_large():
    lines = {
        folder.name: sum(file.read_text().count("\n") for file in folder.rglob("*.py"))
        for folder in (ROOT / "src/ezpz").iterdir()
    }
    assert {name: count for name, count in lines.items() if count > MOST_LINES} == {}


def test_a_class_name_means_one_thing():
    texts = (file.read_text() for file in (ROOT / "src").rglob("*.py"))
    names = Counter(name for text in texts for name in re.findall(r"(?m)^class (\w+)", text))
    assert len(names) > 100 and not [name for name, times in names.items() if times > 1]
