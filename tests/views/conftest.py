import json

import pytest

from ezpz.cli import main
from store.saved import scheduler_says


@pytest.fixture
def project(tmp_path, monkeypatch):
    """The current folder, where no scheduler answers unless a test says what it lists."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.delenv("EZPZ_RUNS_DIR", raising=False)
    scheduler_says(monkeypatch, None)
    return tmp_path


@pytest.fixture
def in_the_queue(project, monkeypatch):
    return lambda states: scheduler_says(monkeypatch, states)


@pytest.fixture
def command(project, capsys):
    def run(*words, status=0):
        with pytest.raises(SystemExit) as end:
            main(list(map(str, words)))
        printed = capsys.readouterr()
        assert (end.value.code or 0) == status, printed.err
        return printed

    return run


@pytest.fixture
def listed(command):
    def fields(*names, flags=()):
        runs = json.loads(command("runs", "--json", *flags).out, parse_constant=pytest.fail)
        return [tuple(map(run.get, names)) if names[1:] else run[names[0]] for run in runs]

    return fields
