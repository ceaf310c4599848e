import re
import sys

import pytest

from support import run

PROGRAM = """
import logging, ezpz
{setup}
ezpz.get_logger("app")
logger = ezpz.get_logger("app.part", {arguments})
logger = ezpz.log.get_logger("app.part", {arguments})
for level in ("debug", "info", "error", "critical"):
    getattr(logger, level)("said %s", level)
"""
RANK_1 = {"RANK": 1, "WORLD_SIZE": 2}


def log(folder, env, arguments="", setup=""):
    program = PROGRAM.format(arguments=arguments, setup=setup)
    env = {"LOG_LEVEL": None, "NO_COLOR": None, **env}
    return run([sys.executable, "-c", program], folder, env, check=False)


@pytest.mark.parametrize(
    ("env", "arguments", "said"),
    [
        ({}, "", "info error critical"),
        (RANK_1, "", "critical"),
        (RANK_1, "rank=0", "info error critical"),
        (RANK_1, "rank_zero_only=False", "info error critical"),
        (RANK_1 | {"EZPZ_LOG_FROM_ALL_RANKS": "1"}, "", "info error critical"),
        (RANK_1 | {"LOG_FROM_ALL_RANKS": "true"}, "", "info error critical"),
        (RANK_1 | {"LOG_FROM_ALL_RANKS": "0"}, "", "critical"),
        ({"LOG_LEVEL": "warn"}, "", "error critical"),
        ({"LOG_LEVEL": "chatty"}, "", "info error critical"),
        ({"LOG_LEVEL": "ERROR", "EZPZ_LOG_LEVEL": "debug"}, "", "debug info error critical"),
        ({"EZPZ_LOG_LEVEL": "DEBUG"}, "level='error'", "error critical"),
    ],
)
def test_each_record_is_written_once_to_stderr(env, arguments, said, tmp_path):
    done = log(tmp_path, env, arguments)
    assert (done.stdout, re.findall(r"said (\w+)", done.stderr)) == ("", said.split())


def test_the_programs_own_handlers_get_the_records_and_nothing_is_doubled(tmp_path):
    assert log(tmp_path, {}, setup="logging.basicConfig()").stderr.count("said info") == 1
    done = log(tmp_path, {}, setup="logging.basicConfig(filename='log')")
    assert done.stderr.count("said info") == (tmp_path / "log").read_text().count("said info") == 1


def test_colour_only_towards_a_terminal(tmp_path):
    assert "\033[" in log(tmp_path, {"EZPZ_COLOR": 1}).stderr
    assert "\033[" not in log(tmp_path, {}).stderr
    assert "\033[" not in log(tmp_path, {"EZPZ_COLOR": 1, "NO_COLOR": 1}).stderr
    assert "\033[" not in log(tmp_path, {"EZPZ_COLOR": 1}, "colored_logs=False").stderr


def test_a_wrong_level_is_named(tmp_path):
    assert "EZPZ_LOG_LEVEL=LOUD is no log level" in log(tmp_path, {"EZPZ_LOG_LEVEL": "loud"}).stderr
