import pytest

from ezpz.history.warn import warn


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    warn.cache_clear()
