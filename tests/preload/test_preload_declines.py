"""--preload gives the results of a plain launch, or declines."""

import json
import sys

import pytest

from launch.local_ranks import local
from support import run

# It asks what the fork server does before it forks two ranks, with no launch around it.
JUDGE = """
import json, os, sys
from ezpz.preload import import_watch, script_settings
from ezpz.common.python_command import PythonCommand
sys.path[:1] = [os.getcwd(), os.path.abspath("site-packages")]
watch = import_watch.ImportWatch({"RANK"})
watch.run(sys.argv[1].split(","), False)
command = PythonCommand([], "script", "train.py", [])
for source in json.load(sys.stdin):
    print(watch.obstacle or script_settings.find_obstacle(watch, command, source.encode()))
"""
FILES = {
    "site-packages/big/__init__.py": "import os; MODE = os.environ.get('MODE')",
    "site-packages/big/late.py": "import os; LATE = os.getenv('LATE')",
    "site-packages/helper.py": "def configure(): pass",
    "site-packages/eager.py": "import os; os.environ['MODE'] = 'eager'",
    "project/__init__.py": "from . import settings",
    "project/settings.py": "from os import environ as e\ndef apply(): e.update(MODE='x')",
    "model.py": "import big, os; os.environ['MODE'] = 'x'",
    "vendored/big.py": "",
    "src/deep.py": "import os; os.putenv('MODE', 'x')",
}
SETTINGS = {
    "os.environ['MODE'] = 'x'": "train.py:2 sets MODE before big",
    "os.environ.setdefault('MODE', 'x')": "sets MODE",
    "os.environ.update({'A': '1', 'MODE': sys.argv[1]})": "sets MODE",
    "for name in ['MODE']: os.environ[name] = 'x'": "any variable",
    "env = os.environ; env['MODE'] = 'x'": "any variable",
    "os.environ |= {'MODE': 'x'}": "any variable",
    "import project": "project/settings.py:2 sets MODE",
    "import eager": "eager.py:1 sets MODE",
    "import helper; helper.configure()": "calls helper.configure",
    "from dotenv import load_dotenv as load; load()": "load_dotenv",
    "exec(open('settings').read())": "calls exec",
    "os.chdir('src')": "chdir",
    "sys.path.insert(0, os.path.join(os.path.dirname(__file__), 'vendored'))": "vendored/big.py",
    "sys.path.insert(0, sys.argv[1])": "changes sys.path",
    "sys.path.append('src'); import deep": "deep.py:1 sets MODE",
    "def main():\n  import big\nos.environ['MODE'] = 'x'": "sets MODE",
    "import big\ndef main(): os.environ['LATE'] = 'x'": "sets LATE before big.late",
    # These change nothing that the imports saw.
    "'Trains.'; import argparse, helper; print('starting', dict(os.environ))": "",
    "os.environ['OTHER'] = os.environ.get('MODE', ''); os.environ.pop('MODE', None)": "",
    "import model; os.environ['MODE'] = 'x'": "",
    "from pathlib import Path; TOP = Path(__file__).parent; sys.path.insert(0, str(TOP / 'src'))": "",
}


def judge(folder, modules, files, sources=("",)):
    for name, text in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    done = run([sys.executable, "-c", JUDGE, modules], folder, input=json.dumps(sources))
    return done.stdout.splitlines()


def test_only_a_setting_that_the_imports_would_have_seen_is_an_obstacle(tmp_path):
    sources = [f"import os, sys\n{line}\nimport big" for line in SETTINGS]
    found = judge(tmp_path, "big.late", FILES, sources)
    for (line, words), why in zip(SETTINGS.items(), found, strict=True):
        assert words in why and bool(why) == bool(words), line


@pytest.mark.newer_torch
def test_torch_and_lightning_preload_unless_their_native_code_would_miss_a_setting(tmp_path):
    harmless = ["MASTER_PORT", "TOKENIZERS_PARALLELISM", "NCCL_DEBUG", "RUN_NAME"]
    names = [*harmless, "MKL_NUM_THREADS", "TORCH_DISTRIBUTED_DEBUG", "TQDM_DISABLE"]
    sources = [f"import os; os.environ[{name!r}] = '37'; import torch" for name in names]
    found = judge(tmp_path, "torch._dynamo,lightning", {}, sources)
    assert [name for name, why in zip(names, found, strict=True) if not why] == harmless


@pytest.mark.parametrize(
    ("file", "source", "words"),
    [
        ("shared.py", "import socket; ENDS = socket.socketpair()", "leaves socket:"),
        ("shared.py", "import mmap; COUNTER = mmap.mmap(-1, 8)", "shared memory"),
        ("shared.py", "import os; ME = os.getpid()", "calls getpid()"),
        ("shared.py", "import datetime; RUN = datetime.datetime.now()", "calls now()"),
        ("shared.py", "import random; NOISE = random.Random()", "makes a random generator"),
        ("shared.py", "import random; random.seed(0)", "random numbers"),
        ("shared.py", "import sys; CONFIG = sys.stdin.read()", "standard input"),
        ("site-packages/shared.py", "import tempfile; TOP = tempfile.mkdtemp()", "shared makes /"),
        ("site-packages/shared.py", "import numpy; R = numpy.random.default_rng()", "random seed"),
        ("shared.py", "import logging, random; logging.getLogger('a'); R = random.Random(0)", ""),
    ],
)
def test_state_that_the_ranks_would_share_is_an_obstacle(tmp_path, file, source, words):
    (why,) = judge(tmp_path, "shared", {file: source})
    assert words in why and bool(why) == bool(words)


@pytest.mark.parametrize(
    ("file", "source", "is_preloaded"),
    [
        ("shared.py", "FILE = open('train.py'); value = lambda: len(FILE.read())", False),
        ("shared.py", "open('log', 'a').write('x'); value = int", False),
        ("site-packages/shared.py", "import os; value = os.environ['RANK'].strip", False),
        ("shared.py", "print('loading'); value = int", True),
    ],
)
def test_output_and_files_are_those_of_a_plain_launch(tmp_path, file, source, is_preloaded):
    seen = []
    for flags in ((), ("--preload=shared",)):
        (folder := tmp_path / str(len(flags))).mkdir()
        (folder / "site-packages").mkdir()
        (folder / file).write_text(source)
        (folder / "train.py").write_text("import shared; print(shared.value())")
        (folder / "log").touch()
        args = ("-n", "2", "-x", "PYTHONPATH=site-packages", "--label", "python", "train.py")
        done = local(*flags, *args, cwd=folder, check=True)
        seen.append((sorted(done.stdout.splitlines()), (folder / "log").read_text()))
    assert seen[0] == seen[1]
    assert ("not preloading, because" not in done.stderr) == is_preloaded


def test_each_forked_rank_has_its_own_generator_and_its_own_rank_in_lightning(tmp_path):
    # A stand-in, since Lightning takes seconds to import.
    (keeper := tmp_path / "site-packages/lightning/fabric/utilities").mkdir(parents=True)
    (keeper.parents[1] / "__init__.py").write_text("import random; NOISE = random.Random()")
    (keeper / "rank_zero.py").write_text(
        "import os\n_get_rank = lambda: int(os.environ['RANK'])\n"
        "def rank_zero_only(): pass\nrank_zero_only.rank = _get_rank()"
    )
    module = "lightning.fabric.utilities.rank_zero"
    code = f"import {module}; print({module}.rank_zero_only.rank, lightning.NOISE.random())"
    flags = ("-n", "2", "-x", "PYTHONPATH=site-packages", f"--preload={module}")
    done = local(*flags, "-c", code, cwd=tmp_path)
    ranks, draws = zip(*sorted(map(str.split, done.stdout.splitlines())), strict=True)
    assert ranks == ("0", "1") and draws[0] != draws[1] and "not preloading" not in done.stderr
